//! `.terraformignore`, which only looks like `.gitignore`. `docs/uploads.md` has the rules.

use std::{fs, io, path::Path};

use anyhow::Context;
use regex::Regex;
use unicode_normalization::UnicodeNormalization;

/// Terraform's own, which the file adds to.
const DEFAULTS: [&str; 3] = [".terraform/", "!.terraform/modules/", ".git/"];

/// What looks like another program's syntax, and how Terraform takes it.
const PITFALLS: [(&str, &str); 4] = [
    (r"\s#", "a comment needs a line of its own"),
    (
        r"\{.*,.*\}",
        "braces are not alternatives; write a rule for each",
    ),
    (r"\[!", "to leave characters out of a class, write `[^`"),
    (r"\w\\\w", "a backslash escapes; write `/` between folders"),
];

pub struct Rules(Vec<Rule>);

struct Rule {
    line: String,
    patterns: Vec<Regex>,
    is_negated: bool,
}

/// What the rules say of a path: the place of the rule that leaves it out, if one does.
#[derive(Debug, Clone, Copy, Default)]
pub struct Verdict(Option<usize>);

impl Verdict {
    pub fn is_kept(self) -> bool {
        self.0.is_none()
    }
}

impl Rules {
    pub fn of(root: &Path) -> anyhow::Result<Self> {
        let text = match fs::read_to_string(root.join(".terraformignore")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            text => text.context("cannot read .terraformignore, which has to be saved as UTF-8")?,
        };
        let lines = text
            .trim_start_matches('\u{feff}')
            .split(['\r', '\n'])
            .map(str::trim);
        let lines = lines.filter(|line| !matches!(*line, "" | "!") && !line.starts_with('#'));
        let rule = |line| {
            Rule::new(line)
                .ok()
                .with_context(|| format!(".terraformignore: cannot understand `{line}`"))
        };
        DEFAULTS
            .into_iter()
            .chain(lines)
            .map(rule)
            .collect::<Result<_, _>>()
            .map(Self)
    }

    /// Of rules that probably do not match what their author meant.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        PITFALLS.iter().flat_map(|(sign, why)| {
            let sign = Regex::new(sign).ok();
            let doubtful = self
                .0
                .iter()
                .filter(move |rule| sign.as_ref().is_some_and(|it| it.is_match(&rule.line)));
            doubtful.map(move |rule| {
                format!(
                    "in .terraformignore, `{}` may not match what you mean: {why}",
                    rule.line
                )
            })
        })
    }

    /// The last rule that matches wins. `folder` is the verdict on the path's folder: unlike in
    /// Terraform, a rule that names a folder also covers what is in it.
    pub fn judge(&self, path: &str, folder: Verdict) -> Verdict {
        let path = String::from_iter(path.nfc());
        match self
            .0
            .iter()
            .enumerate()
            .rfind(|(_, rule)| rule.patterns.iter().any(|it| it.is_match(&path)))
        {
            Some((place, rule)) if Some(place) > folder.0 => {
                Verdict((!rule.is_negated).then_some(place))
            }
            _ => folder,
        }
    }

    /// Whether no later rule can bring back anything in a folder that is left out.
    pub fn is_last_word(&self, verdict: Verdict) -> bool {
        verdict
            .0
            .is_some_and(|place| !self.0.iter().skip(place).any(|rule| rule.is_negated))
    }
}

impl Rule {
    fn new(line: &str) -> Result<Self, regex::Error> {
        let line = String::from_iter(line.nfc());
        let (is_negated, glob) = line
            .strip_prefix('!')
            .map_or((false, &*line), |rest| (true, rest));
        let below = if glob.ends_with('/') { "**" } else { "" };
        // To Terraform `./x` matches nothing, and the file would be uploaded unnoticed.
        let anchored = glob
            .strip_prefix('/')
            .or(glob.strip_prefix("./").filter(|_| !is_negated));
        let glob = anchored.map_or_else(
            || format!("**/{glob}{below}"),
            |glob| format!("{glob}{below}"),
        );
        let compile = |reading| Regex::new(&format!("(?s)^{}$", translate(&glob, reading)));
        // Whichever the author meant, nothing that they wanted left out is uploaded.
        let patterns = match (compile(Reading::Terraforms), compile(Reading::Plain)?) {
            (Err(_), plain) => vec![plain],
            (Ok(theirs), plain) if is_negated || theirs.as_str() == plain.as_str() => vec![theirs],
            (Ok(theirs), plain) => vec![theirs, plain],
        };
        Ok(Self {
            line,
            patterns,
            is_negated,
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Reading {
    Plain,
    /// `+`, `|`, `(` and the like mean what they do in a regular expression.
    Terraforms,
}

fn translate(glob: &str, reading: Reading) -> String {
    let literal = |character: char| regex::escape(character.encode_utf8(&mut [0; 4]));
    let is_raw = reading == Reading::Terraforms;
    let (mut regex, mut rest, mut is_in_class) = (String::new(), glob.chars().peekable(), false);
    while let Some(character) = rest.next() {
        match character {
            '\\' if is_raw && rest.peek().is_some_and(char::is_ascii_alphabetic) => {
                regex.push('\\')
            }
            '\\' => regex += &literal(rest.next().unwrap_or('\\')),
            '[' if !is_in_class => {
                is_in_class = true;
                regex.push('[');
                regex.extend(rest.next_if_eq(&'^'));
            }
            // Such as `[:digit:]`.
            '[' if rest.peek() == Some(&':') => {
                regex.push('[');
                regex.extend(rest.by_ref().take_while(|it| *it != ']'));
                regex.push(']');
            }
            ']' if is_in_class => {
                is_in_class = false;
                regex.push(']');
            }
            '-' if is_in_class => regex.push('-'),
            _ if is_in_class => regex += &literal(character),
            '*' if rest.next_if_eq(&'*').is_some() => {
                rest.next_if_eq(&'/');
                regex += if rest.peek().is_some() {
                    "(.*/)?"
                } else {
                    ".*"
                };
            }
            '*' => regex += "[^/]*",
            '?' => regex += "[^/]",
            '+' | '|' | '(' | ')' | '{' | '}' | '^' if is_raw => regex.push(character),
            _ => regex += &literal(character),
        }
    }
    regex
}
