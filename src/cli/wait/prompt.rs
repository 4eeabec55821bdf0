//! Showing the person at the terminal what a run would do, and asking what to do about it.

use std::io::{self, Write};

use tokio::sync::mpsc;

use crate::{
    api::{Action, Details, LogKind, Phase, Run},
    cli::{
        act::outcome,
        client::{self, Client},
        meter,
        output::{discard_typed_input, headline, labelled, progress},
        show::findings,
    },
};

#[derive(Default)]
pub struct Prompt {
    typed: Option<mpsc::UnboundedReceiver<String>>,
}

impl Prompt {
    /// Ends early when `moved_on` does: somebody else has decided.
    pub async fn decide(
        &mut self,
        client: &Client,
        run: &Run,
        moved_on: impl Future<Output = client::Result<()>>,
    ) -> client::Result<()> {
        let answer = tokio::select! {
            outcome = moved_on => {
                on_a_new_line("The run has moved on, so no answer is needed.");
                return outcome;
            }
            answer = meter::muted(self.ask(client, run)) => answer,
        };
        match answer {
            Some((action, comment)) => match client.act(&run.id, action, &comment.into()).await {
                Ok(decision) if decision.is_only_an_approval() => {
                    progress(outcome(&run.id, &decision))
                }
                Ok(_) => {}
                Err(error) => progress(format_args!("{error}; still waiting")),
            },
            None => on_a_new_line("No answer; waiting for somebody else to decide."),
        }
        Ok(())
    }

    async fn ask(&mut self, client: &Client, run: &Run) -> Option<(Action, Option<String>)> {
        let is_override = run.phase == Phase::NeedsOverride;
        let elsewhere = run.url.as_deref().unwrap_or("TFE");
        if let Err(error) = print_logs(client, run, is_override).await {
            progress(format_args!(
                "Cannot show the run ({error}). See {elsewhere}"
            ));
        }
        // Last, so that what is destroyed stands just above the question.
        let details = client.details(&run.id).await.unwrap_or_else(|error| {
            progress(format_args!(
                "Cannot read the run's details ({error}). See {elsewhere}"
            ));
            Details::bare(run.clone())
        });
        progress("");
        run.written_message()
            .into_iter()
            .for_each(|message| progress(headline(message)));
        labelled(findings(&details)).iter().for_each(progress);
        // What was typed before the plan was shown is no answer about it.
        discard_typed_input();
        while self
            .typed
            .as_mut()
            .is_some_and(|typed| typed.try_recv().is_ok())
        {}
        let workspace = &run.workspace;
        let (question, word) = match (is_override, run.destroy) {
            (true, _) => ("Override the failed checks?".to_owned(), "override"),
            (false, Some(true)) => (format!("Destroy the resources of {workspace}?"), "yes"),
            (false, _) => (format!("Apply this plan to {workspace}?"), "yes"),
        };
        on_a_new_line(format_args!("{question}"));
        loop {
            match self
                .read(&format!("Type `{word}`, or `no` to discard the run"))
                .await?
                .as_str()
            {
                "no" => return Some((Action::Discard, None)),
                "yes" if !is_override => return Some((Action::Confirm, None)),
                "override" if is_override => {
                    let reason = self.read("Reason").await?;
                    if !reason.is_empty() {
                        return Some((Action::Override, Some(reason)));
                    }
                }
                _ => {}
            }
        }
    }

    /// `None` at the end of the input.
    async fn read(&mut self, label: &str) -> Option<String> {
        // A thread of its own, since a read of the terminal cannot be interrupted.
        let typed = self.typed.get_or_insert_with(|| {
            let (lines, typed) = mpsc::unbounded_channel();
            std::thread::spawn(move || {
                io::stdin()
                    .lines()
                    .map_while(Result::ok)
                    .try_for_each(|line| lines.send(line))
            });
            typed
        });
        let _ = write!(io::stderr(), "{label}: ");
        Some(typed.recv().await?.trim().to_owned())
    }
}

async fn print_logs(client: &Client, run: &Run, is_override: bool) -> client::Result<()> {
    for log in [Some(LogKind::Plan), is_override.then_some(LogKind::Policy)]
        .into_iter()
        .flatten()
    {
        let mut offset = Some(0);
        while let Some(from) = offset {
            let part = client.log(&run.id, log, from).await?;
            part.text.lines().for_each(progress);
            offset = Some(part.next).filter(|next| !part.done && *next > from);
        }
    }
    Ok(())
}

fn on_a_new_line(text: impl std::fmt::Display) {
    progress("");
    progress(text);
}
