//! Faults, on real processes under load. After each, nothing that was promised has been lost.
//!
//! `FAULT_ROUNDS` repeats every fault so many times, and `FAULT_SEED` changes what is drawn.

mod front;
mod load;

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};
use runbell::sim::{Fault as TfeFault, Requests};
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, prlimit};
use tokio::{io::AsyncWriteExt, net::TcpStream};

use self::load::Load;
use crate::support::{postgres::Postgres, *};

#[derive(Debug, Clone, Copy)]
enum Fault {
    Kill,
    /// For longer than a lease.
    Freeze,
    DatabaseCrash,
    FullDisk,
    TfeOutage,
    RateLimitStorm,
    StalledClients,
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

async fn endure(replicas: usize, postgres: Option<Postgres>, faults: &[Fault]) {
    let seed = setting("FAULT_SEED", 1);
    let database = postgres
        .as_ref()
        .map_or("sqlite://runbell.db", |it| &it.url);
    let settings = [
        ("DATABASE", database),
        ("OPERATIONS__SETTLE_TIME", "1s"),
        ("RECONCILE__STALE_AFTER", "1s"),
        ("RECONCILE__MAX_INTERVAL", "2s"),
        ("RECONCILE__WAITING_STALE_AFTER", "1s"),
    ];
    let mut rigs = Rig::replicas(replicas, &settings).await;
    let (mut load, mut rng) = (Load::start(&rigs, seed).await, StdRng::seed_from_u64(seed));
    for round in 0..setting("FAULT_ROUNDS", 1) {
        let mut faults = faults.to_vec();
        faults.shuffle(&mut rng);
        for fault in faults {
            let victim = rng.random_range(0..replicas);
            println!("seed {seed}, round {round}: {fault:?} at replica {victim}");
            load.begin();
            load.until_webhooks(rng.random_range(5..40)).await;
            inflict(fault, &mut rigs[victim], postgres.as_ref(), &mut load).await;
            load.settle_and_check(&rigs).await;
        }
    }
}

async fn inflict(fault: Fault, rig: &mut Rig, postgres: Option<&Postgres>, load: &mut Load) {
    match fault {
        Fault::Kill => {
            rig.kill().await;
            load.more().await;
            rig.listen().await;
        }
        Fault::Freeze => {
            rig.service().signal(Signal::STOP);
            load.more().await;
            // Here the length of time is itself the fault.
            tokio::time::sleep(std::time::Duration::from_secs(11)).await;
            rig.service().signal(Signal::CONT);
        }
        Fault::DatabaseCrash => {
            let postgres = postgres.unwrap();
            tokio::task::block_in_place(|| postgres.crash());
            until_refusing(rig).await;
            tokio::task::block_in_place(|| postgres.revive());
        }
        Fault::FullDisk => {
            // No file can be written past its first page, which takes no privilege to arrange.
            let (pid, usual) = (
                Pid::from_raw(rig.service().id() as i32),
                getrlimit(Resource::Fsize),
            );
            prlimit(
                pid,
                Resource::Fsize,
                Rlimit {
                    current: Some(4096),
                    ..usual
                },
            )
            .unwrap();
            until_refusing(rig).await;
            load.more().await;
            prlimit(pid, Resource::Fsize, usual).unwrap();
        }
        Fault::TfeOutage => {
            rig.sim.set_outage(true);
            load.more().await;
            rig.sim.set_outage(false);
        }
        Fault::RateLimitStorm => {
            let limited = TfeFault::RateLimited(std::time::Duration::from_millis(30));
            let storm = rig.sim.intercept(Requests::any("").always(), limited);
            load.more().await;
            let refused = || {
                rig.sim
                    .requests()
                    .iter()
                    .rev()
                    .take_while(|it| it.status.is_none_or(|it| it == 429))
                    .count()
            };
            eventually("a storm", async || refused() >= 60).await;
            rig.sim.clear(storm);
        }
        Fault::StalledClients => {
            let requests = [
                "",
                "POST /hooks/tfe HTTP/1.1\r\nHost: a\r\n",
                "POST /hooks/tfe HTTP/1.1\r\nHost: a\r\nContent-Length: 900\r\n\r\n{",
                "GET /v1/events/stream HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer admin-token\r\n\r\n",
                &"GET /openapi.json HTTP/1.1\r\nHost: a\r\n\r\n".repeat(40),
            ];
            let mut stalled = Vec::new();
            for request in requests.iter().cycle().take(50) {
                let mut client = TcpStream::connect(rig.url.trim_start_matches("http://"))
                    .await
                    .unwrap();
                client.write_all(request.as_bytes()).await.unwrap();
                stalled.push(client);
            }
            load.more().await;
            rig.deliver(Hook::life("run-probe", 10)).await;
        }
    }
}

async fn until_refusing(rig: &Rig) {
    let body = Hook::life(&format!("run-{}", rig.sim.runs().len()), 10).bytes();
    let reply = rig.post_signed(&body).await;
    assert_eq!((reply.status, reply.header("retry-after")), (503, "1"));
    eventually("/readyz to fail", async || {
        rig.get_as("", "/readyz").await.status == 503
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn one_process_on_sqlite() {
    use Fault::*;
    endure(
        1,
        None,
        &[Kill, FullDisk, TfeOutage, RateLimitStorm, StalledClients],
    )
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn three_replicas_on_postgres() {
    use Fault::*;
    let faults = [
        Kill,
        Freeze,
        DatabaseCrash,
        TfeOutage,
        RateLimitStorm,
        StalledClients,
    ];
    endure(3, Some(Postgres::start()), &faults).await;
}
