//! What is stored in more than one form reads back the same from each.

use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json, value::RawValue};

use crate::{
    domain::{
        event::{Cursor, EventType},
        names::RolloutId,
        names::{Workspace, WorkspaceIdentity},
        naming::{CurrentName, Evidence},
        overview::Window,
        rollout::{Rollout, StepState},
        run::testing::*,
        selector::{Description, Place, Selector, Tags, Verdict, WorkspaceFilter},
        status::Phase,
    },
    store::{packing, sql::Sql, *},
};

const END: Cursor = Cursor(i64::MAX);

fn event(kind: EventType, workspace: &str, data: String) -> NewEvent {
    NewEvent {
        id: uuid::Uuid::nil(),
        kind,
        subject: "run-1".to_owned(),
        workspace: workspace.parse().ok(),
        workspace_id: None,
        data: RawValue::from_string(data).unwrap(),
    }
}

async fn count(store: &Store, rows: &'static str) -> i64 {
    let sql = Sql::new("SELECT COUNT(*) AS total FROM").push(rows);
    store
        .read()
        .fetch_one(sql)
        .await
        .unwrap()
        .get("total")
        .unwrap()
}

async fn data_after(store: &Store, mut after: Cursor, size: PageSize) -> Vec<String> {
    let (mut all, last) = (Vec::new(), store.read().log_bounds().await.unwrap().last);
    while after < last {
        let (events, next) = store
            .read()
            .events(&EventFilter::default(), after, last, size)
            .await
            .unwrap();
        let page = Vec::from_iter(events.iter().map(|it| it.data.get().to_owned()));
        assert!(page.iter().rev().skip(1).map(String::len).sum::<usize>() < size.bytes);
        all.extend(page);
        after = next;
    }
    all
}

pub async fn events_read_back_byte_for_byte_however_they_were_committed(location: &Location) {
    let (store, mut rng, mut written) = (
        Store::open(location).await.unwrap(),
        StdRng::seed_from_u64(1),
        Vec::new(),
    );
    for second in 0..120 {
        let count = [1, 1, 1, 3, 150][rng.random_range(0..5)];
        let data = Vec::from_iter((0..count).map(|number| {
            let length = if rng.random_bool(0.002) {
                200_000
            } else {
                rng.random_range(0..900)
            };
            format!(
                r#"{{ "n":{second}.{number}0, "text": "\u00fc ü{}" }}"#,
                "x".repeat(length)
            )
        }));
        let events = Vec::from_iter(
            data.iter()
                .map(|it| event(EventType::RunUpdated, "acme/web", it.clone())),
        );
        let mut tx = store.write().await.unwrap();
        tx.append_events(&events, time(second)).await.unwrap();
        if rng.random_bool(0.9) {
            tx.commit().await.unwrap();
            written.extend(data);
        }
    }
    let size = PageSize {
        rows: 1000,
        bytes: 100_000,
    };
    assert!(data_after(&store, Cursor(0), size).await == written);

    for (before, limit) in [(time(200), 777), (time(200), 100_000)] {
        let mut tx = store.write().await.unwrap();
        written.drain(..tx.prune_events(before, limit).await.unwrap());
        let pruned = tx.log_bounds().await.unwrap().pruned;
        tx.commit().await.unwrap();
        assert!(data_after(&store, pruned, size).await == written);
    }
    assert_eq!((written.len(), count(&store, "event_blocks").await), (0, 0));
}

