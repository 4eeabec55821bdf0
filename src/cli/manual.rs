//! Writes the reference of the commands from their definitions, so that the two cannot differ.

use clap::{Arg, Command, CommandFactory};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/command-reference.md");
const INTRODUCTION: &str = "# Command reference

This page is generated from the program, which prints the same for `--help`. [Commands](commands.md) explains what they share.
Every command that talks to the service also takes `--url` and `--json`.
";

fn row(arg: &Arg) -> String {
    let value = arg.get_value_names().and_then(|it| it.first());
    let value = value.filter(|_| arg.get_action().takes_values());
    let short = arg.get_short().map(|it| format!("-{it}, "));
    let flag = arg
        .get_long()
        .map(|it| format!("{}--{it}", short.unwrap_or_default()));
    let name = Vec::from_iter(flag.into_iter().chain(value.map(ToString::to_string))).join(" ");
    let mut help = arg.get_help().map(ToString::to_string).unwrap_or_default();
    if value.is_some() {
        let choices = arg.get_possible_values();
        let choices = Vec::from_iter(choices.iter().map(|it| it.get_name())).join(", ");
        help.extend((!choices.is_empty()).then(|| format!(" [one of: {choices}]")));
        help.extend(
            (arg.get_default_values().iter()).map(|it| format!(" [default: {}]", it.display())),
        );
    }
    format!(
        "| `{name}` | {} |\n",
        help.trim().replace('|', "\\|").replace('*', "\\*")
    )
}

fn describe(path: &str, command: &Command, page: &mut String) {
    for command in command.get_subcommands() {
        let path = format!("{path} {}", command.get_name());
        *page += &format!("\n## {path}\n\n{}.\n", command.get_about().unwrap());
        let own = command
            .get_arguments()
            .filter(|it| !it.is_global_set() && !it.is_hide_set());
        let rows = String::from_iter(own.map(row));
        page.extend(
            (!rows.is_empty()).then(|| format!("\n| Argument | Meaning |\n|---|---|\n{rows}")),
        );
        describe(&path, command, page);
    }
}

#[test]
fn the_committed_command_reference_is_the_generated_one() {
    let mut page = INTRODUCTION.to_owned();
    describe("runbell", &super::Cli::command(), &mut page);
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        std::fs::write(PAGE, &page).unwrap();
    }
    let is_current = std::fs::read_to_string(PAGE).unwrap() == page;
    assert!(is_current, "run this test with UPDATE_GENERATED=1");
}
