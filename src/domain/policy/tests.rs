use super::{Author::*, *};
use crate::domain::{
    access::{Person, Via},
    action::{Action, Request, RequestedAction},
};

fn window(from: &str, until: &str, zone: &str) -> Result<Window, String> {
    let given = |text: &str| Some(text.to_owned()).filter(|it| !it.is_empty());
    let written = WrittenWindow {
        from: from.into(),
        until: given(until),
        zone: given(zone),
    };
    Window::try_from(written).map_err(|it| it.to_string())
}

fn frozen_until(windows: &[Window], time: &str) -> Option<String> {
    let freeze = |it: &Window| Freeze {
        window: it.clone(),
        reason: None,
    };
    let policy = Policy {
        selector: Selector::default(),
        requirement: Requirement::default(),
        freezes: windows.iter().map(freeze).collect(),
    };
    let frozen = Terms::of(&[policy], time.parse().unwrap()).frozen?;
    Some(frozen.until.map_or("lifted".into(), |it| it.to_string()))
}

#[test]
fn a_recurring_freeze_keeps_to_its_zone_across_daylight_saving() {
    let weekend = [window("0 17 * * FRI", "0 8 * * MON", "Europe/Berlin").unwrap()];
    for (time, until) in [
        ("2026-03-27T15:59:59.999Z", None),
        ("2026-03-27T16:00:00Z", Some("2026-03-30T06:00:00Z")),
        ("2026-03-30T05:59:59.999Z", Some("2026-03-30T06:00:00Z")),
        ("2026-03-30T06:00:00Z", None),
        ("2026-10-23T15:00:00.5Z", Some("2026-10-26T07:00:00Z")),
        ("2026-10-25T01:30:00Z", Some("2026-10-26T07:00:00Z")),
    ] {
        assert_eq!(frozen_until(&weekend, time).as_deref(), until, "{time}");
    }
    // 02:30 does not exist on the first of these days, and comes twice on the second.
    let night = [window("30 2 * * *", "0 5 * * *", "Europe/Berlin").unwrap()];
    for (time, until) in [
        ("2026-03-29T00:59:00Z", None),
        ("2026-03-29T01:31:00Z", Some("2026-03-29T03:00:00Z")),
        ("2026-10-25T00:45:00Z", Some("2026-10-25T04:00:00Z")),
        ("2026-10-25T01:15:00Z", Some("2026-10-25T04:00:00Z")),
    ] {
        assert_eq!(frozen_until(&night, time).as_deref(), until, "{time}");
    }
}

#[test]
fn freezes_that_follow_one_another_end_with_the_last() {
    let both = [
        window("2026-12-20", "2027-01-02 09:00", "Europe/Berlin").unwrap(),
        window("0 17 * * 5", "0 8 * * 1", "UTC").unwrap(),
    ];
    assert_eq!(
        frozen_until(&both, "2026-12-23T12:00:00Z").unwrap(),
        "2027-01-04T08:00:00Z"
    );
    let open = [window("2026-12-20T00:00:00+01:00", "", "").unwrap()];
    assert_eq!(
        frozen_until(&open, "2026-12-19T23:00:00Z").unwrap(),
        "lifted"
    );
    assert_eq!(frozen_until(&open, "2026-12-19T22:59:59Z"), None);
}

#[test]
fn a_window_that_is_ambiguous_or_empty_is_refused() {
    for (from, until, zone, problem) in [
        ("2026-12-20T00:00", "", "", "from: it has no time zone"),
        ("2026-12-20", "2026-12-24", "UTC", "until: a date alone"),
        (
            "2026-12-20T00:00Z",
            "2026-12-19T00:00Z",
            "",
            "until: make it later",
        ),
        ("20/12/2026", "", "UTC", "from: `20/12/2026` is neither"),
        (
            "2026-12-20T00:00Z",
            "0 8 * * MON",
            "UTC",
            "until: a freeze that recurs",
        ),
        ("0 17 * * FRI", "", "UTC", "until: write a cron"),
        ("0 0 17 * * FRI", "0 8 * * MON", "UTC", "from: write a cron"),
        (
            "0 0 30 2 *",
            "0 8 * * MON",
            "UTC",
            "from: there is no such day",
        ),
        ("0 17 * * FRI", "0 17 * * 5", "UTC", "until: it is the same"),
        ("0 17 * * FRI", "0 8 * * MON", "", "zone: a recurring"),
        (
            "0 17 * * FRI",
            "0 8 * * MON",
            "Berlin",
            "zone: name a time zone",
        ),
    ] {
        let error = window(from, until, zone).map(drop).unwrap_err();
        assert!(error.starts_with(problem), "{from}: {error}");
    }
}

