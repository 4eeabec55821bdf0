use proptest::prelude::*;

use super::*;
use crate::domain::{plan::Plan, resources::Change};

fn resource(action: Change, address: String) -> Resource {
    Resource {
        address,
        action,
        previous_address: None,
    }
}

fn outcome(number: usize, destructions: usize, others: usize, has_failed: bool) -> RunOutcome {
    let name = format!("acme/payments-production-eu-{number:04}");
    let list = |action, count| {
        (0..count).map(move |it| {
            resource(
                action,
                format!("module.service.aws_instance.w{number}[{it}]"),
            )
        })
    };
    RunOutcome {
        run: format!("run-{number:016}").parse().unwrap(),
        url: Some(format!(
            "https://tfe.example.com/app/{name}/runs/run-{number:016}"
        )),
        workspace: name.parse().unwrap(),
        workspace_id: format!("ws-{number}").parse().unwrap(),
        created_at: Default::default(),
        learnt_at: Default::default(),
        is_speculative: true,
        is_targeted: false,
        pull_request: Some(1),
        state: if has_failed {
            State::Failed(Some(Stage::Plan))
        } else {
            State::Planned
        },
        plan: Some(Plan {
            additions: Some(0),
            changes: Some(others as u32),
            destructions: Some(destructions as u32),
            ..Plan::default()
        }),
        cost: None,
        checks: None,
        destroyed: list(Change::Delete, destructions).collect(),
        destructions,
        others: list(Change::Update, others).collect(),
        other_changes: others,
        is_in_doubt: false,
        error: has_failed.then(|| "Error: Quota exceeded\n".repeat(70)),
    }
}

fn text(runs: Vec<RunOutcome>) -> String {
    let head = "4be1c0d7".repeat(5).parse().unwrap();
    render(
        &Subject {
            context: "runbell",
            head: &head,
            is_merged: false,
            shows_errors: true,
        },
        runs,
    )
}

#[test]
fn three_hundred_workspaces_each_keep_their_row_and_every_destruction_its_name() {
    let runs = (0..300).map(|it| outcome(it, if it % 3 == 0 { 4 } else { 0 }, 40, it % 50 == 1));
    let text = text(runs.collect());
    assert!(text.len() <= MAX_BYTES);
    assert_eq!(text.matches("\n| `acme/").count(), 300);
    assert_eq!(text.matches("\n- delete module.").count(), 400);
    assert_eq!(text.matches("```diff\n│ Error: Quota").count(), 6);
}

#[test]
fn a_plan_that_could_not_be_read_does_not_pass_for_one_that_destroys_nothing() {
    let text = text(vec![RunOutcome {
        plan: None,
        is_in_doubt: true,
        ..outcome(1, 0, 0, false)
    }]);
    assert!(
        text.contains("| **?** |")
            && text.contains("may destroy more")
            && text.contains("1 not fully known"),
        "{text}"
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: proptest::test_runner::RngSeed::Fixed(19), ..ProptestConfig::default() })]

    #[test]
    fn any_comment_fits_and_each_destruction_is_named_or_counted(count in 1..1500_usize, every in 1..9_usize, most in 0..12_usize) {
        let runs = Vec::from_iter((0..count).map(|it| outcome(it, if it % every == 0 { most } else { 0 }, 2, it % 11 == 5)));
        let (total, text) = (Totals::of(&runs).destructions, text(runs));
        let sum = |pattern: &str| -> usize {
            let found = regex::Regex::new(pattern).unwrap();
            found.captures_iter(text.split("<details>").next().unwrap()).map(|it| it[1].parse::<usize>().unwrap()).sum()
        };
        let without_a_row = sum(r"no room for \d+ more workspaces?: (\d+) to destroy");
        prop_assert!(text.len() <= MAX_BYTES);
        prop_assert_eq!(sum(r"\| \*\*(\d+)\*\* \|") + without_a_row, total);
        if !text.contains("no room for their names") {
            prop_assert_eq!(text.matches("\n- delete ").count() + sum(r"… and (\d+) more") + without_a_row, total);
        }
    }
}
