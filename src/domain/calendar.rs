//! Cron expressions and time zones, as people write them. An error says how to put it right.

use croner::{
    Cron,
    parser::{CronParser, Seconds, Year},
};
use jiff::{Timestamp, tz::TimeZone};

const MAX_CRON_LENGTH: usize = 100;

pub fn parse_zone(name: &str) -> Result<TimeZone, &'static str> {
    TimeZone::get(name.trim()).map_err(|_| "name a time zone, such as \"Europe/Berlin\" or \"UTC\"")
}

pub fn parse_cron(text: &str) -> Result<Cron, &'static str> {
    let parser = CronParser::builder()
        .seconds(Seconds::Disallowed)
        .year(Year::Disallowed)
        .build();
    let cron = Some(text.trim())
        .filter(|it| it.len() <= MAX_CRON_LENGTH)
        .and_then(|it| parser.parse(it).ok());
    let cron = cron.ok_or(
        "write a cron expression of minute (0-59), hour (0-23), day, month and weekday, such as \"0 17 * * FRI\"",
    )?;
    let first = cron.find_next_occurrence(
        &Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC),
        true,
    );
    first.map(|_| cron).map_err(|_| "there is no such day")
}
