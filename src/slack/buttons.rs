//! A run's buttons, and the modal behind Override.

use serde::{Deserialize, Serialize};

use crate::{
    api::{Action, Details, Findings, Phase, Run, RunId, Status},
    sinks::block_kit::{Block, Button, Dialog, Modal, Style, Text, TextInput},
};

/// The id of both the modal's block and its input.
pub const REASON: &str = "reason";

/// What the person saw when they clicked.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Seen {
    pub run: RunId,
    pub status: Status,
}

/// `details` count only if they are of the run as it stands.
pub fn for_run(run: &Run, details: Option<&Details>) -> Option<Block> {
    let is_current =
        |it: &&Details| it.run.version == run.version && it.findings.unreadable.is_empty();
    let is_decided = run
        .decisions
        .last()
        .is_some_and(|last| last.status == run.status)
        && !run.needs_person;
    let allowed: &[_] = match (details.filter(is_current), run.phase) {
        _ if is_decided || run.lost => &[],
        (Some(details), _) => &details.allows,
        (None, Phase::NeedsConfirmation) => &[Action::Confirm, Action::Discard],
        (None, Phase::NeedsOverride) => &[Action::Override, Action::Discard],
        (None, _) if matches!(run.status.as_str(), "planning" | "applying") => &[Action::Cancel],
        _ => &[],
    };
    let in_order = [
        Action::Confirm,
        Action::Override,
        Action::Discard,
        Action::Cancel,
    ];
    let buttons = in_order.into_iter().filter(|action| {
        allowed.contains(action) && (*action != Action::Confirm || run.freeze.is_none())
    });
    let elements: Vec<_> = buttons
        .filter_map(|action| button(action, run, details))
        .collect();
    (!elements.is_empty()).then_some(Block::Actions { elements })
}

fn button(action: Action, run: &Run, details: Option<&Details>) -> Option<Button> {
    let workspace = &run.workspace;
    let plan = details.and_then(|it| it.findings.plan.as_ref());
    let plan = plan.map_or_else(
        || "runbell could not read the plan".to_owned(),
        ToString::to_string,
    );
    let doomed = details
        .map(|it| it.findings.caution(run))
        .unwrap_or_else(|| Findings::default().caution(run));
    let doomed = doomed.map(|it| format!(" {it}")).unwrap_or_default();
    let pending = run.approvals.as_ref().filter(|it| it.are_far_from_met());
    let doomed = pending.iter().fold(doomed, |text, it| {
        format!("{text} This is approval {} of {}.", it.have + 1, it.need)
    });
    let dialog = |title, text: String, word, style| Some(Dialog::new(title, &text, word, style));
    let (label, style, confirm) = match action {
        Action::Confirm if run.destroy == Some(true) => (
            "Approve",
            Some(Style::Danger),
            dialog(
                "Destroy?",
                format!("This DESTROYS resources: {plan}, in {workspace}.{doomed}"),
                "Destroy",
                Style::Danger,
            ),
        ),
        Action::Confirm => (
            "Approve",
            Some(Style::Primary),
            dialog(
                "Apply this plan?",
                format!("{plan}, in {workspace}.{doomed}"),
                "Apply",
                Style::Primary,
            ),
        ),
        Action::Override => ("Override", Some(Style::Danger), None),
        Action::Discard => (
            "Discard",
            None,
            dialog(
                "Discard this run?",
                format!("Nothing will be applied to {workspace}."),
                "Discard",
                Style::Danger,
            ),
        ),
        Action::Cancel => (
            "Cancel",
            None,
            dialog(
                "Interrupt this run?",
                format!("An apply may stop half done in {workspace}."),
                "Interrupt",
                Style::Danger,
            ),
        ),
        Action::ForceCancel => return None,
    };
    let value = serde_json::to_string(&Seen {
        run: run.id.clone(),
        status: run.status.clone(),
    })
    .ok()?;
    Some(Button {
        action_id: action.into(),
        text: Text::plain(label, 75),
        value,
        style,
        confirm,
    })
}

/// A modal's submission says nothing of where it was opened, so `context` comes back with it.
pub fn override_modal(run: &Run, context: String) -> Modal {
    let explanation = format!(
        "This overrides the failed checks of {} in {}. Your name and your reason go on record.",
        run.id, run.workspace
    );
    let element = TextInput {
        action_id: REASON,
        multiline: true,
        max_length: 1000,
    };
    Modal {
        callback_id: Action::Override.into(),
        title: Text::plain("Override checks", 24),
        submit: Text::plain("Override", 24),
        private_metadata: context,
        blocks: vec![
            Block::text(&explanation),
            Block::Input {
                block_id: REASON,
                label: Text::plain("Reason", 2000),
                element,
            },
        ],
    }
}
