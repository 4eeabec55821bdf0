//! Reads the file, lays the `RUNBELL_` variables over it, and explains what does not fit.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use toml::{Table, Value};

use super::{Error, file::File};

const PREFIX: &str = "RUNBELL_";
/// In TOML, a line that is added at the end of a file lands in its last table.
const TOP_LEVEL: [&str; 7] = [
    "listen",
    "hooks_listen",
    "public_url",
    "database",
    "retention",
    "admin_token_file",
    "read_only",
];
pub const WEBHOOK_SECRET: &str = "RUNBELL_WEBHOOK_SECRET";

/// The process's variables, passed in so that a test or the demo can supply its own.
#[derive(Default)]
pub struct Environment(BTreeMap<String, String>);

impl Environment {
    pub fn of_process() -> Self {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        std::env::vars_os().filter_map(text).collect()
    }

    /// An empty variable counts as unset, as templated deployments leave many so.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Where the service and the commands agree to keep the generated admin token.
    pub fn admin_token_file(&self) -> PathBuf {
        if let Some(path) = self.get("RUNBELL_ADMIN_TOKEN_FILE") {
            return path.into();
        }
        self.state_folder()
            .map_or_else(|| "runbell-admin-token".into(), |it| it.join("admin-token"))
    }

    pub fn state_folder(&self) -> Option<PathBuf> {
        let state = self
            .get("XDG_STATE_HOME")
            .or(self.get("LOCALAPPDATA"))
            .map(PathBuf::from);
        let state = state.or_else(|| Some(Path::new(self.get("HOME")?).join(".local/state")));
        Some(state?.join("runbell"))
    }
}

impl<N: Into<String>, V: Into<String>> FromIterator<(N, V)> for Environment {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(variables: I) -> Self {
        let variables = variables
            .into_iter()
            .map(|(name, value)| (name.into(), value.into()));
        Self(variables.filter(|(_, value)| !value.is_empty()).collect())
    }
}

pub fn read(path: Option<&Path>, environment: &Environment) -> Result<File, Error> {
    let mut table = path.map(read_table).transpose()?.unwrap_or_default();
    let mut from_variables = Vec::new();
    for (name, value) in environment.iter().filter(|(name, _)| is_setting(name)) {
        let key = name
            .trim_start_matches(PREFIX)
            .to_lowercase()
            .replace("__", ".");
        let fix = "write the list or table in TOML, with its quotes: '[\"new\", \"old\"]'";
        set(
            &mut table,
            &key,
            parse_value(value).ok_or_else(|| Error::new(name, fix))?,
        );
        from_variables.push((key, name));
    }

    serde_path_to_error::deserialize(table).map_err(|error| {
        let key = error.path().to_string();
        let overlaps = |set: &str| key.starts_with(set) || set.starts_with(&key);
        let is_misplaced = error.inner().message().starts_with("unknown field")
            && key
                .rsplit_once('.')
                .is_some_and(|(_, name)| TOP_LEVEL.contains(&name))
            && !from_variables.iter().any(|(set, _)| overlaps(set));
        if is_misplaced {
            return Error::new(
                key,
                "there is no such setting here; move the line above the first [table]",
            );
        }
        let place = match from_variables.iter().find(|(set, _)| overlaps(set)) {
            Some((_, name)) => format!("{key} (from {name})"),
            None => key,
        };
        Error::new(place, explain(error.inner().message()))
    })
}

