//! Sinks against programs that are not ours.

use std::{fs, net::TcpListener, process::Stdio};

use async_nats::{ConnectOptions, jetstream};
use runbell::sim::Fleet;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use crate::support::{python, tls::Certificates, *};

#[tokio::test]
#[ignore = "needs the Python packages standardwebhooks and cloudevents"]
async fn the_manuals_consumer_verifies_and_parses_every_event_with_the_official_packages() {
    let mut consumer = python::command("docs/consumer.py");
    consumer
        .arg("0")
        .env("SECRET", SINK_SECRET)
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut consumer = consumer.spawn().unwrap();
    let mut lines = BufReader::new(consumer.stdout.take().unwrap()).lines();
    let mut next_line = async || {
        in_time("the consumer", lines.next_line())
            .await
            .unwrap()
            .unwrap()
    };
    let url = format!(
        "http://127.0.0.1:{}",
        next_line().await.rsplit(' ').next().unwrap()
    );
    let other = "A".repeat(32);
    let sinks = [
        sink(
            "rotating",
            "webhook",
            &url,
            &format!("secret = ['{other}', '{SINK_SECRET}'], concurrency = 1,"),
        ),
        sink(
            "wrong",
            "webhook",
            &url,
            &format!("secret = '{other}', types = 'runbell.run.stuck',"),
        ),
    ];
    let rig = Rig::with_sinks(&sinks, &[("RETENTION", "50y")]).await;
    for name in [
        "run-v1-escaped-text",
        "assessment-v2",
        "auto-destroy-results",
        "change-request",
    ] {
        rig.post_signed(&example(&format!("{name}.json"))).await;
    }
    for (workspace, spec) in Fleet::new(4, 10).take(10) {
        rig.sim.start_run(&workspace, spec);
    }
    in_time("the fleet", rig.sim.until_idle()).await;

    let events = rig.events().await;
    assert!(events.len() > 30);
    for event in events {
        let fields = ["id", "type", "subject"].map(|field| event[field].as_str().unwrap());
        assert_eq!(next_line().await, fields.join(" "));
    }
    let refused = rig.steer("wrong", "test", json!({})).await.json;
    assert!(
        refused["answer"].as_str().unwrap().starts_with("401"),
        "{refused}"
    );
}

/// With JetStream, a password, and TLS in both directions.
struct Nats {
    folder: TempDir,
    port: u16,
    server: Option<Child>,
}

impl Nats {
    fn prepare() -> Self {
        let (
            folder,
            Certificates {
                authority,
                certificate,
                key,
            },
        ) = (TempDir::new().unwrap(), Certificates::new());
        for (name, text) in [
            ("ca.pem", authority),
            ("cert.pem", certificate),
            ("key.pem", key),
        ] {
            fs::write(folder.path().join(name), text).unwrap();
        }
        let port = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port();
        Self {
            folder,
            port,
            server: None,
        }
    }

    async fn start(&mut self) -> jetstream::Context {
        let flags = "-js -sd data -a 127.0.0.1 --user runbell --pass p@ss --tlsverify --tlscert cert.pem --tlskey key.pem --tlscacert ca.pem";
        self.server = Some(nats_server(&self.folder, flags, self.port));

        let (file, mut client) = (|name| self.folder.path().join(name), None);
        eventually("NATS", async || {
            let options = ConnectOptions::with_user_and_password("runbell".into(), "p@ss".into())
                .add_root_certificates(file("ca.pem"))
                .add_client_certificate(file("cert.pem"), file("key.pem"));
            client = options
                .connect(format!("tls://127.0.0.1:{}", self.port))
                .await
                .ok();
            client.is_some()
        })
        .await;
        jetstream::new(client.unwrap())
    }

    async fn stop(&mut self) {
        let mut server = self.server.take().unwrap();
        let id = rustix::process::Pid::from_raw(server.id().unwrap() as i32).unwrap();
        rustix::process::kill_process(id, rustix::process::Signal::INT).unwrap();
        in_time("NATS to stop", server.wait()).await.unwrap();
    }

