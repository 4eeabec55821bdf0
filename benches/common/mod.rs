//! What the benchmarks share. They run the release binary as a process, and are for Linux.

#[path = "../../tests/it/support/mod.rs"]
pub mod support;
pub mod traffic;

use std::{fs, path::PathBuf, time::Duration};

use rustix::process::{Resource, Signal, getrlimit, setrlimit};

use self::{support::Rig, traffic::Traffic};

/// With no TFE token, so that nothing but the load is at work.
pub const ALONE: &[(&str, &str)] = &[("TFE__TOKEN", "")];

pub fn size(variable: &str, default: usize) -> usize {
    std::env::var(variable).map_or(default, |text| text.parse().unwrap())
}

pub fn allow_many_connections() {
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    setrlimit(Resource::Nofile, files).unwrap();
}

pub fn percentile(times: &mut [Duration], percent: usize) -> Duration {
    times.sort();
    times[(times.len() * percent).div_ceil(100).max(1) - 1]
}

pub fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

/// The most resident memory that the service has had, in MiB.
pub fn peak_memory(rig: &Rig) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", rig.service().id())).unwrap();
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))
        .unwrap();
    peak.trim().trim_end_matches(" kB").parse::<f64>().unwrap() / 1024.0
}

/// The processor time that the service has used.
pub fn busy_time(rig: &Rig) -> Duration {
    let stat = fs::read_to_string(format!("/proc/{}/stat", rig.service().id())).unwrap();
    let ticks = stat
        .split(' ')
        .skip(13)
        .take(2)
        .map(|it| it.parse::<u64>().unwrap());
    Duration::from_millis(10 * ticks.sum::<u64>())
}

/// A service on a copy of a database with `RUNS` finished runs, spread over 80 days. It is filled
/// through webhooks once, and kept in `target/tmp`.
pub async fn with_history(settings: &[(&str, &str)]) -> Rig {
    let runs = size("RUNS", 1_000_000);
    let kept = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("history-{runs}.db"));
    if !kept.exists() {
        eprintln!("Storing {runs} runs in {}", kept.display());
        let mut rig = Rig::start(ALONE).await;
        Traffic::history(runs).send(&[&rig.url], 64).await;
        rig.stop(Signal::TERM).await;
        fs::copy(
            rig.home.path().join("runbell.db"),
            kept.with_extension("part"),
        )
        .unwrap();
        fs::rename(kept.with_extension("part"), &kept).unwrap();
    }
    let mut rig = Rig::prepare(&[ALONE, settings].concat()).await;
    fs::copy(kept, rig.home.path().join("runbell.db")).unwrap();
    // Or the measurement would pay for writing the copy out.
    rustix::fs::sync();
    rig.serve().await;
    rig
}
