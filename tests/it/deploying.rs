//! What is in `deploy/` agrees with the real service.

use std::{fs, path::Path, process::Command};

use runbell::sim::RunSpec;
use rustix::process::Signal;

use crate::support::{postgres::Postgres, *};

/// The folders in which the samples and the chart expect secrets and data.
const FOLDERS: [&str; 4] = [
    "/run/secrets",
    "/run/credentials/runbell.service",
    "/etc/runbell/secrets",
    "/var/lib/runbell",
];

fn read(path: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

/// Starts the service on these settings, with only its addresses and folders changed, and checks
/// that the webhook secret, TFE's token and the database are the ones that they name.
async fn serve_on(settings: &str, more_secrets: &[(&str, &str)]) -> Rig {
    let mut rig = Rig::prepare(&[
        ("CONFIG", "runbell.toml"),
        ("HOOKS_LISTEN", "127.0.0.1:0"),
        ("TOKENS", ""),
        ("TFE__WEBHOOK_SECRETS", ""),
        ("TFE__TOKEN", ""),
    ])
    .await;
    let home = rig.home.path().to_owned();
    let settings = FOLDERS.iter().fold(settings.to_owned(), |text, folder| {
        text.replace(folder, home.to_str().unwrap())
    });
    fs::write(home.join("runbell.toml"), settings).unwrap();
    let secrets = [("webhook-secret", SECRET), ("tfe-token", rig.sim.token())];
    for (name, value) in secrets.iter().chain(more_secrets) {
        fs::write(home.join(name), format!("{value}\n")).unwrap();
    }
    rig.serve().await;

    let made = fs::read_to_string(home.join(".local/state/runbell/admin-token"));
    let token = made.as_deref().map_or(ADMIN, str::trim);
    rig.deliver(Hook::life("run-1", 1)).await;
    let run = rig.sim.start_run(WEB, RunSpec::plan_only());
    let details = rig.get_as(token, &format!("/v1/runs/{run}/details")).await;
    assert_eq!(details.status, 200, "{}", details.text);
    rig
}

#[tokio::test]
async fn the_sample_settings_start_a_service() {
    for sample in [
        "deploy/docker/config/runbell.toml",
        "deploy/systemd/runbell.toml",
    ] {
        let rig = serve_on(&read(sample), &[]).await;
        assert!(rig.home.path().join("runbell.db").exists(), "{sample}");
    }
}

/// The `runbell.toml` that the chart makes of one of its example values.
fn rendered_settings(example: &str) -> String {
    let output = Command::new("helm")
        .current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("deploy/helm/runbell"))
        .args(["template", "runbell", "."])
        .args(["--show-only", "templates/configmap.yaml"])
        .args(["--values", &format!("ci/{example}-values.yaml")])
        .output()
        .unwrap_or_else(|error| panic!("helm: {error}"));
    assert!(output.status.success(), "{output:?}");
    let config_map = String::from_utf8(output.stdout).unwrap();
    // It is the last key, and TOML does not mind the indentation.
    let (_, settings) = config_map.split_once("runbell.toml: |\n").unwrap();
    settings.to_owned()
}

#[tokio::test]
#[ignore = "needs Helm"]
async fn the_chart_starts_a_service_on_sqlite() {
    let rig = serve_on(&rendered_settings("sqlite"), &[("admin-token", ADMIN)]).await;
    rig.run("run-1").await;
    assert!(rig.home.path().join("runbell.db").exists());
}

