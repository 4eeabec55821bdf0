//! `rules`.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::{
    client::{Client, Options},
    exit::Usage,
    listing::Format,
    output::{self, line, progress, time},
};
use crate::{
    api::{Firing, Rule, RuleName, RuleTest, RuleTestRequest, Span, TestedFiring},
    app::read_rules,
};

/// Of each rule that is tested.
const MAX_ROWS: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the rules, with what each last did and when it fires next (the default)
    List(Format),
    /// Show what a rule has done lately
    Show {
        /// The rule's name in the settings
        name: RuleName,
    },
    /// Replay stored history through rules that need not be live; nothing is done to any run
    Test {
        /// A settings file, or one with [[rules]] alone. Only its rules are sent to the service
        file: PathBuf,
        /// Only this one of its rules
        name: Option<RuleName>,
        /// How far back to look
        #[arg(long, default_value = "30d", value_name = "DURATION")]
        since: Span,
    },
}

pub async fn run(Args { command, options }: Args) -> anyhow::Result<()> {
    let (client, json) = (Client::new(&options)?, options.json);
    match command.unwrap_or(Command::List(Format::default())) {
        Command::List(_) if json => output::json(&client.rules().await?)?,
        Command::List(format) => list(&client.rules().await?.rules, format)?,
        Command::Show { name } => {
            let rule = client
                .rules()
                .await?
                .rules
                .into_iter()
                .find(|it| it.name == name);
            let rule = rule.ok_or_else(|| {
                Usage(format!(
                    "there is no rule {name}; `runbell rules` lists them"
                ))
            })?;
            if json {
                output::json(&rule)?
            } else {
                show(&rule)?
            }
        }
        Command::Test { file, name, since } => {
            for rule in read(&file, name.as_ref())? {
                let test = client
                    .test_rule(&RuleTestRequest {
                        rule,
                        since: Some(since),
                    })
                    .await?;
                if json {
                    output::json(&test)?
                } else {
                    show_test(&test)?
                }
            }
        }
    }
    Ok(())
}

fn list(rules: &[Rule], format: Format) -> anyhow::Result<()> {
    let row = |it: &Rule| {
        let last = it.recent.first();
        [
            it.name.to_string(),
            format!(
                "{}{}",
                it.action,
                if it.dry_run { " (dry run)" } else { "" }
            ),
            it.next_at.map_or("on an event".to_owned(), time),
            last.map(|it| time(it.at)).unwrap_or_default(),
            last.map(Firing::result).unwrap_or_default().to_owned(),
            format.text(last.map(|it| it.detail.as_str())),
        ]
    };
    format.print(
        "rules",
        ["RULE", "DOES", "NEXT", "LAST", "RESULT", "DETAIL"],
        rules.iter().map(row).collect(),
        false,
    )
}

fn show(rule: &Rule) -> anyhow::Result<()> {
    let fields = [
        (
            "Rule",
            format!(
                "{}{}",
                rule.name,
                if rule.dry_run { " (dry run)" } else { "" }
            ),
        ),
        ("Does", rule.summary.clone()),
        ("Next", rule.next_at.map_or("on an event".to_owned(), time)),
        ("Pending", rule.pending.to_string()),
        (
            "Last hour",
            format!("{} of at most {}", rule.last_hour, rule.max_per_hour),
        ),
    ];
    output::labelled(fields).iter().try_for_each(line)?;
    line("")?;
    let row = |it: &Firing| {
        [
            time(it.at),
            it.result().to_owned(),
            workspace(it),
            it.cause.clone(),
            it.detail.clone(),
        ]
    };
    Format::default().print(
        "firings yet",
        ["TIME", "RESULT", "WORKSPACE", "CAUSE", "DETAIL"],
        rule.recent.iter().map(row).collect(),
        false,
    )
}

fn show_test(test: &RuleTest) -> anyhow::Result<()> {
    line(format_args!("{} {}.", test.rule, test.summary))?;
    if !test.next.is_empty() {
        line(format_args!(
            "Next: {}",
            Vec::from_iter(test.next.iter().copied().map(time)).join(", ")
        ))?;
    }
    let row = |TestedFiring { firing, phase }: &TestedFiring| {
        [
            time(firing.at),
            workspace(firing),
            firing
                .run
                .as_ref()
                .map(ToString::to_string)
                .unwrap_or_default(),
            phase.map(|it| it.to_string()).unwrap_or_default(),
            if firing.refused {
                format!("refuse: {}", firing.detail)
            } else {
                firing.action.to_string()
            },
        ]
    };
    if !test.firings.is_empty() {
        let rows = test.firings.iter().take(MAX_ROWS).map(row).collect();
        Format::default().print(
            "firings",
            ["TIME", "WORKSPACE", "RUN", "NOW", "WOULD"],
            rows,
            false,
        )?;
    }
    if test.firings.len() > MAX_ROWS {
        line(format_args!(
            "These are the newest {MAX_ROWS}; --json lists more."
        ))?;
    }
    test.warnings
        .iter()
        .for_each(|it| progress(format_args!("warning: {it}")));
    Ok(line("")?)
}

fn workspace(firing: &Firing) -> String {
    firing
        .workspace
        .as_ref()
        .map(ToString::to_string)
        .unwrap_or_default()
}

fn read(path: &Path, only: Option<&RuleName>) -> anyhow::Result<Vec<Map<String, Value>>> {
    let mut rules = read_rules(path)?;
    rules.retain(|it| only.is_none_or(|name| it.get("name").is_some_and(|it| it == name.as_str())));
    let wanted = only.map_or("[[rules]]".to_owned(), |name| format!("rule {name}"));
    match rules.is_empty() {
        true => Err(Usage(format!("{}: it has no {wanted}", path.display())).into()),
        false => Ok(rules),
    }
}
