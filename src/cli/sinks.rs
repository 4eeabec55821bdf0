//! `sinks`.

use std::time::Duration;

use anyhow::ensure;
use jiff::Timestamp;
use serde::Serialize;

use super::{
    client::{Client, Options},
    listing::Format,
    output::{self, labelled, line, time},
};
use crate::api::{
    Attempt, AttemptResult, Cursor, DeadLettersQuery, Letters, Replay, Sink, SinkName, Span,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the sinks, with their state and lag (the default)
    #[command(alias = "list")]
    Status(Format),
    /// Show a sink and its recent attempts
    #[command(alias = "attempts")]
    Show {
        /// The sink's name in the settings
        name: SinkName,
    },
    /// Send a test event
    Test {
        /// The sink's name in the settings
        name: SinkName,
    },
    /// Stop sending; the events wait
    Pause {
        /// The sink's name in the settings
        name: SinkName,
    },
    /// Go on sending, and try at once whatever waits for a retry
    Resume {
        /// The sink's name in the settings
        name: SinkName,
    },
    /// List the events that ran out of retries
    #[command(alias = "dead-letters")]
    Dead {
        /// The sink's name in the settings
        name: SinkName,
        /// Start after this event
        #[arg(long, value_name = "SEQUENCE")]
        after: Option<Cursor>,
        #[command(flatten)]
        format: Format,
    },
    /// Send dead letters again
    Redrive {
        /// The sink's name in the settings
        name: SinkName,
        /// Only these [default: all]
        sequences: Vec<Cursor>,
    },
    /// Give up on dead letters for good
    Dismiss {
        /// The sink's name in the settings
        name: SinkName,
        /// The dead letters, by their sequences
        #[arg(required_unless_present = "all", conflicts_with = "all")]
        sequences: Vec<Cursor>,
        /// Every one of them
        #[arg(long)]
        all: bool,
    },
    /// Send the log again
    Replay {
        /// The sink's name in the settings
        name: SinkName,
        /// The events after this cursor
        #[arg(
            long,
            value_name = "CURSOR",
            required_unless_present = "since",
            conflicts_with = "since"
        )]
        after: Option<Cursor>,
        /// The events from this time (2026-03-04T10:00:00Z), or of the last while (2h)
        #[arg(long, value_name = "TIME", value_parser = moment)]
        since: Option<Timestamp>,
    },
}

fn moment(text: &str) -> Result<Timestamp, &'static str> {
    let ago = || {
        Timestamp::now()
            .checked_sub(text.parse::<Span>().ok()?.0)
            .ok()
    };
    (text.parse().ok().or_else(ago))
        .ok_or("write a time such as 2026-03-04T10:00:00Z, or a duration such as 2h")
}

