//! The TFE client: limits, failures, tokens and networks.

use std::time::Duration;

use runbell::sim::{Fault, RateLimits, Requests, RunId, RunSpec, Token};
use tokio::net::TcpListener;

use crate::support::{tls::serve_tls, *};

/// A run that the service can learn of only by asking.
fn unheard(rig: &Rig, workspace: &str) -> RunId {
    rig.sim.start_run(workspace, RunSpec::default().lose_all())
}

async fn look_up(rig: &Rig, id: RunId) -> Reply {
    rig.get_as(ADMIN, &format!("/v1/runs/{id}/wait?timeout=0s"))
        .await
}

#[tokio::test]
async fn a_429_is_waited_out_for_as_long_as_it_says() {
    let rig = Rig::start(&[]).await;
    let reset = Duration::from_millis(43);
    rig.sim
        .intercept(Requests::get("/runs/").times(2), Fault::RateLimited(reset));
    assert_eq!(look_up(&rig, unheard(&rig, "acme/web")).await.status, 200);

    let requests = rig.api_calls();
    assert!(requests[1].at - requests[0].at >= reset && requests[2].at - requests[1].at >= reset);
    assert_eq!(
        rig.metric(r#"tfe_requests_total{call="read_run",code="429"}"#)
            .await,
        2.0
    );
}

#[tokio::test]
async fn a_burst_stays_within_our_share_of_the_limit() {
    let rig = Rig::start(&[("TFE__REQUESTS_PER_SECOND", ""), ("TFE__RATE_SHARE", "0.5")]).await;
    rig.sim
        .configure(|options| options.rate_limits = RateLimits::default());
    let lookups = (0..50).map(|n| look_up(&rig, unheard(&rig, &format!("acme/w{n}"))));
    let replies = futures_util::future::join_all(lookups).await;
    assert!(replies.iter().all(|reply| reply.status == 200));
    assert!(
        rig.sim
            .requests()
            .iter()
            .all(|request| request.status != Some(429))
    );
}

#[tokio::test]
async fn errors_time_outs_and_html_are_survived() {
    let rig = Rig::start(&[("TFE__TIMEOUT", "1s")]).await;
    for fault in [Fault::StatusBefore(502), Fault::NotJson, Fault::HoldBefore] {
        rig.sim.intercept(Requests::get("/runs/"), fault.clone());
        assert_eq!(
            look_up(&rig, unheard(&rig, "acme/web")).await.status,
            200,
            "{fault:?}"
        );
    }

    rig.sim.set_outage(true);
    let reply = look_up(&rig, unheard(&rig, "acme/web")).await;
    assert_eq!(reply.status, 502);
    assert!(reply.text.contains("TFE is unavailable"), "{}", reply.text);
}

#[tokio::test]
async fn each_organization_is_read_with_its_own_token() {
    let tokens = [
        ("TFE__TOKEN", ""),
        ("TFE__ORGANIZATION_TOKENS__ACME", "for-acme"),
        ("TFE__ORGANIZATION_TOKENS__OTHER", "for-Other"),
    ];
    let rig = Rig::start(&[QUICK, &tokens].concat()).await;
    for name in ["acme", "Other"] {
        rig.sim.add_token(Token {
            organization: Some(name.into()),
            ..Token::new(format!("for-{name}"))
        });
        let id = unheard(&rig, &format!("{name}/web"));
        assert_eq!(look_up(&rig, id).await.status, 200);
        rig.until_phase(id, "needs_confirmation").await;
        rig.sim.discard(id).unwrap();
        rig.until_phase(id, "discarded").await;
    }
}

#[tokio::test]
async fn the_token_that_terraform_login_saved_is_used_and_never_logged() {
    let mut rig = Rig::prepare(&[("TFE__TOKEN", ""), ("LOG__LEVEL", "debug")]).await;
    let host = rig.sim.url().trim_start_matches("http://");
    let saved = serde_json::json!({ "credentials": { host: { "token": rig.sim.token() } } });
    let folder = rig.home.path().join(".terraform.d");
    std::fs::create_dir(&folder).unwrap();
    std::fs::write(folder.join("credentials.tfrc.json"), saved.to_string()).unwrap();
    rig.serve().await;
    assert_eq!(look_up(&rig, unheard(&rig, "acme/web")).await.status, 200);

    let log = rig.stop(rustix::process::Signal::TERM).await.stderr;
    assert!(
        log.contains("credentials.tfrc.json") && log.contains("called TFE"),
        "{log}"
    );
    for secret in [rig.sim.token(), SECRET, ADMIN] {
        assert!(!log.contains(secret), "{log}");
    }
}

#[tokio::test]
async fn a_proxy_carries_the_calls() {
    let mut rig = Rig::prepare(&[]).await;
    // The address never answers; the simulator plays the proxy.
    let deaf = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, proxy) = (
        format!("http://{}", deaf.local_addr().unwrap()),
        rig.sim.url().to_owned(),
    );
    rig.set(&[("TFE__ADDRESS", &address), ("TFE__PROXY", &proxy)]);
    rig.serve().await;
    assert_eq!(look_up(&rig, unheard(&rig, "acme/web")).await.status, 200);
}

#[tokio::test]
async fn a_private_ca_is_trusted_only_when_it_is_named() {
    let mut rig = Rig::prepare(&[]).await;
    let (address, authority) =
        serve_tls(rig.sim.url().trim_start_matches("http://").to_owned()).await;
    std::fs::write(rig.home.path().join("ca.pem"), authority).unwrap();
    let id = unheard(&rig, "acme/web");

    rig.set(&[("TFE__ADDRESS", &address)]);
    rig.serve().await;
    let reply = look_up(&rig, id).await;
    assert!(
        reply.status == 502 && reply.text.contains("certificate"),
        "{reply:?}"
    );

    rig.set(&[("TFE__CA_FILE", "ca.pem")]);
    rig.restart().await;
    assert_eq!(look_up(&rig, id).await.status, 200);
}
