//! Patterns over workspaces and event types: `*` stands for any text, and case is ignored.

use super::{
    event::{AUDIT_PREFIX, EventType},
    names::{Organization, Workspace, checked_string, is_word},
};

checked_string!(
    /// A pattern over event types, such as `runbell.run.*`.
    TypePattern, "an event type or a pattern such as runbell.run.*",
    |text: &str| is_word(text) && (text.starts_with("runbell.") || text.contains('*'))
);
checked_string!(
    /// A pattern over `org/name`, such as `acme/prod-*`.
    WorkspacePattern, "organization/name or a pattern such as acme/prod-*",
    |text: &str| is_word(text) && text.contains(['/', '*'])
);

checked_string!(
    /// A pattern over an organization's or a project's name, such as `platform-*`.
    NamePattern, "a name or a pattern such as platform-*", is_word
);

impl TypePattern {
    pub fn matches(&self, kind: &str) -> bool {
        self.names_audit() == kind.starts_with(AUDIT_PREFIX)
            && matches(&self.0.to_lowercase(), kind)
    }

    pub fn names_audit(&self) -> bool {
        self.0.to_lowercase().starts_with(AUDIT_PREFIX)
    }

    /// No pattern at all stands for every type but the audit log's.
    pub fn any_matches(patterns: &[Self], kind: &str) -> bool {
        match patterns {
            [] => !kind.starts_with(AUDIT_PREFIX),
            some => some.iter().any(|it| it.matches(kind)),
        }
    }

    /// Whether it asks for reports by name, and not as one of many types.
    pub fn names_reports(&self) -> bool {
        self.0.to_lowercase().contains("report")
    }

    /// False for a misspelling, and for a type of a later release.
    pub fn matches_a_type(&self) -> bool {
        EventType::all().any(|kind| self.matches(&kind.to_string()))
    }
}

impl WorkspacePattern {
    /// As in `prod-*`, whose author most likely meant workspaces.
    pub fn lacks_organization(&self) -> bool {
        !self.0.contains('/') && !self.0.starts_with('*')
    }

    pub fn may_match_in(&self, organization: &Organization) -> bool {
        let pattern = self.0.to_lowercase();
        let start = pattern.split('*').next().unwrap_or_default();
        let prefix = organization.key() + "/";
        start.starts_with(&prefix) || prefix.starts_with(start)
    }

    pub fn matches(&self, workspace: &Workspace) -> bool {
        self.key_matcher()(&workspace.key())
    }

    /// For trying it on many workspaces' keys.
    pub fn key_matcher(&self) -> impl Fn(&str) -> bool + use<> {
        let pattern = self.0.to_lowercase();
        move |key| matches(&pattern, key)
    }
}

/// Case counts here.
pub(super) fn matches(pattern: &str, text: &str) -> bool {
    let Some((prefix, pattern)) = pattern.split_once('*') else {
        return pattern == text;
    };
    let (middle, suffix) = pattern.rsplit_once('*').unwrap_or(("", pattern));
    text.strip_prefix(prefix)
        .and_then(|text| text.strip_suffix(suffix))
        .and_then(|text| {
            let mut pieces = middle.split('*');
            pieces.try_fold(text, |rest, piece| Some(rest.split_once(piece)?.1))
        })
        .is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_star_is_special() {
        for (pattern, workspace, expected) in [
            ("*", "acme/web", true),
            ("acme/*", "ACME/web", true),
            ("acme/*", "acme-labs/web", false),
            ("acme/web", "acme/web-2", false),
            ("*/prod-*-eu", "acme/prod-db-eu", true),
            ("acme/a*a", "acme/a", false),
            ("acme/*b*b*", "acme/ab", false),
            ("acme/w_b", "acme/web", false),
        ] {
            let pattern: WorkspacePattern = pattern.parse().unwrap();
            let found = pattern.matches(&workspace.parse().unwrap());
            assert_eq!(found, expected, "{pattern} on {workspace}");
        }
    }
}
