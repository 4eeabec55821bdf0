//! The resources that a plan changes: addresses and actions, never values.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};

use super::{glob, names::checked_string, plan::Plan, text::cut};

/// Deletions and replacements go beyond this.
const MAX_RESOURCES: usize = 5000;
/// Of all the addresses that a plan destroys.
const MAX_DESTROYED_BYTES: usize = 8 << 20;
const MAX_DESTROYED: usize = 100_000;
const MAX_ADDRESS_LENGTH: usize = 500;
const MAX_OUTPUTS: usize = 500;

/// In the order in which they are listed.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Change {
    Delete,
    Replace,
    /// Removed from the state, and left as it is.
    Forget,
    Update,
    Create,
    Import,
    Move,
}

impl Change {
    /// As in a diff.
    pub fn mark(self) -> char {
        match self {
            Self::Delete | Self::Replace => '-',
            Self::Create => '+',
            Self::Forget | Self::Update | Self::Import | Self::Move => '~',
        }
    }

    pub fn destroys(self) -> bool {
        matches!(self, Self::Delete | Self::Replace)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Resource {
    pub address: String,
    pub action: Change,
    /// If the plan also moves it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous_address: Option<String>,
}

impl Resource {
    /// Under both its addresses, or a `moved` block would get it past a guard.
    pub fn names(&self) -> BTreeSet<String> {
        let addresses = self.previous_address.iter().chain([&self.address]);
        addresses.flat_map(|it| names_of(it)).collect()
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.action, self.address)?;
        (self.previous_address.iter()).try_for_each(|it| write!(f, " (was {it})"))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Changes {
    pub resources: Vec<Resource>,
    pub is_complete: bool,
    /// The names of the outputs that change.
    pub outputs: BTreeSet<String>,
}

/// Takes the entries of a plan of any size, in any order, in bounded memory.
#[derive(Default)]
pub struct Collector {
    destroyed: Vec<Resource>,
    destroyed_bytes: usize,
    others: Vec<Resource>,
    outputs: BTreeSet<String>,
    counts: Counts,
    is_cut: bool,
    is_in_doubt: bool,
}

/// As Terraform counts them.
#[derive(Default)]
struct Counts {
    additions: u64,
    changes: u64,
    destructions: u64,
    imports: u64,
}

impl Collector {
    /// A resource can be imported and changed at once.
    pub fn add(&mut self, mut resource: Resource, is_imported: bool) {
        let (counts, action) = (&mut self.counts, resource.action);
        counts.additions += u64::from(matches!(action, Change::Create | Change::Replace));
        counts.changes += u64::from(action == Change::Update);
        counts.destructions += u64::from(action.destroys());
        counts.imports += u64::from(is_imported || action == Change::Import);

        let mut bytes = 0;
        for address in resource
            .previous_address
            .iter_mut()
            .chain([&mut resource.address])
        {
            let shown = printable(address, MAX_ADDRESS_LENGTH);
            // A guard could miss an address that is not the real one.
            self.is_cut |= shown != *address;
            bytes += shown.len();
            *address = shown;
        }
        let (list, has_room) = if action.destroys() {
            self.destroyed_bytes += bytes;
            let has_room =
                self.destroyed_bytes <= MAX_DESTROYED_BYTES && self.destroyed.len() < MAX_DESTROYED;
            (&mut self.destroyed, has_room)
        } else {
            let has_room = self.others.len() < MAX_RESOURCES;
            (&mut self.others, has_room)
        };
        self.is_cut |= !has_room;
        list.extend(has_room.then_some(resource));
    }

    pub fn add_output(&mut self, name: &str) {
        if self.outputs.len() < MAX_OUTPUTS {
            self.outputs.insert(printable(name, 100));
        }
    }

    /// For an entry that cannot be read, or a source that breaks off.
    pub fn doubt(&mut self) {
        self.is_in_doubt = true;
    }

    /// Whether it has been given everything that the plan counts. If so, no other source can do better.
    pub fn agrees_with(&self, plan: &Plan) -> bool {
        let (ours, is) = (&self.counts, |theirs: Option<u32>, ours| {
            theirs.map(u64::from) == Some(ours)
        });
        !self.is_in_doubt
            && is(plan.additions, ours.additions)
            && is(plan.changes, ours.changes)
            && is(plan.destructions, ours.destructions)
            // Older servers do not count them.
            && (plan.imports.is_none() || is(plan.imports, ours.imports))
    }

    /// For choosing between two lists of which neither is whole.
    pub fn worth(&self) -> (usize, usize) {
        (self.destroyed.len(), self.others.len())
    }

    pub fn finish(mut self, plan: &Plan) -> Changes {
        let room = MAX_RESOURCES.saturating_sub(self.destroyed.len());
        let is_complete = self.agrees_with(plan) && !self.is_cut && self.others.len() <= room;
        let kept = self.destroyed.len() + room;
        self.destroyed.append(&mut self.others);
        (self.destroyed).sort_by(|a, b| (a.action, &a.address).cmp(&(b.action, &b.address)));
        self.destroyed.truncate(kept);
        Changes {
            resources: self.destroyed,
            is_complete,
            outputs: self.outputs,
        }
    }
}

fn printable(text: &str, longest: usize) -> String {
    // The marks that reorder text could make one address look like another.
    let is_unfit =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    cut(text, longest).replace(is_unfit, "\u{FFFD}")
}

checked_string!(
    /// A pattern over the [names](Resource::names) of a resource.
    AddressPattern, "a resource's address or type, or a pattern such as aws_db_instance.*",
    |text: &str| (1..=MAX_ADDRESS_LENGTH).contains(&text.len())
        && text == text.trim()
        && !text.contains(char::is_control)
        && without_keys(text).split('.').all(is_step)
);

/// Anything else could never match, and a guard would pass everything.
fn is_step(text: &str) -> bool {
    let is_foreign =
        |c: char| c.is_whitespace() || (c.is_ascii_punctuation() && !"_-*".contains(c));
    !text.is_empty() && !text.contains(is_foreign)
}

impl AddressPattern {
    pub fn first_to_match<'a>(
        patterns: impl IntoIterator<Item = &'a Self>,
        resource: &Resource,
    ) -> Option<&'a Self> {
        let names = resource.names();
        patterns.into_iter().find(|pattern| {
            let pattern = pattern.0.to_lowercase();
            names.iter().any(|name| glob::matches(&pattern, name))
        })
    }
}

/// What a resource goes by, in lower case: its address and its address within its module, each with and
/// without keys; its type; and every module that it is in.
fn names_of(address: &str) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for address in [address.to_lowercase(), without_keys(address).to_lowercase()] {
        let (mut start, mut dots) = (0, outside_keys(&address).filter(|it| it.1 == '.'));
        while address
            .get(start..)
            .is_some_and(|it| it.starts_with("module."))
            && let Some((end, _)) = dots.nth(1)
        {
            let module = address.get(..end).unwrap_or_default();
            names.extend([module, without_last_key(module)].map(str::to_owned));
            start = end + 1;
        }
        let own = address.get(start..).unwrap_or_default();
        names.extend([own, own.split('.').next().unwrap_or_default(), &address].map(str::to_owned));
        names.insert(without_last_key(&address).to_owned());
    }
    names
}

