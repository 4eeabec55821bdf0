//! A rollout as a table, as waves and as a graph.

use std::io;

use crate::{
    api::{Rollout, RolloutStep, StepState},
    cli::output::{self, line},
};

pub fn standing(step: &RolloutStep) -> String {
    match (step.state, &step.detail, &step.run) {
        // No person can do anything in a freeze.
        (StepState::Waiting, Some(detail), Some(run)) if !detail.starts_with("frozen ") => {
            format!("waiting for a person on {run}: {detail}")
        }
        (state, Some(detail), _) => format!("{state}: {detail}"),
        (state, None, _) => state.to_string(),
    }
}

pub fn table(rollout: &Rollout) -> io::Result<()> {
    let row = |step: &RolloutStep| {
        let run = step
            .run
            .as_ref()
            .map(ToString::to_string)
            .unwrap_or_default();
        [
            step.wave.to_string(),
            step.workspace.to_string(),
            run,
            standing(step),
        ]
    };
    let heading = ["WAVE", "WORKSPACE", "RUN", "STATE"].map(str::to_owned);
    output::table([heading].into_iter().chain(rollout.steps.iter().map(row)))?;
    line(format_args!(
        "{} {}: {}",
        rollout.id,
        rollout.state,
        rollout.tally()
    ))
}

pub fn waves(rollout: &Rollout) -> io::Result<()> {
    for (steps, wave) in rollout.steps.chunk_by(|a, b| a.wave == b.wave).zip(1..) {
        line(format_args!("Wave {wave}"))?;
        steps
            .iter()
            .try_for_each(|step| line(format_args!("  {}", step.workspace)))?;
    }
    Ok(())
}

pub fn mermaid(rollout: &Rollout) -> io::Result<()> {
    // Any other character could end the label or start markup.
    let escape = |c: char| {
        if c.is_ascii_alphanumeric() || "/-_.".contains(c) {
            c.to_string()
        } else {
            format!("#{};", u32::from(c))
        }
    };
    line("flowchart LR")?;
    for (index, step) in rollout.steps.iter().enumerate() {
        let label: String = step.workspace.to_string().chars().map(escape).collect();
        line(format_args!(
            "  s{index}[\"{label}<br>{0}\"]:::{0}",
            step.state
        ))?;
        for (earlier, _) in rollout
            .steps
            .iter()
            .enumerate()
            .filter(|(_, it)| step.after.contains(&it.workspace))
        {
            line(format_args!("  s{earlier} --> s{index}"))?;
        }
    }
    let colours = [
        ("succeeded", "#2da44e"),
        ("failed,canceled", "#cf222e"),
        ("waiting", "#bf8700"),
        ("queued,running", "#0969da"),
    ];
    colours.iter().try_for_each(|(states, colour)| {
        line(format_args!(
            "  classDef {states} stroke:{colour},stroke-width:3px"
        ))
    })
}
