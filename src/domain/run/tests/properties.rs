//! Whatever the network does to a run's webhooks, the run ends where TFE ended.

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

use crate::domain::{
    event::EventType,
    run::{testing::*, *},
};

/// One status of a run as TFE went through it.
#[derive(Debug, Clone)]
struct Moment {
    status: &'static str,
    trigger: Option<&'static str>,
    second: u64,
}

impl Moment {
    fn webhook(&self) -> Option<Observation> {
        Some(webhook(self.trigger?, self.status, self.second))
    }

    fn snapshot(&self) -> Snapshot {
        let waits = self.trigger == Some("needs_attention");
        let confirmable = waits && matches!(self.status, "planned" | "policy_checked");
        snapshot(self.status, confirmable, self.second)
    }
}

const ROUTE: &[(&str, Option<&str>)] = &[
    ("pending", Some("created")),
    ("plan_queued", None),
    ("planning", Some("planning")),
    ("pondering", Some("needs_attention")),
    ("planned", Some("needs_attention")),
    ("post_plan_running", None),
    ("post_plan_awaiting_decision", Some("needs_attention")),
    ("post_plan_running", Some("resumed")),
    ("cost_estimated", Some("cost_estimated")),
    ("policy_override", Some("needs_attention")),
    ("policy_checked", Some("policies_checked")),
    ("policy_checked", Some("needs_attention")),
    ("confirmed", None),
    ("applying", Some("applying")),
    ("musing", Some("applying")),
    ("post_apply_running", None),
];

const ENDS: &[&str] = &[
    "applied",
    "planned_and_finished",
    "errored",
    "discarded",
    "canceled",
];

/// A run's whole life, in which many steps share a second.
fn life() -> impl Strategy<Value = Vec<Moment>> {
    let route = prop::sample::subsequence(ROUTE, 1..=ROUTE.len());
    let gaps = prop::collection::vec(0..2_u64, ROUTE.len() + 1);
    (route, prop::sample::select(ENDS), gaps).prop_map(|(mut route, end, gaps)| {
        route.push((end, Some("completed")));
        let mut second = 0;
        let moment = |((status, trigger), gap)| {
            second += gap;
            Moment {
                status,
                trigger,
                second,
            }
        };
        route.into_iter().zip(gaps).map(moment).collect()
    })
}

/// A life, and its moments as delivered: each lost, or sent up to three times, all shuffled.
fn deliveries() -> impl Strategy<Value = (Vec<Moment>, Vec<Moment>)> {
    let copies = prop::collection::vec(0..=3_usize, ROUTE.len() + 1);
    (life(), copies).prop_flat_map(|(life, copies)| {
        let sent = life.iter().zip(copies);
        let sent = sent.flat_map(|(moment, copies)| vec![moment.clone(); copies]);
        (
            Just(life.clone()),
            Just(sent.collect::<Vec<_>>()).prop_shuffle(),
        )
    })
}

proptest! {
    #![proptest_config(Config {
        cases: 1500,
        rng_seed: RngSeed::Fixed(20_260_304),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn order_and_repeats_do_not_matter((life, delivered) in deliveries()) {
        let was_delivered = |moment: &&Moment| {
            let same = |it: &Moment| (it.status, it.trigger) == (moment.status, moment.trigger);
            delivered.iter().any(same)
        };
        let in_order = Bench::after(life.iter().filter(was_delivered).filter_map(Moment::webhook));
        let mut shuffled = Bench::after(delivered.iter().filter_map(Moment::webhook));

        let state = |bench: &Bench| bench.tracked.clone().map(|run| (run.status, run.phase));
        prop_assert_eq!(state(&shuffled), state(&in_order));

        let events = shuffled.events.len();
        delivered.iter().filter_map(Moment::webhook).for_each(|it| shuffled.observe(it));
        prop_assert_eq!(shuffled.events.len(), events);
    }

    #[test]
    fn with_reads_the_run_ends_where_tfe_ended_with_one_final_event(
        (life, delivered) in deliveries(),
        reads in prop::collection::vec(any::<Option<(prop::sample::Index, bool)>>(), 60),
    ) {
        let mut bench = Bench::after([]);
        for (moment, read) in delivered.iter().zip(reads) {
            let version = bench.tracked.as_ref().map(|run| run.version);
            moment.webhook().into_iter().for_each(|it| bench.observe(it));
            match read {
                Some((index, true)) => bench.read(index.get(&life).snapshot()),
                // The webhook arrived while this read was in flight.
                Some((index, false)) => {
                    bench.observe(Observation::read(index.get(&life).snapshot(), version));
                }
                None => {}
            }
        }
        prop_assume!(bench.tracked.is_some());

        let end = life.last().unwrap();
        if bench.run().check_at().is_some() {
            bench.skip_to_deadline();
            bench.read(end.snapshot());
        }
        let run = bench.run();
        prop_assert_eq!(run.status.as_str(), end.status);
        prop_assert_eq!(&run.timeline.steps().last().unwrap().status, &run.status);
        let is_final = |event: &&EventType| matches!(event, EventType::RunEntered(it) if it.is_final());
        prop_assert_eq!(bench.events.iter().filter(is_final).count(), 1);
        prop_assert_eq!(bench.events.last(), Some(&EventType::RunEntered(run.phase)));
    }
}
