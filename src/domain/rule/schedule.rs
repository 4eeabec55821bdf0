//! When a scheduled rule fires.

use std::fmt;

use croner::Cron;
use jiff::{Timestamp, tz::TimeZone};

#[derive(Debug, Clone)]
pub struct Schedule {
    /// As it was written.
    pub text: String,
    pub cron: Cron,
    pub zone: TimeZone,
}

impl Schedule {
    /// The times after `start`, in order.
    pub fn after(&self, start: Timestamp) -> impl Iterator<Item = Timestamp> {
        let next = |time: &Timestamp| {
            let second = Timestamp::from_second(time.as_second()).ok()?;
            let next = self
                .cron
                .find_next_occurrence(&second.to_zoned_datetime(self.zone.clone()), false);
            Some(next.ok()?.timestamp()).filter(|it| it > time)
        };
        std::iter::successors(Some(start), next).skip(1)
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} in {}",
            self.text,
            self.zone.iana_name().unwrap_or("UTC")
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::calendar::{parse_cron, parse_zone};

    fn in_berlin(text: &str, start: &str) -> Vec<String> {
        let (cron, zone) = (
            parse_cron(text).unwrap(),
            parse_zone("Europe/Berlin").unwrap(),
        );
        let schedule = Schedule {
            text: text.to_owned(),
            cron,
            zone,
        };
        Vec::from_iter(
            schedule
                .after(start.parse().unwrap())
                .take(3)
                .map(|it| it.strftime("%d %H:%M").to_string()),
        )
    }

    #[test]
    fn a_daily_time_comes_once_on_the_days_that_the_clocks_change() {
        // 02:30 does not exist on 29 March, and comes twice on 25 October.
        assert_eq!(
            in_berlin("30 2 * * *", "2026-03-28T00:00Z"),
            ["28 01:30", "29 01:00", "30 00:30"]
        );
        assert_eq!(
            in_berlin("30 2 * * *", "2026-10-24T00:00Z"),
            ["24 00:30", "25 00:30", "26 01:30"]
        );
        assert_eq!(
            in_berlin("30 2 * * *", "2026-10-25T01:10Z"),
            ["26 01:30", "27 01:30", "28 01:30"]
        );
        assert_eq!(
            in_berlin("0 6 * * *", "2026-03-28T00:00Z"),
            ["28 05:00", "29 04:00", "30 04:00"]
        );
    }

    #[test]
    fn an_hourly_time_comes_every_hour_through_both_changes() {
        assert_eq!(
            in_berlin("0 * * * *", "2026-03-28T23:30Z"),
            ["29 00:00", "29 01:00", "29 02:00"]
        );
        assert_eq!(
            in_berlin("0 * * * *", "2026-10-24T23:30Z"),
            ["25 00:00", "25 01:00", "25 02:00"]
        );
    }
}
