//! Ids and names. They are checked once, here, and are then safe in URL paths, SQL and logs.

use std::{fmt, str::FromStr};

const MAX_LENGTH: usize = 255;

#[derive(Debug, thiserror::Error)]
#[error("{text:?} is not {expected}")]
pub struct InvalidName {
    text: String,
    expected: &'static str,
}

impl InvalidName {
    pub(super) fn new(text: &str, expected: &'static str) -> Self {
        let text = text.chars().take(80).collect();
        Self { text, expected }
    }
}

/// Declares a string type whose every value has passed `$check`.
macro_rules! checked_string {
    ($(#[$doc:meta])* $name:ident, $expected:literal, $check:expr) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                self.as_str()
            }
        }

        impl TryFrom<String> for $name {
            type Error = $crate::domain::names::InvalidName;

            fn try_from(text: String) -> Result<Self, Self::Error> {
                if $check(text.as_str()) {
                    Ok(Self(text))
                } else {
                    Err(Self::Error::new(&text, $expected))
                }
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::domain::names::InvalidName;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                text.to_owned().try_into()
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}
pub(super) use checked_string;

/// Makes a type that has `Display` and `FromStr` travel as that text in JSON.
macro_rules! travels_as_text {
    ($name:ident) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                let text = String::deserialize(from)?;
                text.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use travels_as_text;

checked_string!(
    /// TFE's id of a run.
    RunId, "a run id such as run-CZcmD7eagjhyX0vN", is_id
);
checked_string!(
    /// TFE's id of a workspace. Unlike the name, it never changes.
    WorkspaceId, "a workspace id such as ws-mD5bmJ8ry3uTzuHi", is_id
);
checked_string!(
    /// TFE's id of a configuration version.
    ConfigurationId, "a configuration version's id such as cv-ntv3HbhJqvFzamy7", is_id
);
checked_string!(
    /// runbell's id of an operation.
    OperationId, "an operation id such as op-7hJk2LmN9pQrS4tV",
    |text: &str| is_id(text) && text.starts_with("op-")
);
checked_string!(
    /// runbell's id of a rollout.
    RolloutId, "a rollout id such as ro-7hJk2LmN9pQrS4tV",
    |text: &str| is_id(text) && text.starts_with("ro-")
);
checked_string!(
    /// runbell's id of a request to act on a run.
    RequestId, "a request id", is_id
);
checked_string!(
    /// runbell's id of a freeze that was set through the API.
    FreezeId, "a freeze's id such as fz-7hJk2LmN9pQrS4tV",
    |text: &str| is_id(text) && text.starts_with("fz-")
);
checked_string!(
    /// A rule's name in the settings.
    RuleName, "a rule's name: ASCII letters, digits, - and _", is_id
);
checked_string!(
    /// A sink's name in the settings.
    SinkName, "a sink's name: ASCII letters, digits, - and _", is_id
);
checked_string!(
    /// Slack's id of a channel, a user or a user group.
    SlackId, "a Slack id such as C0123ABCD, U0123ABCD or S0123ABCD (not a name)",
    |text: &str| text.len() > 1 && is_id(text) && text.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
);
checked_string!(
    /// A commit's hash, or the start of it.
    CommitSha, "a commit's hash: at least 7 hexadecimal digits",
    |text: &str| (7..=64).contains(&text.len()) && text.chars().all(|c| c.is_ascii_hexdigit())
);
checked_string!(
    /// An organization's name.
    Organization, "an organization name", is_name
);

pub fn is_id(text: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    is_word(text) && text.chars().all(allowed)
}

pub fn is_loopback(url: &url::Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost"
        || host
            .parse::<std::net::IpAddr>()
            .is_ok_and(|ip| ip.is_loopback())
}

/// Whether nobody on the way can read or change what is sent there.
pub fn keeps_secrets(url: &url::Url) -> bool {
    url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url))
}

pub fn is_word(text: &str) -> bool {
    !text.is_empty() && text.len() <= MAX_LENGTH && !text.contains(char::is_control)
}

/// Wider than what TFE allows today, so that a run is not lost if TFE relaxes its rule.
fn is_name(text: &str) -> bool {
    is_word(text) && text != "." && text != ".."
}

impl RunId {
    /// Finds the id in itself or in the run's URL.
    pub fn from_pasted(text: &str) -> Option<Self> {
        let text = text.trim().split(['?', '#']).next()?;
        // From the right, as a workspace may itself be called "runs".
        let in_url = text
            .rsplit_once("/runs/")
            .and_then(|(_, rest)| rest.split('/').next());
        Some(in_url.unwrap_or(text))
            .filter(|id| id.starts_with("run-"))?
            .parse()
            .ok()
    }
}

impl CommitSha {
    /// As long as SHA-1's. A forge takes a shorter hash too, but only whole ones can be compared.
    pub fn is_whole(&self) -> bool {
        self.0.len() >= 40
    }
}

impl Organization {
    /// The form in which names are compared: TFE ignores their case.
    pub fn key(&self) -> String {
        self.0.to_lowercase()
    }
}

/// A workspace as people name it: `org/name`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Workspace {
    organization: Organization,
    name: String,
}

travels_as_text!(Workspace);

impl Workspace {
    const EXPECTED: &str = "a workspace in the form organization/name";

    pub fn new(organization: &str, name: &str) -> Result<Self, InvalidName> {
        if organization.contains('/') || !is_name(organization) || !is_name(name) {
            let text = format!("{organization}/{name}");
            return Err(InvalidName::new(&text, Self::EXPECTED));
        }
        Ok(Self {
            organization: organization.parse()?,
            name: name.to_owned(),
        })
    }

    pub fn organization(&self) -> &Organization {
        &self.organization
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The form in which names are compared: TFE ignores their case.
    pub fn key(&self) -> String {
        self.to_string().to_lowercase()
    }

    /// Takes the `current` name, unless that differs in case alone.
    pub fn follow_rename(&mut self, current: Option<Self>) {
        if let Some(current) = current.filter(|it| it != self && it.key() != self.key()) {
            *self = current;
        }
    }
}

impl FromStr for Workspace {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        let (organization, name) = text
            .split_once('/')
            .ok_or_else(|| InvalidName::new(text, Self::EXPECTED))?;
        Self::new(organization, name)
    }
}

impl fmt::Display for Workspace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.organization, self.name)
    }
}

/// A workspace by name or by id.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum WorkspaceRef {
    Name(Workspace),
    Id(WorkspaceId),
}

travels_as_text!(WorkspaceRef);

impl FromStr for WorkspaceRef {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        let parsed = if text.starts_with("ws-") && !text.contains('/') {
            text.parse().map(Self::Id)
        } else {
            text.parse().map(Self::Name)
        };
        parsed
            .map_err(|_| InvalidName::new(text, "a workspace: organization/name, or its id (ws-…)"))
    }
}

impl fmt::Display for WorkspaceRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Id(id) => id.fmt(f),
        }
    }
}

/// A workspace with everything that identifies it.
#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct WorkspaceIdentity {
    pub workspace: Workspace,
    pub id: WorkspaceId,
    pub project_id: Option<String>,
    pub project_name: Option<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_cannot_leave_their_url_segment() {
        for text in ["", "..", "run-1/../x", "run-1?x", "run 1", "run-\0"] {
            assert!(text.parse::<RunId>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn a_workspace_needs_both_parts() {
        for text in ["acme", "acme/", "/web", "acme/..", "acme/a\nb"] {
            assert!(text.parse::<Workspace>().is_err(), "{text:?}");
        }
        assert_eq!("Acme/Web".parse::<Workspace>().unwrap().key(), "acme/web");
    }
}
