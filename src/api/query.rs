//! Values that travel in query strings.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::domain::selector::Selector;

/// Values separated by commas.
#[derive(Debug, Clone)]
pub struct Several<T>(pub Vec<T>);

impl<T> Default for Several<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: fmt::Display> Serialize for Several<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0.is_empty() {
            return serializer.serialize_none();
        }
        serializer.collect_str(self)
    }
}

impl<T: fmt::Display> fmt::Display for Several<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(T::to_string)).join(","))
    }
}

impl<'de, T: de::DeserializeOwned> Deserialize<'de> for Several<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        const MAX_VALUES: usize = 100;
        let text = String::deserialize(from)?;
        if text.split(',').count() > MAX_VALUES {
            return Err(de::Error::custom(format!(
                "give at most {MAX_VALUES} values"
            )));
        }
        let item = |text: &str| T::deserialize(de::value::StrDeserializer::new(text.trim()));
        text.split(',')
            .map(item)
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

/// The queries that choose workspaces do so by the same parameters.
macro_rules! selects {
    ($($query:ty $(: $condition:ident)?),*) => {$(
        impl $query {
            pub fn selector(&self) -> Selector {
                Selector {
                    organizations: Vec::from_iter(self.organization.iter().flat_map(|it| it.as_str().parse())),
                    workspaces: self.workspace.0.clone(),
                    projects: self.project.0.clone(),
                    tags: self.tag.0.clone(),
                    condition: None$(.or(self.$condition.clone()))?,
                }
            }
        }
    )*};
}

selects!(
    super::RunsQuery: condition,
    super::WorkspacesQuery: condition,
    super::StatsQuery: condition,
    super::OverviewQuery,
    super::OperationsQuery,
    super::EventsQuery,
    super::AuditQuery
);