pub async fn run(
    Args {
        command,
        format,
        options,
    }: Args,
) -> anyhow::Result<()> {
    let (client, json) = (Client::new(&options)?, options.json);
    let letters = |sequences: Vec<_>| Letters {
        sequences: Some(sequences).filter(|some| !some.is_empty()),
    };
    let briefly = |sink: &Sink| {
        Ok(line(format_args!(
            "{} is {}; {}",
            sink.name,
            sink.state,
            lag(sink)
        ))?)
    };
    match command.unwrap_or(Command::Status(format)) {
        Command::Status(own) => print(json, &client.sinks().await?, |all| {
            let row = |it: &Sink| {
                [
                    it.name.to_string(),
                    it.kind.clone(),
                    it.state.to_string(),
                    lag(it),
                    it.dead_letters.to_string(),
                    it.target.clone(),
                ]
            };
            let heading = ["SINK", "KIND", "STATE", "LAG", "DEAD", "TARGET"];
            Format {
                csv: own.csv || format.csv,
            }
            .print("sinks", heading, all.sinks.iter().map(row).collect(), false)
        }),
        Command::Show { name } => print(json, &client.sink(&name).await?, show),
        Command::Test { name } => {
            let attempt = client.test_sink(&name).await?;
            print(json, &attempt, |it| {
                Ok(line(format_args!("{}: {}", it.result, it.answer))?)
            })?;
            ensure!(
                attempt.result == AttemptResult::Delivered,
                "{name} did not take the test event"
            );
            Ok(())
        }
        Command::Pause { name } => print(json, &client.set_paused(&name, true).await?, briefly),
        Command::Resume { name } => print(json, &client.set_paused(&name, false).await?, briefly),
        Command::Replay { name, after, since } => print(
            json,
            &client.replay(&name, &Replay { after, since }).await?,
            briefly,
        ),
        Command::Dead {
            name,
            after,
            format,
        } => {
            let query = DeadLettersQuery {
                cursor: after,
                limit: None,
            };
            print(json, &client.dead_letters(&name, &query).await?, |page| {
                let rows = page.dead_letters.iter().map(|it| {
                    let (event, answer) = (&it.event, it.answer.clone().unwrap_or_default());
                    [
                        event.sequence.0.to_string(),
                        time(event.time),
                        event.kind.clone(),
                        event.subject.clone(),
                        answer,
                    ]
                });
                format.print(
                    "dead letters",
                    ["EVENT", "TIME", "TYPE", "SUBJECT", "LAST ANSWER"],
                    rows.collect(),
                    false,
                )?;
                page.next.inspect(|next| {
                    output::progress(format_args!(
                        "There are more; see them with --after {}.",
                        next.0
                    ))
                });
                Ok(())
            })
        }
        Command::Redrive { name, sequences } => print(
            json,
            &client.redrive(&name, &letters(sequences)).await?,
            |it| Ok(line(format_args!("{} to be sent again", it.dead_letters))?),
        ),
        Command::Dismiss {
            name, sequences, ..
        } => print(
            json,
            &client.dismiss(&name, &letters(sequences)).await?,
            |it| Ok(line(format_args!("{} dismissed", it.dead_letters))?),
        ),
    }
}

fn print<T: Serialize>(
    json: bool,
    answer: &T,
    in_words: impl FnOnce(&T) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    if json {
        Ok(output::json(answer)?)
    } else {
        in_words(answer)
    }
}

fn lag(sink: &Sink) -> String {
    match sink.lag {
        0 => "nothing to deliver".to_owned(),
        events => format!(
            "{events} to deliver, the oldest for {}",
            Span(Duration::from_secs(sink.lag_seconds as u64))
        ),
    }
}

fn show(sink: &Sink) -> anyhow::Result<()> {
    let why = sink
        .paused_because
        .as_ref()
        .map(|why| format!(", because {why}"));
    let failure = sink
        .last_failure
        .as_ref()
        .map(|it| format!("{} {}", time(it.at), it.answer));
    let fields = [
        (
            "Sink",
            format!("{} ({}, {})", sink.name, sink.kind, sink.target),
        ),
        (
            "State",
            format!("{}{}", sink.state, why.unwrap_or_default()),
        ),
        ("Held until", sink.held_until.map(time).unwrap_or_default()),
        ("Next try", sink.next_try_at.map(time).unwrap_or_default()),
        ("Lag", lag(sink)),
        ("Delivered", sink.delivered.to_string()),
        ("Dead letters", sink.dead_letters.to_string()),
        ("Last failure", failure.unwrap_or_default()),
    ];
    labelled(fields)
        .iter()
        .chain([&String::new()])
        .try_for_each(line)?;
    let row = |it: &Attempt| {
        [
            time(it.at),
            it.sequence.0.to_string(),
            it.kind.clone(),
            it.number.to_string(),
            it.result.to_string(),
            it.answer.clone(),
        ]
    };
    let heading = ["TIME", "EVENT", "TYPE", "TRY", "RESULT", "ANSWER"];
    Format::default().print(
        "attempts",
        heading,
        sink.attempts.iter().map(row).collect(),
        false,
    )
}
