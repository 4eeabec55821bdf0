//! The parsers of webhooks and logs, on generated input.

use proptest::{
    prelude::*,
    sample::{Index, select},
    test_runner::{Config, RngSeed},
};
use serde_json::{Value, json};

use super::{
    log_text::{Extract, readable},
    webhook::parse,
};

const EXAMPLES: &[&str] = &[
    include_str!("../../tests/payloads/run-v1.json"),
    include_str!("../../tests/payloads/verification.json"),
    include_str!("../../tests/payloads/assessment-v2.json"),
    include_str!("../../tests/payloads/auto-destroy-results.json"),
    include_str!("../../tests/payloads/change-request.json"),
];

fn any_json() -> impl Strategy<Value = Value> {
    let awkward = [
        "",
        "\0",
        "../x",
        "9999-12-31T23:59:59Z",
        "-009999-01-01T00:00:00Z",
        "run:errored",
    ];
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        any::<String>().prop_map(Value::from),
        select(awkward.to_vec()).prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            ("[a-z_]{0,8}", inner).prop_map(|(key, value)| json!({key: value})),
        ]
    })
}

fn pointers(value: &Value, own: String) -> Vec<String> {
    let inner: Vec<(String, &Value)> = match value {
        Value::Object(fields) => fields.iter().map(|(key, it)| (key.clone(), it)).collect(),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .map(|(n, it)| (n.to_string(), it))
            .collect(),
        _ => Vec::new(),
    };
    let below = Vec::from_iter(
        inner
            .into_iter()
            .flat_map(|(key, it)| pointers(it, format!("{own}/{key}"))),
    );
    [below, vec![own]].concat()
}

fn log_lines() -> impl Strategy<Value = Vec<Vec<u8>>> {
    let structured = (
        any::<String>(),
        select(vec!["error", "warning"]),
        any_json(),
    )
        .prop_map(|(text, severity, detail)| {
            json!({"@message": text, "diagnostic": {"severity": severity, "detail": detail}})
                .to_string()
        });
    let coloured = r"(\x1b\[[0-9;]{0,6}m|\x1b\]8;;|│ |╷|╵|Error: |\r|\t|\PC{0,300}){0,5}";
    let line = prop_oneof![
        structured.prop_map(String::into_bytes),
        coloured.prop_map(String::into_bytes),
        any::<Vec<u8>>()
    ];
    // Byte 2 opens a log, so it means something else at the start of a chunk.
    let line = line.prop_filter("not an opening", |line| line.first() != Some(&2));
    prop::collection::vec(line.prop_map(|line| [line, vec![b'\n']].concat()), 0..12)
}

proptest! {
    #![proptest_config(Config { cases: 600, rng_seed: RngSeed::Fixed(9), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_damaged_body_is_read_or_kept_and_never_taken_for_a_verification(
        example in select(vec![EXAMPLES[0], EXAMPLES[2], EXAMPLES[3], EXAMPLES[4]]),
        place: Index,
        noise: Vec<u8>,
        is_cut: bool,
    ) {
        let (head, tail) = example.as_bytes().split_at(place.index(example.len()));
        let it = parse(&[head, &noise, if is_cut { &[] } else { tail }].concat());
        prop_assert!(it.fault.is_some() || !it.notifications.is_empty() || !it.notices.is_empty());
    }

    #[test]
    fn any_value_in_any_field_loses_nothing_in_silence(example in select(EXAMPLES), place: Index, value in any_json()) {
        let mut body: Value = serde_json::from_str(example).unwrap();
        let pointer = place.get(&pointers(&body, String::new())).clone();
        *body.pointer_mut(&pointer).unwrap() = value;
        let it = parse(body.to_string().as_bytes());
        let has_content = it.fault.is_some() || !it.notifications.is_empty() || !it.notices.is_empty();
        prop_assert!(has_content || example == EXAMPLES[1], "{pointer} in {body}");
    }

    #[test]
    fn a_field_that_tfe_adds_changes_nothing(example in select(EXAMPLES), place: Index, value in any_json()) {
        let mut body: Value = serde_json::from_str(example).unwrap();
        let mut objects = pointers(&body, String::new());
        objects.retain(|it| body.pointer(it).unwrap().is_object());
        body.pointer_mut(place.get::<String>(&objects)).unwrap()["added_later"] = value;
        let [before, after] = [example.to_owned(), body.to_string()].map(|text| {
            let it = parse(text.as_bytes());
            format!("{:?}", (it.notifications, it.notices, it.fault))
        });
        prop_assert_eq!(before, after);
    }

    #[test]
    fn a_log_reads_the_same_however_it_is_cut_and_cannot_steer_a_terminal(lines in log_lines(), place: Index) {
        let (head, tail) = lines.split_at(place.index(lines.len() + 1));
        let (whole, parts) = (lines.concat(), [head.concat(), tail.concat()]);
        let text = readable(&whole);
        prop_assert_eq!(&text, &String::from_iter(parts.iter().map(|it| readable(it))));
        prop_assert!(!text.contains(['\x1b', '\r', '\0']));

        let extract = |chunks: &[Vec<u8>]| {
            let mut extract = Extract::default();
            chunks.iter().for_each(|it| extract.read(it));
            extract.finish()
        };
        let found = extract(&[whole]);
        prop_assert!(found.as_ref().is_none_or(|it| it.chars().count() < 1700));
        prop_assert_eq!(found, extract(&parts));
    }
}