    fn sink(&self) -> String {
        let file = |name| self.folder.path().join(name);
        let (ca, certificate, key) = (file("ca.pem"), file("cert.pem"), file("key.pem"));
        let more = format!(
            "ca_file = {ca:?}, cert_file = {certificate:?}, key_file = {key:?}, timeout = '2s', retry = {:?},",
            ["200ms"; 99]
        );
        sink(
            "bus",
            "nats",
            &format!("tls://runbell:p%40ss@127.0.0.1:{}", self.port),
            &more,
        )
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nats-server"]
async fn jetstream_stores_each_event_once_across_a_restart_of_either_side() {
    let mut nats = Nats::prepare();
    let mut rig = Rig::with_sinks(&[nats.sink()], &[("TFE__TOKEN", "")]).await;
    let context = nats.start().await;
    let report = rig.administer(&["doctor"]).await.stdout;
    assert!(
        report.contains("bus answers, and has been sent nothing yet"),
        "{report}"
    );
    let attempt = rig.steer("bus", "test", json!({})).await.json;
    assert_eq!(
        attempt["answer"],
        "no JetStream stream takes runbell._._.test; create one"
    );
    let config = jetstream::stream::Config {
        name: "EVENTS".into(),
        subjects: vec!["runbell.>".into()],
        ..Default::default()
    };
    context.create_stream(config).await.unwrap();

    let mut next_runs = 0..;
    let mut burst = async |rig: &Rig| {
        let hooks = next_runs
            .by_ref()
            .take(50)
            .map(|n| Hook::life(&format!("run-{n}"), 10).with("workspace_name", "a.b *"));
        futures_util::future::join_all(hooks.map(|hook| rig.deliver(hook))).await;
    };
    burst(&rig).await;
    nats.stop().await;
    burst(&rig).await;
    rig.until_sink("bus", "state", "down").await;
    let context = nats.start().await;
    rig.until_sink("bus", "state", "active").await;
    rig.restart().await;
    burst(&rig).await;
    rig.until_sink("bus", "lag", 0).await;
    rig.steer("bus", "replay", json!({"after": "1400"})).await;
    let sink = rig.until_sink("bus", "lag", 0).await;
    assert!(
        sink["dead_letters"] == 0
            && sink["attempts"][0]["answer"]
                .to_string()
                .contains("already in EVENTS")
    );
    assert!(!(sink.to_string() + &rig.service().stderr()).contains("ss@"));

    let stream = context.get_stream("EVENTS").await.unwrap();
    let mut stored = Vec::new();
    for sequence in 1..=stream.cached_info().state.last_sequence {
        let message = stream.get_raw_message(sequence).await.unwrap();
        let event: Value = serde_json::from_slice(&message.payload).unwrap();
        assert_eq!(
            message.subject.as_str(),
            event["type"]
                .as_str()
                .unwrap()
                .replace("runbell", "runbell.acme.a_b__")
        );
        assert_eq!(
            message.headers.get("Content-Type").unwrap().as_str(),
            "application/cloudevents+json"
        );
        stored.push(event);
    }
    // A stable sort keeps each run's events in the order in which they were stored.
    let mut logged = rig.events().await;
    [&mut stored, &mut logged]
        .into_iter()
        .for_each(|events| events.sort_by_key(|it| it["subject"].to_string()));
    assert!(stored.len() == 1500 && stored == logged);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nats-server"]
async fn nats_is_reached_through_a_list_of_servers_and_a_denial_is_named() {
    let Nats { folder, port, .. } = Nats::prepare();
    let users = r#"authorization { users = [
        { user: free, password: "a,b" }
        { user: mute, password: "a,b", permissions: { publish: { deny: ">" } } }
        { user: deaf, password: "a,b", permissions: { subscribe: { deny: "_INBOX.>" } } }
    ] }"#;
    fs::write(folder.path().join("nats.conf"), users).unwrap();
    let _server = nats_server(&folder, "-js -sd data -a 127.0.0.1 -c nats.conf", port);
    let mut client = None;
    eventually("NATS", async || {
        let options = ConnectOptions::with_user_and_password("free".into(), "a,b".into());
        client = options.connect(format!("127.0.0.1:{port}")).await.ok();
        client.is_some()
    })
    .await;
    let stream = jetstream::stream::Config {
        name: "all".into(),
        subjects: vec!["runbell.>".into()],
        ..Default::default()
    };
    jetstream::new(client.unwrap())
        .create_stream(stream)
        .await
        .unwrap();

    let closed = Nats::prepare().port;
    let servers = |user| [closed, port].map(|port| format!("nats://{user}:a,b@127.0.0.1:{port}"));
    let sinks = [
        sink("free", "nats", &servers("free").join(", "), ""),
        format!(
            "{{ name = 'mute', kind = 'nats', url = {:?} }}",
            servers("mute")
        ),
        sink("deaf", "nats", &servers("deaf")[1], ""),
    ];
    let rig = Rig::with_sinks(&sinks, &[]).await;
    for (name, words) in [
        ("free", "stored in all"),
        ("mute", "denies this user the publish to runbell._._.test"),
        ("deaf", "a subscription to _INBOX.>"),
    ] {
        let answer = rig
            .post_as(ADMIN, &format!("/v1/sinks/{name}/test"), json!({}))
            .await
            .text;
        assert!(answer.contains(words), "{answer}");
    }
}

fn nats_server(folder: &TempDir, flags: &str, port: u16) -> Child {
    // Debian keeps it off an ordinary user's PATH.
    let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap());
    let mut server = Command::new("nats-server");
    server
        .env("PATH", path)
        .args(flags.split(' '))
        .args(["-p", &port.to_string()]);
    server
        .current_dir(folder)
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .expect("nats-server")
}
