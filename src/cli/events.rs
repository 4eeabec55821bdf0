//! `events`.

use std::{io, time::Duration};

use serde::Deserialize;

use super::{
    client::{self, Client, Options, patiently},
    listing::{Choice, Format, choosing, csv},
    output::{self, headline, time},
};
use crate::api::{
    After, AuditEntry, CommitUpdate, Cursor, Event, EventsQuery, Run, Several, TypePattern,
};

/// How far back `--follow` starts, like `tail -f`.
const RECENT: i64 = 100;

#[derive(clap::Args)]
pub struct Args {
    /// Go on printing events as they happen, across restarts of the service
    #[arg(long, short)]
    follow: bool,
    /// Start after this cursor, or `now` [default: the oldest event; with --follow, the last 100]
    #[arg(long, value_name = "CURSOR")]
    after: Option<After>,
    /// Only this type, or a pattern such as 'runbell.run.*'
    #[arg(long = "type", short, value_delimiter = ',', value_name = "PATTERN")]
    types: Vec<TypePattern>,
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    options: Options,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let client = Client::new(&args.options)?;
    for pattern in args
        .types
        .iter()
        .filter(|pattern| !pattern.matches_a_type())
    {
        output::progress(format_args!(
            "warning: no event type that this runbell knows matches `{pattern}`"
        ));
    }
    let print = |event: &Event| {
        if args.options.json {
            output::json(event)
        } else {
            describe(event, args.format)
        }
    };
    let mut query = choosing!(
        args.choice,
        EventsQuery {
            after: args.after,
            types: Several(args.types),
            limit: Some(1000)
        }
    );
    if args.format.csv && !args.options.json {
        csv([["cursor", "time", "type", "subject", "workspace"].map(str::to_owned)])?;
    }
    if args.follow && query.after.is_none() {
        query.after = recent(&client).await?;
    }

    loop {
        let page = client.events(&query).await?;
        page.events.iter().try_for_each(print)?;
        query.after = Some(After::Cursor(page.next));
        if args.follow {
            // The service is there and the cursor is fixed; the stream brings the rest.
            break;
        }
        if page.events.is_empty() && !page.more {
            return Ok(());
        }
    }
    loop {
        let mut stream = patiently(|| client.stream_events(&query)).await?;
        loop {
            match stream.next().await {
                Ok(Some(event)) => {
                    print(&event)?;
                    query.after = Some(After::Cursor(event.sequence));
                }
                Err(error) if !error.is_transient() => return Err(error.into()),
                _ => break,
            }
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}

/// `None` if the log is no longer than that.
async fn recent(client: &Client) -> client::Result<Option<After>> {
    let from = |after| EventsQuery {
        after,
        limit: Some(1),
        ..EventsQuery::default()
    };
    let end = client.events(&from(Some(After::Now))).await?.next;
    let oldest = client.events(&from(None)).await?.next;
    let start = Cursor(end.0 - RECENT);
    Ok((start >= oldest).then_some(After::Cursor(start)))
}

fn describe(event: &Event, format: Format) -> io::Result<()> {
    /// What the data of all kinds of event have in common.
    #[derive(Deserialize, Default)]
    struct Gist {
        id: Option<String>,
        workspace: Option<String>,
        #[serde(alias = "state")]
        status: Option<String>,
        message: Option<String>,
    }
    #[derive(Deserialize)]
    struct Report {
        run: Gist,
    }
    let of_report = event
        .data_as()
        .filter(|_| event.is_report())
        .map(|it: Report| it.run);
    let gist: Gist = of_report.or_else(|| event.data_as()).unwrap_or_default();
    let (cursor, time) = (event.sequence.0, time(event.time));
    if format.csv {
        return csv([[
            cursor.to_string(),
            time,
            event.kind.clone(),
            event.subject.clone(),
            gist.workspace.unwrap_or_default(),
        ]]);
    }
    let about = [
        gist.workspace,
        gist.id.or(event
            .data_as::<CommitUpdate>()
            .map(|_| event.subject.clone())),
        deed(event)
            .or(gist.status)
            .or(gist.message.as_deref().map(headline)),
    ];
    let about: Vec<_> = about.into_iter().flatten().collect();
    output::line(format_args!(
        "{cursor:>6}  {time}  {:30}  {}",
        event.kind,
        about.join("  ")
    ))
}

/// Who did what, for an event that is about that.
fn deed(event: &Event) -> Option<String> {
    let comment = |text: Option<String>| text.map(|it| format!(": {}", headline(&it)));
    if let Some(entry) = event.data_as::<AuditEntry>() {
        let on = entry.subject.as_ref().map(|it| format!(" on {it}"));
        return Some(format!(
            "{} by {}{}, {}",
            entry.action,
            entry.who(),
            on.unwrap_or_default(),
            entry.result
        ));
    }
    let run = event.data_as::<Run>()?;
    let (deed, comment) = match (run.action, run.approval) {
        (Some(decision), _) => (decision.to_string(), comment(decision.comment)),
        (_, Some(approval)) => (
            format!("approval of {}", approval.person),
            comment(approval.comment),
        ),
        _ => return None,
    };
    Some(deed + &comment.unwrap_or_default())
}
