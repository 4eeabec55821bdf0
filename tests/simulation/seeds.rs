//! Plays many seeds. `SEEDS=0..10000` chooses others, and `SEEDS=17` prints that one's log.

use std::{ops::Range, sync::Mutex, thread};

use anyhow::Result;

use super::{invariants::Outcome, log, schedule::Schedule};

const DEFAULT_SEEDS: Range<u64> = 0..200;
/// Beyond these, more failures say nothing new.
const MAX_FAILURES: usize = 10;

fn play(seed: u64, keeps_log: bool) -> Result<Outcome> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build()?;
    runtime.block_on(async {
        log::start(keeps_log);
        let schedule = Schedule::new(seed).await;
        schedule.play().await;
        let outcome = Outcome::at_rest(&schedule).await?;
        outcome.check().map(|()| outcome)
    })
}

fn chosen_seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SEEDS") else {
        return DEFAULT_SEEDS;
    };
    let number = |text: &str| {
        text.parse::<u64>()
            .expect("SEEDS is a number, or two as in 0..10000")
    };
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

#[test]
fn every_invariant_holds_whatever_the_seed() {
    let seeds = chosen_seeds();
    let is_alone = seeds.end == seeds.start + 1;
    let (seeds, failures) = (Mutex::new(seeds), Mutex::new(Vec::new()));
    let next = || {
        seeds
            .lock()
            .unwrap()
            .next()
            .filter(|_| failures.lock().unwrap().len() < MAX_FAILURES)
    };
    let work = || {
        while let Some(seed) = next() {
            let failure = play(seed, is_alone).err();
            eprint!("{}", log::text());
            let describe = |error| (seed, format!("SEEDS={seed}: {error:#}"));
            failures.lock().unwrap().extend(failure.map(describe));
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    let mut failures = failures.into_inner().unwrap();
    failures.sort();
    let lines = Vec::from_iter(failures.into_iter().map(|it| it.1));
    assert!(lines.is_empty(), "\n{}", lines.join("\n"));
}

#[test]
fn the_same_seed_gives_the_same_event_log() {
    let log_of =
        |seed, keeps_log| serde_json::to_string(&play(seed, keeps_log).unwrap().events).unwrap();
    for seed in 0..4 {
        assert!(log_of(seed, false) == log_of(seed, true), "seed {seed}");
    }
    assert_ne!(log_of(0, false), log_of(1, false));
}

/// A step whose request is always refused would pass every invariant.
#[test]
fn the_first_seeds_bring_every_kind_of_work_to_success() {
    let mut missing = vec![
        "run.action",
        "run.applied",
        "operation.succeeded",
        "rollout.succeeded",
        "report.plan",
        "approval.given",
        "approval.withdrawn",
        "policy.bypassed",
    ];
    for seed in DEFAULT_SEEDS {
        for event in play(seed, false).unwrap().events {
            missing.retain(|kind| !event.kind.ends_with(kind));
        }
        if missing.is_empty() {
            return;
        }
    }
    panic!("no seed has {missing:?}");
}