pub async fn the_filter_of_a_stream_agrees_with_that_of_a_page(location: &Location) {
    let store = Store::open(location).await.unwrap();
    let kinds = [
        EventType::RunUpdated,
        EventType::RunEntered(Phase::PlanFinished),
    ];
    let places = ["acme/web", "ACME/Web-2", "acme-labs/w_b", "Zürich/Über", ""];
    let events = Vec::from_iter(
        kinds
            .iter()
            .flat_map(|kind| places.map(|it| event(*kind, it, "1".into()))),
    );
    let mut tx = store.write().await.unwrap();
    tx.append_events(&events, time(0)).await.unwrap();
    let (named, _) = tx.named_events(Cursor(0), END, 100.into()).await.unwrap();

    let patterns = [
        "",
        "*",
        "acme/*",
        "*/w_b",
        "Acme/WEB",
        "zÜrich/ü*,acme/web-*",
    ];
    let list = |text: &str| Vec::from_iter(text.split(',').filter_map(|it| it.parse().ok()));
    for (asked, allowed) in patterns
        .iter()
        .flat_map(|it| patterns.map(|other| (*it, other)))
    {
        for (organization, kind) in [
            ("", ""),
            ("ACME", ""),
            ("", "*.plan_finished"),
            ("zürich", "runbell.run.updated"),
        ] {
            let filter = EventFilter {
                with_audit: false,
                workspaces: WorkspaceFilter {
                    asked: Selector {
                        organizations: Vec::from_iter(organization.parse().ok()),
                        ..Selector::of_workspaces(list(asked))
                    },
                    allowed: Selector::of_workspaces(list(allowed)).into(),
                },
                types: Vec::from_iter(kind.parse().ok()),
            };
            let (page, _) = tx
                .events(&filter, Cursor(0), END, 100.into())
                .await
                .unwrap();
            let streamed = named.iter().filter(|(event, name)| {
                filter.judge(
                    &event.kind,
                    name.parse::<Workspace>().ok().map(Place::from).as_ref(),
                ) == Verdict::Yes
            });
            assert!(
                streamed
                    .map(|it| it.0.cursor)
                    .eq(page.iter().map(|it| it.cursor)),
                "{filter:?}"
            );
        }
    }
}

pub async fn a_selector_chooses_the_same_in_sql_as_in_memory(location: &Location) {
    let store = Store::open(location).await.unwrap();
    let mut tx = store.write().await.unwrap();
    let workspaces = [
        ("Payments", &[("Env", "Prod"), ("edge", "")][..]),
        ("pay_ments", &[("env", "dev"), ("100%", "")]),
        ("Über", &[("env:prod", ""), ("a\0b", "")]),
        ("", &[]),
    ];
    let mut places = Vec::new();
    for (number, (project, tags)) in workspaces.into_iter().enumerate() {
        let identity = WorkspaceIdentity {
            workspace: format!("acme/w{number}").parse().unwrap(),
            id: format!("ws-{number}").parse().unwrap(),
            project_id: Some(format!("prj-{number}")).filter(|_| !project.is_empty()),
            project_name: Some(project.to_owned()).filter(|_| !project.is_empty()),
        };
        let name = CurrentName::first(identity.workspace.clone(), Evidence::Read, time(0));
        tx.save_names(&[(&identity.id, &name)]).await.unwrap();
        let tags = Tags(
            tags.iter()
                .map(|it| (it.0.to_owned(), it.1.to_owned()))
                .collect(),
        );
        let mut description = Description {
            identity,
            tags: Tags([("gone".into(), "".into())].into()),
            is_locked: false,
            is_local: false,
        };
        tx.save_descriptions(&[&description], time(0))
            .await
            .unwrap();
        description.tags = tags;
        tx.save_descriptions(&[&description], time(1))
            .await
            .unwrap();
        places.push(Place::from(description));
    }
    let mut answers = std::collections::BTreeSet::new();
    for projects in [
        "",
        "*",
        "payments",
        "pay_*",
        "pr*",
        "acme/payments",
        "über,prj-0",
    ] {
        for tags in [
            "",
            "*",
            "env",
            "ENV:prod",
            "env=dev,edge:",
            "env:",
            "env:*d*",
            "1%",
            "100%",
            "gone",
        ] {
            let asked = Selector {
                projects: projects.split(',').flat_map(str::parse).collect(),
                tags: tags.split(',').flat_map(str::parse).collect(),
                ..Selector::default()
            };
            let filter = WorkspaceFilter {
                asked,
                ..WorkspaceFilter::default()
            };
            let listed = tx.list_workspaces(&filter, None, 9).await.unwrap();
            let listed = Vec::from_iter(listed.iter().map(|it| it.workspace.to_string()));
            let covered = places
                .iter()
                .filter(|it| filter.covers(Some(it)) == Verdict::Yes);
            assert_eq!(
                listed,
                Vec::from_iter(covered.map(|it| it.workspace.to_string())),
                "{filter:?}"
            );
            answers.insert(listed);
        }
    }
    assert!(answers.len() > 6);
}