pub fn read_table(path: &Path) -> Result<Table, Error> {
    let text = fs::read(path).and_then(decode);
    let text =
        text.map_err(|cause| Error::new(path.display(), format!("cannot read it: {cause}")))?;
    text.parse().map_err(|error: toml::de::Error| {
        // The parser's own report quotes the line, which may hold a secret.
        let offset = error.span().map_or(0, |span| span.start);
        let line = text
            .bytes()
            .take(offset)
            .filter(|byte| *byte == b'\n')
            .count()
            + 1;
        let problem = match error.span().and_then(|span| text.get(span)) {
            Some(key) if error.message() == "duplicate key" => format!("duplicate key `{key}`"),
            // Web pages and chats put these in, and no editor shows them.
            _ if text
                .lines()
                .nth(line - 1)
                .is_some_and(|it| it.contains('\u{a0}')) =>
            {
                format!("{}; the line has a no-break space", error.message())
            }
            _ => error.message().to_owned(),
        };
        Error::new(format!("{}, line {line}", path.display()), problem)
    })
}

/// Text as editors save it: UTF-8, perhaps with a byte order mark.
pub fn decode(bytes: Vec<u8>) -> io::Result<String> {
    match String::from_utf8(bytes) {
        Ok(text) if !text.contains('\0') => Ok(text.trim_start_matches('\u{feff}').to_owned()),
        _ => Err(io::Error::other("it is not UTF-8 text; save it as UTF-8")),
    }
}

fn is_setting(variable: &str) -> bool {
    let Some(name) = variable.strip_prefix(PREFIX) else {
        return false;
    };
    // Kubernetes sets these in every pod for a Service whose name starts with runbell.
    let is_service_link = ["_SERVICE_HOST", "_PORT"]
        .iter()
        .any(|end| variable.ends_with(end))
        || variable.contains("_PORT_");
    !is_service_link
        && variable != WEBHOOK_SECRET
        && !matches!(name, "URL" | "TOKEN" | "AUDIENCE" | "CONFIG")
}

/// Only lists and tables are parsed: a secret such as `007` or `true` must stay as written.
fn parse_value(text: &str) -> Option<Value> {
    let is_structured = (text.starts_with('[') && text.ends_with(']'))
        || (text.starts_with('{') && text.ends_with('}'));
    if is_structured {
        text.parse().ok()
    } else {
        Some(text.into())
    }
}

fn set(table: &mut Table, key: &str, value: Value) {
    let Some((first, rest)) = key.split_once('.') else {
        table.insert(key.to_owned(), value);
        return;
    };
    let mut inner = match table.remove(first) {
        Some(Value::Table(inner)) => inner,
        _ => Table::new(),
    };
    set(&mut inner, rest, value);
    table.insert(first.to_owned(), inner.into());
}

/// Rewords serde's messages: it adds the fix, and drops the value, which may be a secret.
pub(super) fn explain(message: &str) -> String {
    let quoted: Vec<_> = message.split('`').skip(1).step_by(2).collect();
    match (message.split([':', '`']).next(), quoted.split_first()) {
        (Some(kind @ ("unknown field " | "unknown variant ")), Some((written, known))) => {
            let problem = match kind {
                "unknown field " => "there is no such setting".to_owned(),
                _ => format!("`{written}` is not a choice here"),
            };
            let likeness =
                |name: &&&str| (strsim::jaro(name, &written.to_lowercase()) * 100.0) as u8;
            match known
                .iter()
                .max_by_key(likeness)
                .filter(|name| likeness(name) >= 80)
            {
                Some(name) if written.starts_with(&format!("{name}_")) => {
                    format!("{problem}; after `{name}` write a dot, or in a variable `__`")
                }
                Some(name) => format!("{problem}; did you mean `{name}`?"),
                None => format!("{problem}; use one of {}", known.join(", ")),
            }
        }
        (Some("missing field "), Some((name, _))) => format!("add `{name}`"),
        (Some("invalid type"), _) => {
            let expected = message
                .rsplit_once("expected ")
                .map_or("", |(_, expected)| expected);
            let expected = match expected {
                "a map" => "a table",
                "a sequence" => "a list (a list of tables is written [[name]])",
                _ if expected.starts_with("struct ") => "a table",
                _ => expected,
            };
            format!("wrong kind of value; write {expected}")
        }
        _ => message.to_owned(),
    }
}