fn person(name: &str, groups: &[&str]) -> Person {
    Person {
        name: name.into(),
        tfe: Some(vec![format!("{name}-tfe")]),
        groups: groups.iter().map(|it| it.to_string()).collect(),
        ..Person::default()
    }
}

#[test]
fn an_approver_must_be_known_to_be_none_of_the_authors() {
    let mut approver = person("dev-1", &[]);
    approver.account = Some("sso:1".into());
    for (known, has_commit, objection) in [
        (
            vec![InTfe("dev-2-tfe".into()), Person("dev-2".into(), None)],
            false,
            "",
        ),
        (
            vec![InTfe("DEV-1-TFE".into())],
            false,
            "somebody else has to",
        ),
        (
            vec![Person("Dev-1".into(), None)],
            false,
            "somebody else has to",
        ),
        (
            vec![Person("old-name".into(), Some("sso:1".into()))],
            false,
            "somebody else has to",
        ),
        (vec![InTfe("dev-2-tfe".into())], true, "`vcs` in [[people]]"),
        (vec![InVcs("dev2".into())], false, "`vcs` in [[people]]"),
        (
            vec![InSlack("U9".parse().unwrap())],
            false,
            "`slack` in [[people]]",
        ),
    ] {
        let authors = Authors {
            known,
            has_commit,
            unknown: None,
        };
        let found = authors.objection_to(&approver).unwrap_or_default();
        assert!(
            found.contains(objection) && found.is_empty() == objection.is_empty(),
            "{authors:?}: {found}"
        );
    }
}

fn approve(review: &mut Review, person: Person) -> String {
    let (id, run) = ("act-1".parse().unwrap(), "run-1".parse().unwrap());
    let (requested, now) = (RequestedAction::Do(Action::Confirm), Timestamp::UNIX_EPOCH);
    let request = Request {
        person: Some(person),
        ..Request::new(id, run, requested, "token".into(), Via::Api, now)
    };
    match review.judge(&request, Action::Confirm, &Authors::default(), false, now) {
        Ok(ruling) => {
            *review = ruling.review;
            format!(
                "{}{}",
                review.tally().unwrap(),
                if ruling.asks_tfe { "!" } else { "" }
            )
        }
        Err(refusal) => refusal.to_string(),
    }
}

fn requirement(approvals: u32, groups: &[&str]) -> Requirement {
    Requirement {
        policy: "p".into(),
        approvals,
        groups: person("", groups).groups,
        forbids_own_runs: false,
    }
}

#[test]
fn every_policy_must_be_met_and_a_person_counts_once_whatever_they_are_called() {
    let mut review = Review::default();
    review.terms.requirements = vec![requirement(2, &[]), requirement(1, &["security"])];
    let account = |name| crate::domain::access::Person {
        account: Some("sso:1".into()),
        ..person(name, &[])
    };
    assert_eq!(approve(&mut review, account("dev-1")), "1 of 2");
    assert_eq!(approve(&mut review, person("DEV-1", &[])), "1 of 2");
    assert_eq!(approve(&mut review, account("renamed")), "1 of 2");
    assert_eq!(approve(&mut review, person("dev-2", &["sre"])), "2 of 3");
    assert_eq!(
        approve(&mut review, person("dev-2", &["security"])),
        "2 of 2!"
    );
}

#[test]
fn an_approval_from_before_a_policy_became_stricter_has_to_be_given_again() {
    let mut review = Review::default();
    review.terms.requirements = vec![requirement(2, &[])];
    assert_eq!(approve(&mut review, person("dev-1", &[])), "1 of 2");
    review.terms.requirements[0].forbids_own_runs = true;
    assert_eq!(approve(&mut review, person("dev-2", &[])), "1 of 2");
    assert_eq!(approve(&mut review, person("dev-1", &[])), "2 of 2!");
}

#[test]
fn an_approval_from_an_unlinked_slack_user_is_never_one_of_two() {
    let mut review = Review::default();
    review.terms.requirements = vec![requirement(1, &[]), requirement(1, &["security"])];
    let in_slack =
        crate::domain::access::Directory::default().in_slack(&"U1".parse().unwrap(), "dev (U1)");
    assert_eq!(approve(&mut review, in_slack), "1 of 2");
    review.terms.requirements = vec![requirement(2, &[])];
    assert_eq!(approve(&mut review, person("dev-1", &[])), "1 of 2");
}
