//! A rollout as a table, as waves and as a graph.

use std::io::{self, IsTerminal};

use crate::{
    api::{Hold, Rollout, RolloutStep, State, StepState, WavesRequest},
    cli::{
        output::{self, line},
        wait,
    },
};

/// In a larger rollout, a line for each step would push those that need attention off the screen.
const MAX_STEPS_ON_SCREEN: usize = 20;

/// Whether one who follows the rollout on `stream` gets a line for the step.
pub fn is_worth_a_line(rollout: &Rollout, step: &RolloutStep, stream: &impl IsTerminal) -> bool {
    use StepState::{Canceled, Failed, Waiting};
    rollout.steps.len() <= MAX_STEPS_ON_SCREEN
        || matches!(step.state, Waiting | Failed | Canceled)
        || !stream.is_terminal()
}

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

pub fn table(rollout: &Rollout, is_shown: impl Fn(&RolloutStep) -> bool) -> io::Result<()> {
    let mut rollout = rollout.clone();
    rollout.explain_pending_steps();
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
    let rows = Vec::from_iter(rollout.steps.iter().filter(|it| is_shown(it)).map(row));
    if rows.len() < rollout.steps.len() {
        let (id, all) = (&rollout.id, rollout.steps.len());
        output::progress(format_args!("`runbell show {id}` lists all {all} steps."));
    }
    match rows.is_empty() {
        true => Ok(()),
        false => output::table([heading].into_iter().chain(rows)),
    }
}

/// How it stands, and on standard error what to do next.
pub fn conclusion(rollout: &Rollout) -> io::Result<()> {
    line(format_args!(
        "{} {}: {}",
        rollout.id,
        rollout.standing(),
        rollout.tally()
    ))?;
    advice(rollout).inspect(|it| output::progress(it));
    Ok(())
}

pub fn advice(rollout: &Rollout) -> Option<String> {
    let (id, waiting) = (&rollout.id, rollout.counts.get(&StepState::Waiting));
    Some(match (&rollout.hold, &rollout.blocked_by) {
        (
            Some(Hold {
                wave: Some(wave),
                detail,
                ..
            }),
            _,
        ) => {
            format!("{detail}; `runbell rollout resume {id} --wave {wave}` starts it now.")
        }
        (Some(Hold { detail, .. }), _) => {
            format!("{detail}; `runbell rollout resume {id}` ends the pause.")
        }
        (_, Some(run)) => wait::blocked_by(run),
        _ if matches!(rollout.state, State::Failed | State::Canceled) => format!(
            "`runbell rollout resume {id}` repeats what has not succeeded, and --skip leaves a workspace out."
        ),
        _ if rollout.state == State::Waiting && waiting > Some(&1) => {
            format!(
                "`runbell rollout review {id}` shows the plans that wait, grouped by what they change."
            )
        }
        _ => return None,
    })
}

pub fn waves(rollout: &Rollout, asked: Option<&WavesRequest>) -> io::Result<()> {
    // A plan ignores the waves that were asked for.
    let gate = match asked.filter(|_| rollout.waves.is_some()) {
        Some(WavesRequest { approval: true, .. }) => ", after an approval".to_owned(),
        Some(WavesRequest {
            pause: Some(pause), ..
        }) => format!(", after a pause of {pause}"),
        _ => String::new(),
    };
    for (steps, wave) in rollout.steps.chunk_by(|a, b| a.wave == b.wave).zip(1..) {
        let gate = if wave > 1 { gate.as_str() } else { "" };
        line(format_args!("Wave {wave}{gate}"))?;
        for step in steps {
            let note = if step.left_out { " (left out)" } else { "" };
            line(format_args!("  {}{note}", step.workspace))?;
        }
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
