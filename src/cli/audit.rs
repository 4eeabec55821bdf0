//! `audit`.

use jiff::{Timestamp, ToSpan, civil::Date, tz::TimeZone};

use super::{
    client::{Client, Options},
    listing::{Choice, Format, choosing, csv, one_of},
    output::{self, time},
};
use crate::api::{AuditAction, AuditEntry, AuditQuery, AuditResult, NamePattern, Several, Span};

const TABLE_ROWS: usize = 50;
const PAGE: usize = 1000;
const COLUMNS: [&str; 13] = [
    "sequence",
    "at",
    "action",
    "result",
    "by",
    "person",
    "signed_in_with",
    "via",
    "subject",
    "workspace",
    "workspace_id",
    "detail",
    "comment",
];

#[derive(clap::Args)]
pub struct Args {
    /// Only this person's, or those of a token or a machine
    #[arg(long, value_name = "NAME")]
    person: Option<NamePattern>,
    /// Only these actions
    #[arg(long, value_delimiter = ',', value_parser = one_of::<AuditAction>())]
    action: Vec<AuditAction>,
    /// Only those with this result
    #[arg(long, value_delimiter = ',', value_parser = one_of::<AuditResult>())]
    result: Vec<AuditResult>,
    /// Only those about this run, operation, rollout or freeze
    #[arg(long, value_name = "ID")]
    subject: Option<NamePattern>,
    #[command(flatten)]
    choice: Choice,
    /// From a time, from a day in UTC, or for the last while, such as 30d
    #[arg(long, value_name = "WHEN", value_parser = |text: &str| moment(text, 0))]
    since: Option<Timestamp>,
    /// The same; a day counts in full
    #[arg(long, value_name = "WHEN", value_parser = |text: &str| moment(text, 1))]
    until: Option<Timestamp>,
    /// At most this many [default: 50 in a table, and all with --json or --csv]
    #[arg(long, short = 'n', value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    options: Options,
}

/// A date stands for its start, `days` later.
fn moment(text: &str, days: i32) -> Result<Timestamp, &'static str> {
    let day = || {
        let day = Date::strptime("%F", text)
            .ok()?
            .checked_add(days.days())
            .ok()?;
        Some(day.to_zoned_datetime(TimeZone::UTC).ok()?.timestamp())
    };
    let ago = || {
        Timestamp::now()
            .checked_sub(text.parse::<Span>().ok()?.0)
            .ok()
    };
    let fix = "write a time such as 2026-03-04T10:00Z, a day such as 2026-03-04, or a duration such as 30d";
    text.parse().ok().or_else(day).or_else(ago).ok_or(fix)
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let (client, json, format) = (Client::new(&args.options)?, args.options.json, args.format);
    let usual = if json || format.csv {
        usize::MAX
    } else {
        TABLE_ROWS
    };
    let mut left = args.limit.map_or(usual, |it| it as usize);
    let mut query = choosing!(
        args.choice,
        AuditQuery {
            person: args.person,
            action: Several(args.action),
            result: Several(args.result),
            subject: args.subject,
            since: args.since,
            until: args.until,
            limit: None,
            cursor: None,
        }
    );
    let (mut heading, mut rows) = (Some(COLUMNS.map(str::to_owned)), Vec::new());
    loop {
        query.limit = Some(left.min(PAGE) as u32);
        let page = client.audit(&query).await?;
        (left, query.cursor) = (left.saturating_sub(page.entries.len()), page.next);
        match (json, format.csv) {
            (true, _) => page.entries.iter().try_for_each(output::json)?,
            (_, true) => csv(heading
                .take()
                .into_iter()
                .chain(page.entries.into_iter().map(record)))?,
            _ => rows.extend(page.entries.into_iter().map(row)),
        }
        if left == 0 || query.cursor.is_none() {
            break;
        }
    }
    match json || format.csv {
        true => Ok(()),
        false => format.print(
            "entries",
            [
                "TIME",
                "WHO",
                "ACTION",
                "RESULT",
                "WORKSPACE",
                "ON",
                "DETAIL",
            ],
            rows,
            query.cursor.is_some(),
        ),
    }
}

fn cell(value: Option<impl ToString>) -> String {
    value.map(|it| it.to_string()).unwrap_or_default()
}

fn row(it: AuditEntry) -> [String; 7] {
    let reason = it
        .comment
        .as_ref()
        .filter(|_| it.action == AuditAction::BreakGlass);
    let detail = output::headline(&cell(reason.or(it.detail.as_ref())));
    [
        time(it.at),
        it.who(),
        it.action.to_string(),
        it.result.to_string(),
        cell(it.workspace),
        cell(it.subject),
        detail,
    ]
}

fn record(it: AuditEntry) -> [String; 13] {
    [
        it.sequence.0.to_string(),
        it.at.to_string(),
        it.action.to_string(),
        it.result.to_string(),
        cell(it.by),
        cell(it.person),
        cell(it.signed_in_with),
        cell(it.via),
        cell(it.subject),
        cell(it.workspace),
        cell(it.workspace_id),
        cell(it.detail),
        cell(it.comment),
    ]
}
