//! Nothing that the released build offered to programs has gone, or changed its type.

use std::{collections::BTreeSet, fs};

use runbell::sim::RunSpec;
use serde_json::{Value, json};

use super::{read, released};
use crate::support::*;

/// One line for each thing that a program can rely on.
type Facts = BTreeSet<String>;

/// Keywords that decide which values a schema takes.
const KEYWORDS: [&str; 10] = [
    "$ref",
    "type",
    "format",
    "pattern",
    "minimum",
    "maximum",
    "minItems",
    "maxItems",
    "minLength",
    "maxLength",
];

fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn schema_facts(place: &str, schema: &Value, facts: &mut Facts) {
    let keywords = entries(schema).filter(|(key, _)| KEYWORDS.contains(&key.as_str()));
    facts.extend(keywords.map(|(key, value)| format!("{place} has {key} {value}")));
    facts.extend(items(&schema["enum"]).map(|value| format!("{place} can be {value}")));
    facts.extend(items(&schema["required"]).map(|field| format!("{place} requires {field}")));
    for (name, field) in entries(&schema["properties"]) {
        facts.insert(format!("{place} has the field {name}"));
        schema_facts(&format!("{place}.{name}"), field, facts);
    }
    for inner in ["items", "additionalProperties"].map(|key| &schema[key]) {
        if inner.is_object() {
            schema_facts(&format!("{place}[]"), inner, facts);
        }
    }
    for choice in ["oneOf", "allOf"]
        .into_iter()
        .flat_map(|key| items(&schema[key]))
    {
        schema_facts(&format!("{place}|"), choice, facts);
    }
}

fn api_facts(description: &Value) -> Facts {
    let mut facts = Facts::new();
    for (name, schema) in entries(&description["components"]["schemas"]) {
        schema_facts(name, schema, &mut facts);
    }
    for (path, methods) in entries(&description["paths"]) {
        for (method, operation) in entries(methods) {
            let route = format!("{method} {path}");
            for parameter in items(&operation["parameters"]) {
                let place = format!("{route} {} {}", parameter["in"], parameter["name"]);
                schema_facts(&place, &parameter["schema"], &mut facts);
                facts.insert(format!("{place} required: {}", parameter["required"]));
            }
            let responses =
                entries(&operation["responses"]).map(|(status, it)| (status.as_str(), it));
            for (what, body) in responses.chain([("request", &operation["requestBody"])]) {
                facts.extend(body.is_object().then(|| format!("{route} {what}")));
                for (kind, content) in entries(&body["content"]) {
                    schema_facts(
                        &format!("{route} {what} {kind}"),
                        &content["schema"],
                        &mut facts,
                    );
                }
            }
        }
    }
    facts
}

/// What is gone, and what a request that used to pass would now lack.
fn api_breaks(then: &Value, now: &Value) -> Vec<String> {
    let (old, new) = (api_facts(then), api_facts(now));
    let old_requests = Vec::from_iter(entries(&then["paths"]).flat_map(|(path, methods)| {
        entries(methods)
            .map(move |(method, it)| (format!("{method} {path} "), it["requestBody"].to_string()))
    }));
    let is_new_demand = |fact: &&String| {
        old_requests
            .iter()
            .any(|(route, body)| match fact.split_once(" requires ") {
                Some((schema, _)) => body.contains(&format!("/{schema}\"")),
                None => fact.starts_with(route) && fact.ends_with("required: true"),
            })
    };
    let demands = new.difference(&old).filter(is_new_demand);
    old.difference(&new).chain(demands).cloned().collect()
}

fn released_api() -> Value {
    serde_json::from_str(&read(released("surface/openapi.json"))).unwrap()
}

#[track_caller]
fn assert_kept(file: &str, now: &Facts) {
    let then = read(released(file));
    let gone = Vec::from_iter(then.lines().filter(|fact| !now.contains(*fact)));
    assert!(
        then.lines().count() > 10 && gone.is_empty(),
        "gone: {gone:#?}"
    );
}

#[tokio::test]
async fn every_route_and_field_is_still_there() {
    let now = Rig::start(&[]).await.get("/openapi.json").await;
    assert_eq!(api_breaks(&released_api(), &now), [""; 0]);
}

#[test]
fn a_removal_or_a_change_of_type_is_a_break_and_an_addition_is_none() {
    let breaks_after = |pointer: &str, value: Value| {
        let mut changed = released_api();
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        changed.pointer_mut(parent).unwrap()[key] = value;
        api_breaks(&released_api(), &changed).len()
    };
    let schemas = "/components/schemas";
    for (pointer, value) in [
        ("/paths/~1v1~1token/get".to_owned(), Value::Null),
        ("/paths/~1v1~1runs/get/parameters".to_owned(), json!([])),
        (
            "/paths/~1v1~1token/get/parameters".to_owned(),
            json!([{"in": "query", "name": "x", "required": true}]),
        ),
        (format!("{schemas}/Run/properties/stale"), Value::Null),
        (
            format!("{schemas}/Run/properties/version/type"),
            json!("string"),
        ),
        (format!("{schemas}/Run/required"), json!([])),
        (format!("{schemas}/Scope/enum"), json!(["read"])),
        (format!("{schemas}/Remark/required"), json!(["comment"])),
    ] {
        assert_ne!(breaks_after(&pointer, value), 0, "{pointer}");
    }
    let new_route =
        json!({"get": {"parameters": [{"in": "query", "name": "x", "required": true}]}});
    assert_eq!(breaks_after("/paths/new", new_route), 0);
    assert_eq!(
        breaks_after(
            &format!("{schemas}/Run/properties/new"),
            json!({"type": "string"})
        ),
        0
    );
}