pub async fn outcomes_count_the_same_before_and_after_they_are_tallied(location: &Location) {
    let (store, now) = (Store::open(location).await.unwrap(), time(7200));
    let ends = [
        ("applied", 10),
        ("applied", 7000),
        ("errored", 7010),
        ("discarded", 7199),
        ("planned_and_finished", 7199),
    ];
    let runs = ends.map(|(status, second)| {
        let mut run = run("run-1", "acme/web", status, 0);
        run.updated_at = time(second);
        run
    });
    let mut tx = store.write().await.unwrap();
    for round in 1..=2 {
        tx.add_outcomes(&runs.each_ref(), now).await.unwrap();
        let mut read = async |is_tallied| {
            if is_tallied {
                tx.tally_outcomes(now).await.unwrap();
            }
            let all = WorkspaceFilter::default();
            [
                tx.outcomes(&all, Window::Hour, now).await.unwrap(),
                tx.outcomes(&all, Window::Day, now).await.unwrap(),
            ]
        };
        let before = read(false).await;
        assert_eq!(read(true).await, before);
        let totals = before
            .map(|bars| [0, 1, 2, 3].map(|kind| bars.iter().map(|it| it.1[kind]).sum::<u64>()));
        assert_eq!(totals, [[round; 4], [2 * round, round, round, round]]);
    }
}

/// As format 1 stored it.
async fn store_unsplit_rollout(store: &Store, steps: usize) -> RolloutId {
    let step = |number| -> Value {
        let place = json!({"id": format!("ws-{number}"), "workspace": format!("acme/w{number}")});
        json!({"place": place, "options": 0, "waits_for": [], "wave": 1, "progress": {}})
    };
    let document = json!({
        "id": "ro-1", "kind": "apply", "max_parallel": 10, "version": 1, "state": "pending",
        "created_by": "ci", "driver": {"name": "ci", "via": "api"}, "created_at": time(0), "updated_at": time(0),
        "options": [{"spec": {"message": "kept"}, "force": false}], "steps": Vec::from_iter((0..steps).map(step)),
    });
    let mut tx = store.write().await.unwrap();
    let sql = Sql::new("INSERT INTO rollouts (id, created_at, state) VALUES ('ro-1', 0, ?)");
    tx.execute(sql.bind(document.to_string())).await.unwrap();
    tx.commit().await.unwrap();
    "ro-1".parse().unwrap()
}

async fn fail_step(store: &Store, id: &RolloutId, copy: Option<Rollout>, number: usize) -> Rollout {
    let mut tx = store.write().await.unwrap();
    let mut rollout = tx.edit_rollout(id, copy).await.unwrap().unwrap();
    let before = rollout.before();
    rollout.steps[number].progress.end(StepState::Failed, "why");
    rollout.sum_up(&before, time(1));
    tx.save_rollout(&rollout, &before).await.unwrap();
    tx.commit().await.unwrap();
    rollout
}

pub async fn a_copy_of_a_rollout_catches_up_and_only_what_moved_is_written(location: &Location) {
    let store = Store::open(location).await.unwrap();
    let id = store_unsplit_rollout(&store, 200).await;
    let copy = fail_step(&store, &id, None, 3).await;
    fail_step(&store, &id, None, 70).await;
    let caught_up = fail_step(&store, &id, Some(copy), 199).await;

    assert_eq!(caught_up.head.counts[&StepState::Failed], 3);
    assert_eq!(store.read().rollout(&id).await.unwrap(), Some(caught_up));
    assert_eq!(count(&store, "rollout_steps WHERE version > 1").await, 3);
}