#[tokio::test]
#[ignore = "needs Helm and PostgreSQL"]
async fn the_chart_starts_a_service_on_postgres_with_settings_of_every_shape() {
    let (postgres, audit) = (Postgres::start(), Receiver::start().await);
    let settings = rendered_settings("postgres");
    assert!(settings.contains("https://audit.example.com/in"));
    let settings = settings.replace("https://audit.example.com/in", &audit.url);
    let secrets = [
        ("admin-token", ADMIN),
        ("audit-secret", SINK_SECRET),
        ("database-url", postgres.url.as_str()),
    ];
    let rig = serve_on(&settings, &secrets).await;
    rig.run("run-1").await;
    assert!(!rig.home.path().join("runbell.db").exists());
    let received = audit.until_requests(1).await;
    assert_eq!(received[0].headers["x-team"], r#"platform "core""#);
}

/// Each metric that the text names, with what stands between its braces.
fn selectors(text: &str) -> Vec<(&str, &str)> {
    let selector = |(start, _): (usize, &str)| {
        let rest = &text[start..];
        let end = rest.find(|c: char| c != '_' && !c.is_ascii_alphanumeric());
        let (name, rest) = rest.split_at(end.unwrap_or(rest.len()));
        let labels = rest.strip_prefix('{').and_then(|it| it.split_once('}'));
        (name, labels.map_or("", |(labels, _)| labels))
    };
    text.match_indices("runbell_").map(selector).collect()
}

/// The names and values in `a="b", c=~"d|e"`.
fn labels(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let pairs = text.split(',').filter_map(|pair| pair.split_once('='));
    pairs.map(|(name, value)| (name.trim(), value.trim_matches(['~', '"'])))
}

#[tokio::test]
async fn the_alerts_and_the_grafana_dashboard_use_only_metrics_and_labels_that_the_service_has() {
    let audit = Receiver::start().await;
    let rig = Rig::with_sinks(&[audit.sink("audit", "")], &[]).await;
    rig.deliver(Hook::life("run-1", 2)).await;
    let run = rig.sim.start_run(WEB, RunSpec::plan_only());
    rig.get(&format!("/v1/runs/{run}/details")).await;
    rig.service().signal(Signal::HUP);
    eventually("the reload", async || {
        rig.metric(r#"reloads_total{result="ok"}"#).await == 1.0
    })
    .await;

    let metrics = rig.get_as("", "/metrics").await.text;
    let samples = metrics.lines().filter(|line| !line.starts_with('#'));
    let series: Vec<_> = samples.flat_map(selectors).collect();
    let has_label = |metric: &str, label: &str| {
        let mut of_metric = series.iter().filter(|(name, _)| *name == metric);
        of_metric.any(|(_, written)| labels(written).any(|(name, _)| name == label))
    };
    // Most values that an alert looks for are faults, so the manual stands in for them.
    let manual = ["docs/running.md", "docs/api.md", "docs/events.md"]
        .map(read)
        .concat();

    let rules = read("deploy/prometheus/alerts.yaml");
    assert!(selectors(&rules).len() > 10);
    let dashboard: serde_json::Value =
        serde_json::from_str(&read("deploy/grafana/runbell.json")).unwrap();
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|it| it["targets"].as_array().unwrap());
    // Prometheus adds `job`.
    let queries = Vec::from_iter(targets.map(|it| {
        it["expr"]
            .as_str()
            .unwrap()
            .replace(r#"job=~"$job","#, "")
            .replace(r#"{job=~"$job"}"#, "")
    }));
    assert!(queries.len() > 10 && queries.iter().all(|it| !selectors(it).is_empty()));
    for rule in rules
        .split("- alert: ")
        .chain(queries.iter().map(String::as_str))
    {
        let groupings = rule.split(" by (").skip(1);
        let grouped_by: Vec<_> = groupings
            .flat_map(|rest| rest.split_once(')').unwrap().0.split(", "))
            // Prometheus adds these.
            .filter(|label| !["job", "instance"].contains(label))
            .collect();
        for (metric, matchers) in selectors(rule) {
            let exists = series.iter().any(|(name, _)| *name == metric);
            assert!(exists, "{metric} is not in /metrics:\n{metrics}");
            for label in &grouped_by {
                assert!(has_label(metric, label), "{metric} has no {label}");
            }
            for (label, values) in labels(matchers) {
                assert!(has_label(metric, label), "{metric} has no {label}");
                for value in values.split('|').filter(|_| label != "code") {
                    let is_documented = manual.contains(&format!("`{value}`"));
                    assert!(is_documented, "{metric} has no {label} {value}");
                }
            }
        }
    }
}

#[test]
#[ignore = "needs Helm"]
fn the_chart_probes_the_port_that_the_ingress_uses_and_its_service_can_be_shaped() {
    let output = Command::new("helm")
        .current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("deploy/helm/runbell"))
        .args([
            "template",
            "runbell",
            ".",
            "--values",
            "ci/sqlite-values.yaml",
        ])
        .args([
            "--set",
            "service.type=NodePort,service.annotations.backend=custom",
        ])
        .output()
        .unwrap_or_else(|error| panic!("helm: {error}"));
    let rendered = String::from_utf8(output.stdout).unwrap();
    for line in [
        "path: /readyz, port: hooks",
        "type: NodePort",
        "backend: custom",
    ] {
        assert!(rendered.contains(line), "{line}: {rendered}");
    }
}