/// Such as `aws_instance`.
pub fn type_of(address: &str) -> String {
    without_keys(address)
        .rsplit('.')
        .nth(1)
        .unwrap_or_default()
        .to_owned()
}

/// As in `module.app["eu"].aws_instance.web`.
fn without_last_key(address: &str) -> &str {
    let end = outside_keys(address)
        .last()
        .map_or(0, |(at, c)| at + c.len_utf8());
    address.get(..end).unwrap_or_default()
}

fn without_keys(address: &str) -> String {
    outside_keys(address).map(|(_, c)| c).collect()
}

/// The characters that are not part of a key such as `[0]` or `["a.b]"]`, with their offsets.
fn outside_keys(address: &str) -> impl Iterator<Item = (usize, char)> {
    let (mut in_key, mut in_quotes, mut is_escaped) = (false, false, false);
    address.char_indices().filter(move |(_, c)| {
        let was_in_key = in_key;
        match c {
            _ if is_escaped => is_escaped = false,
            '\\' if in_quotes => is_escaped = true,
            '"' if in_key => in_quotes = !in_quotes,
            '[' | ']' if !in_quotes => in_key = *c == '[',
            _ => {}
        }
        !in_key && !was_in_key
    })
}

#[cfg(test)]
mod tests {
    use super::{Change::*, *};

