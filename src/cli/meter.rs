//! Shows that long work goes on: with a bar at a terminal, and with plain lines in CI.

use std::{
    io::{self, Write},
    pin::pin,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use indicatif::{ProgressBar, ProgressStyle};
use tokio::time::{Instant, sleep};

use crate::api::text::{inert, length};

const TICK: Duration = Duration::from_millis(250);
/// In CI: between two lines that tell of progress, and between two that tell of none.
const WHILE_MOVING: Duration = Duration::from_secs(2);
const WHILE_STILL: Duration = Duration::from_mins(1);

/// There is one standard error, and every line that is printed has to clear the bar first.
static METER: Mutex<Option<Meter>> = Mutex::new(None);

struct Meter {
    bar: ProgressBar,
    pulse: Pulse,
    is_muted: bool,
}

/// Decides when a plain line is due.
struct Pulse {
    began: Instant,
    last_line: Instant,
    note: String,
    has_moved: bool,
}

impl Pulse {
    fn new(note: &str, now: Instant) -> Self {
        Self {
            began: now,
            last_line: now,
            note: note.to_owned(),
            has_moved: false,
        }
    }

    fn line(&mut self, now: Instant) -> Option<String> {
        let line = match (now - self.last_line, self.has_moved) {
            (silence, true) if silence >= WHILE_MOVING => self.note.clone(),
            (silence, _) if silence >= WHILE_STILL => {
                format!("After {}: {}", length(now - self.began), self.note)
            }
            _ => return None,
        };
        (self.last_line, self.has_moved) = (now, false);
        Some(line)
    }
}

fn meter() -> MutexGuard<'static, Option<Meter>> {
    METER.lock().unwrap_or_else(PoisonError::into_inner)
}

fn style(template: &str) -> ProgressStyle {
    let style = ProgressStyle::with_template(template);
    (style.unwrap_or_else(|_| ProgressStyle::default_spinner())).progress_chars("=> ")
}

pub async fn during<T>(note: &str, work: impl Future<Output = T>) -> T {
    *meter() = Some(Meter {
        bar: ProgressBar::no_length().with_style(style("{spinner} {elapsed}  {wide_msg}")),
        pulse: Pulse::new(note, Instant::now()),
        is_muted: false,
    });
    let mut work = pin!(work);
    let done = loop {
        tokio::select! {
            biased;
            done = &mut work => break done,
            () = sleep(TICK) => meter().iter_mut().for_each(Meter::tick),
        }
    };
    meter().take().inspect(|it| it.bar.finish_and_clear());
    done
}

impl Meter {
    fn tick(&mut self) {
        if self.is_muted {
            return;
        }
        if !self.bar.is_hidden() {
            // Only now after a question, whose line has been ended meanwhile.
            if self.bar.is_finished() {
                self.bar.reset();
            }
            self.bar.set_message(self.pulse.note.clone());
        } else if let Some(line) = self.pulse.line(Instant::now()) {
            let _ = writeln!(io::stderr(), "{line}");
        }
    }
}

/// What the work waits for now. The caller prints the news itself.
pub fn note(text: &str) {
    if let Some(meter) = &mut *meter() {
        meter.pulse.note = inert(text);
    }
}

pub fn advance(done: usize, all: usize, text: &str) {
    if let Some(Meter { bar, pulse, .. }) = &mut *meter() {
        let text = inert(text);
        pulse.has_moved |= pulse.note != text;
        pulse.note = text;
        bar.set_style(style("[{bar:24}] {elapsed}  {wide_msg}"));
        bar.set_length(all as u64);
        bar.set_position(done as u64);
    }
}

pub fn count_workspaces(done: usize, all: usize) {
    advance(done, all, &format!("{done} of {all} workspaces"));
}

/// For a question, which has to stay the last thing on the screen.
pub async fn muted<T>(work: impl Future<Output = T>) -> T {
    struct Unmute;
    impl Drop for Unmute {
        fn drop(&mut self) {
            if let Some(meter) = &mut *meter() {
                meter.is_muted = false;
            }
        }
    }
    if let Some(meter) = &mut *meter() {
        meter.is_muted = true;
        meter.bar.finish_and_clear();
    }
    let _unmute = Unmute;
    work.await
}

/// Takes the bar off the screen while a line is printed.
pub fn around<T>(print: impl FnOnce() -> T) -> T {
    match &mut *meter() {
        Some(meter) => {
            (meter.pulse.last_line, meter.pulse.has_moved) = (Instant::now(), false);
            meter.bar.suspend(print)
        }
        None => print(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn progress_is_told_within_seconds_and_silence_lasts_a_minute() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut pulse = Pulse::new("waiting", start);
        assert_eq!(pulse.line(at(59)), None);
        assert_eq!(pulse.line(at(60)).unwrap(), "After 1m 0s: waiting");
        (pulse.note, pulse.has_moved) = ("1 of 2".to_owned(), true);
        assert_eq!(pulse.line(at(61)), None);
        assert_eq!(pulse.line(at(62)).unwrap(), "1 of 2");
        assert_eq!(pulse.line(at(121)), None);
        assert_eq!(pulse.line(at(122)).unwrap(), "After 2m 2s: 1 of 2");
    }
}