pub async fn a_rollout_that_an_older_replica_stores_is_read_and_then_split(location: &Location) {
    let store = Store::open(location).await.unwrap();
    let id = store_unsplit_rollout(&store, 3).await;
    let unsplit = store.read().rollout(&id).await.unwrap().unwrap();
    assert_eq!(unsplit.head.counts[&StepState::Pending], 3);
    assert_eq!(
        store
            .read()
            .list_rollouts(
                &WorkspaceFilter::default(),
                &WorkspaceFilter::default(),
                None,
                9
            )
            .await
            .unwrap()
            .items[0],
        unsplit.head
    );

    let mut tx = store.write().await.unwrap();
    assert_eq!(tx.edit_rollout(&id, None).await.unwrap(), Some(unsplit));
    let options = tx.rollout_options(&id, [0].into()).await.unwrap();
    assert_eq!(options[&0].spec.message.as_deref(), Some("kept"));
    tx.commit().await.unwrap();
    // The older replica must fail to read it now, rather than take it for one with no steps.
    assert_eq!(
        count(&store, "rollouts WHERE state LIKE '%\"steps\"%'").await,
        0
    );

    // Its retention knows only of that row.
    let mut tx = store.write().await.unwrap();
    tx.execute(Sql::new("DELETE FROM rollouts")).await.unwrap();
    assert!(tx.prune_rollout(time(0)).await.unwrap());
    tx.commit().await.unwrap();
    assert_eq!(
        count(&store, "rollout_options").await + count(&store, "rollout_steps").await,
        0
    );
}

pub async fn a_rollout_is_split_at_the_next_start_and_only_once(location: &Location) {
    let store = Store::open(location).await.unwrap();
    let id = store_unsplit_rollout(&store, 3).await;
    let unsplit = store.read().rollout(&id).await.unwrap();
    store.close().await;

    let store = Store::open(location).await.unwrap();
    assert_eq!(count(&store, "rollout_steps").await, 3);
    // As a second replica does that starts at the same time.
    let mut tx = store.write().await.unwrap();
    tx.split_rollout(id.as_str()).await.unwrap();
    tx.commit().await.unwrap();
    assert_eq!(store.read().rollout(&id).await.unwrap(), unsplit);
}

pub async fn a_rollout_with_a_damaged_step_is_kept_whole_when_it_is_set_aside(location: &Location) {
    let store = Store::open(location).await.unwrap();
    let id = store_unsplit_rollout(&store, 3).await;
    let mut tx = store.write().await.unwrap();
    tx.split_rollout(id.as_str()).await.unwrap();
    let damage = Sql::new("UPDATE rollout_steps SET state = 'damaged' WHERE number = 1");
    tx.execute(damage).await.unwrap();
    assert_eq!(tx.rollout(&id).await.unwrap(), None);

    let kept = Sql::new("SELECT * FROM unreadable_records");
    let kept = tx.fetch_one(kept).await.unwrap();
    let lines = Vec::from_iter(
        str::from_utf8(kept.bytes("document").unwrap())
            .unwrap()
            .lines(),
    );
    let expected = ["ro-1", "kept", "acme/w0", "damaged", "acme/w2"];
    assert_eq!(lines.len(), expected.len());
    assert!(
        lines
            .iter()
            .zip(expected)
            .all(|(line, it)| line.contains(it)),
        "{lines:?}"
    );
}

#[test]
fn what_was_packed_once_is_unpacked_for_ever() {
    use sha2::Digest;
    let dictionary = sha2::Sha256::digest(include_bytes!("../migrations/0010_run.dictionary"));
    assert_eq!(
        hex::encode(dictionary),
        "37caa60a184a8a374ddc41befb85a6baf4beece7bdecaaf6a9c11563250eea41"
    );
    let mut packed = packing::pack(b"[1, 2, 3]", packing::Effort::Lasting).unwrap();
    assert_eq!(*packing::json_of(&packed).unwrap(), *b"[1, 2, 3]");
    packed[12] ^= 1;
    assert!(packing::json_of(&packed).is_err());
}