/// Each command with its arguments, flags and exit codes, as `--help` gives them.
#[tokio::test]
async fn every_command_flag_and_exit_code_is_still_there() {
    let home = tempfile::tempdir().unwrap();
    let (mut facts, mut commands) = (Facts::new(), vec!["runbell".to_owned()]);
    while let Some(command) = commands.pop() {
        let args = Vec::from_iter(command.split(' ').skip(1).chain(["-h"]));
        let wide = [("COLUMNS".to_owned(), "1000".to_owned())];
        let help = Process::start(home.path(), &args, &wide)
            .finish()
            .await
            .stdout;
        let mut heading = "";
        for line in help.lines() {
            let Some(entry) = line.strip_prefix("  ").map(str::trim) else {
                heading = line;
                continue;
            };
            let name = entry.split("  ").next().unwrap();
            match heading {
                "Commands:" if name != "help" => commands.push(format!("{command} {name}")),
                "Exit codes:" => drop(facts.insert(format!("exit {entry}"))),
                _ if name.starts_with(['-', '<']) || heading == "Arguments:" => {
                    facts.extend(name.split(", ").map(|form| format!("{command} {form}")));
                    // An argument that has become optional is still taken.
                    let optional = name.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
                    facts.extend(optional.map(|it| format!("{command} <{it}>")));
                }
                _ => {}
            }
        }
        facts.insert(command);
    }
    keep("commands.txt", &facts);
    assert_kept("surface/commands.txt", &facts);
}

/// A sink's `types` must each match an event type, so loading them all shows that none is gone.
#[tokio::test]
async fn every_setting_and_event_type_is_still_taken() {
    let mut rig = Rig::prepare(&[
        ("CONFIG", "runbell.toml"),
        ("TOKENS", ""),
        ("TFE__TOKEN", ""),
        ("TFE__WEBHOOK_SECRETS", ""),
        ("TFE__REQUESTS_PER_SECOND", ""),
        ("TFE__RUN_LISTS_PER_MINUTE", ""),
    ])
    .await;
    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    for (name, text) in [
        ("runbell.toml", read(released("surface/settings.toml"))),
        ("certificate.pem", identity.cert.pem()),
        ("key.pem", identity.signing_key.serialize_pem()),
        ("secret", "a-secret-from-a-file\n".to_owned()),
    ] {
        fs::write(rig.home.path().join(name), text).unwrap();
    }
    rig.listen().await;
    let token = rig.get_as("a-secret-from-a-file", "/v1/token").await.json;
    assert_eq!(token["workspaces"], json!(["acme/*"]));
}

#[tokio::test]
async fn every_metric_is_still_there() {
    let receiver = Receiver::start().await;
    let rig = Rig::with_sinks(&[receiver.sink("audit", "")], QUICK).await;
    rig.run_in(
        WEB,
        RunSpec::auto_apply().lose(runbell::sim::Status::Applied),
        "applied",
    )
    .await;
    rig.until_sink("audit", "lag", 0).await;
    Reply::to(rig.http.post(format!("{}/hooks/slack", rig.url))).await;
    rig.service().signal(rustix::process::Signal::HUP);
    eventually("the reload", async || {
        rig.metric(r#"reloads_total{result="ok"}"#).await > 0.0
    })
    .await;

    let text = rig.get_as("", "/metrics").await.text;
    let fact = |line: &str| match line.split_once('{') {
        _ if line.starts_with("# TYPE") => Some(line.to_owned()),
        Some((name, labels)) if !line.starts_with('#') => {
            let labels = labels
                .split(',')
                .filter_map(|it| Some(it.split_once('=')?.0));
            Some(format!("{name} by {}", Vec::from_iter(labels).join(", ")))
        }
        _ => None,
    };
    let facts = text.lines().filter_map(fact).collect();
    keep("metrics.txt", &facts);
    assert_kept("surface/metrics.txt", &facts);
}

/// Writes the facts of a release, if `KEEP_FIXTURE` names a folder.
fn keep(name: &str, facts: &Facts) {
    if let Some(folder) = std::env::var_os("KEEP_FIXTURE") {
        let text = String::from_iter(facts.iter().map(|fact| format!("{fact}\n")));
        fs::write(std::path::Path::new(&folder).join(name), text).unwrap();
    }
}
