//! PostgreSQL as it is really run: with standbys, poolers and certificates.

use std::fs;

use runbell::sim::RunSpec;
use serde_json::json;
use sqlx::{Connection, PgConnection};

use crate::support::{postgres::Postgres, relay::Relay, tls::Certificates, *};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn connections_to_a_standby_are_given_up_once_the_primary_is_back() {
    let primary = Postgres::start();
    let relay = Relay::to(&primary.url).await;
    let rig = Rig::start(&[("DATABASE", &relay.url), ("TFE__TOKEN", "")]).await;
    let standby = primary.standby();
    let mut connection = PgConnection::connect(&standby.url).await.unwrap();
    sqlx::raw_sql("SELECT pg_wal_replay_pause()")
        .execute(&mut connection)
        .await
        .unwrap();

    relay.point_at(&standby.url);
    relay.cut();
    let hook = Hook::life("run-1", 1).bytes();
    eventually("the standby's refusal", async || {
        rig.post_signed(&hook).await;
        rig.service().stderr().contains("read-only transaction")
    })
    .await;
    assert_eq!(rig.get_as(ADMIN, "/v1/runs/run-1").await.status, 404);

    relay.point_at(&primary.url);
    eventually("a commit", async || {
        rig.post_signed(&hook).await.status == 200
    })
    .await;
    // A reader that had stayed with the standby would not see it.
    for _ in 0..10 {
        rig.run("run-1").await;
    }
    assert_eq!(rig.get_as("", "/readyz").await.status, 200);
}

async fn pgbouncer(postgres: &Postgres, pool_mode: &str) -> (tokio::process::Child, String) {
    let (pooler, url) = postgres.behind_pgbouncer(pool_mode);
    let address = url
        .parse::<url::Url>()
        .unwrap()
        .socket_addrs(|| None)
        .unwrap()[0];
    eventually("PgBouncer", async || {
        std::net::TcpStream::connect(address).is_ok()
    })
    .await;
    (pooler, url)
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn pgbouncer_works_in_session_mode_and_is_refused_in_transaction_mode() {
    let postgres = Postgres::start();
    let (_pooler, url) = pgbouncer(&postgres, "session").await;
    let mut rig = Rig::start(&[("DATABASE", &url)]).await;
    rig.script(WEB, RunSpec::default());
    rig.until_state(&rig.operate(WEB, json!({})).await, "succeeded")
        .await;
    rig.kill().await;

    let (_pooler, url) = pgbouncer(&postgres, "transaction").await;
    rig.set(&[("DATABASE", &url)]);
    // The second meets what the first has left on the server's connections.
    for _ in 0..2 {
        let refused = rig.administer(&["serve"]).await;
        assert!(
            refused.code == Some(1) && refused.stderr.contains("pool_mode to session"),
            "{refused:?}"
        );
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_servers_certificate_is_checked_whenever_psql_would() {
    let (mut postgres, right, mut rig) = (
        Postgres::start(),
        Certificates::new(),
        Rig::prepare(&[]).await,
    );
    postgres.restart_with_tls(&right.certificate, &right.key);
    let home = rig.home.path().to_owned();
    fs::write(home.join("right.pem"), &right.authority).unwrap();
    fs::write(home.join("wrong.pem"), Certificates::new().authority).unwrap();
    fs::create_dir(home.join(".postgresql")).unwrap();
    for (host, query, usual, connects) in [
        ("127.0.0.1", "sslmode=require", None, true),
        (
            "127.0.0.1",
            "sslmode=require&sslrootcert=wrong.pem",
            None,
            false,
        ),
        (
            "127.0.0.1",
            "sslmode=verify-full&sslrootcert=right.pem",
            None,
            true,
        ),
        // The certificate is not for this name.
        (
            "localhost",
            "sslmode=require&sslrootcert=right.pem",
            None,
            true,
        ),
        (
            "localhost",
            "sslmode=verify-full&sslrootcert=right.pem",
            None,
            false,
        ),
        ("127.0.0.1", "sslmode=require", Some("wrong.pem"), false),
        ("127.0.0.1", "sslmode=verify-ca", Some("right.pem"), true),
    ] {
        if let Some(file) = usual {
            fs::copy(home.join(file), home.join(".postgresql/root.crt")).unwrap();
        }
        let url = format!("{}?{query}", postgres.url.replace("127.0.0.1", host));
        let mut psql = std::process::Command::new("psql");
        psql.args([&url, "-c", "SELECT 1"])
            .current_dir(&home)
            .env("HOME", &home);
        assert_eq!(
            psql.output().expect("psql").status.success(),
            connects,
            "psql {url}"
        );

        rig.set(&[("DATABASE", &url)]);
        let report = rig.administer(&["doctor"]).await.stdout;
        let line = report.lines().find(|it| it.contains(" database ")).unwrap();
        assert!(
            line.starts_with("ok") == connects && (connects || line.contains("certificate")),
            "{url}: {line}"
        );
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_parameter_that_has_no_effect_gets_a_warning_whose_advice_works() {
    let postgres = Postgres::start();
    let mut rig = Rig::start(&[("DATABASE", &format!("{}?search_path=own", postgres.url))]).await;
    rig.service()
        .until_logged("`search_path` has no effect")
        .await;
    assert!(
        rig.administer(&["doctor"])
            .await
            .stdout
            .contains("options=-csearch_path%3DVALUE")
    );

    rig.execute("CREATE SCHEMA own").await;
    rig.set(&[(
        "DATABASE",
        &format!("{}?options=-csearch_path%3Down", postgres.url),
    )]);
    rig.restart().await;
    rig.execute("SELECT * FROM own.runs").await;
}