    fn plan(additions: u32, changes: u32, destructions: u32) -> Plan {
        let [additions, changes, destructions] = [additions, changes, destructions].map(Some);
        Plan {
            additions,
            changes,
            destructions,
            ..Plan::default()
        }
    }

    fn resource(address: &str, action: Change) -> Resource {
        Resource {
            address: address.to_owned(),
            action,
            previous_address: None,
        }
    }

    #[test]
    fn a_pattern_finds_a_resource_in_any_module_and_with_any_key() {
        let address = r#"module.app["eu.w]\"est"].module.db[2].aws_db_instance.main[0]"#;
        let moved = Resource {
            previous_address: Some("module.old.a.b".into()),
            ..resource(address, Delete)
        };
        for (pattern, expected) in [
            (address, true),
            ("aws_db_instance.*", true),
            ("aws_db_instance", true),
            ("aws_db_*", true),
            ("AWS_DB_INSTANCE.main", true),
            ("aws_db_instance.main[0]", true),
            ("module.app", true),
            (r#"module.app["eu.w]\"est"]"#, true),
            (
                r#"module.app["eu.w]\"est"].module.db[2].aws_db_instance.main"#,
                true,
            ),
            ("module.app.module.db.aws_db_instance.main", true),
            ("module.app.*", true),
            (r#"module.app["eu.w]\"est"].module.db"#, true),
            ("module.old", true),
            ("aws_db_instance.main[1]", false),
            ("aws_db_instance.mai", false),
            ("aws_db", false),
            ("module.ap", false),
        ] {
            let found =
                AddressPattern::first_to_match([&pattern.parse().unwrap()], &moved).is_some();
            assert_eq!(found, expected, "{pattern}");
        }
        for never_matches in ["a.b,c.d", "a.b c.d", "'a.b'", "", "a.", r"a\..*", "^a.b$"] {
            assert!(never_matches.parse::<AddressPattern>().is_err());
        }
    }

    #[test]
    fn what_is_destroyed_comes_first_and_is_never_cut() {
        let mut collector = Collector::default();
        for number in 0..20_000 {
            let action = if number < 14_000 { Create } else { Replace };
            collector.add(resource(&format!("a.b[{number}]"), action), false);
        }
        assert!(collector.agrees_with(&plan(20_000, 0, 6000)));
        let changes = collector.finish(&plan(20_000, 0, 6000));
        assert!(!changes.is_complete && changes.resources.len() == 6000);
        assert!(changes.resources.iter().all(|it| it.action == Replace));
    }

    #[test]
    fn a_list_is_complete_only_if_it_is_whole_and_agrees_with_the_counts() {
        for (address, plan, expected) in [
            ("a.b", plan(1, 1, 1), true),
            ("a.b", plan(1, 1, 2), false),
            (
                "a.b",
                Plan {
                    imports: Some(0),
                    ..plan(1, 1, 1)
                },
                false,
            ),
            ("a.b", Plan::default(), false),
            (&"a".repeat(501), plan(1, 1, 1), false),
        ] {
            let mut collector = Collector::default();
            collector.add(resource("c.d", Update), true);
            collector.add(resource(address, Replace), false);
            let changes = collector.finish(&plan);
            assert_eq!(
                (changes.is_complete, changes.resources[0].action),
                (expected, Replace)
            );
        }
    }
}
