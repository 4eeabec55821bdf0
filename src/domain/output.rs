//! A workspace's outputs, and Terraform's types.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub struct Output {
    pub name: String,
    pub is_sensitive: bool,
    /// Older servers do not say.
    pub of_type: Option<Type>,
    /// As TFE wrote it, so that no number loses digits. `None` if it is null, or was not read.
    pub value: Option<Box<RawValue>>,
}

/// In JSON it is written as Terraform does: `"string"`, or `["list", "string"]`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Type {
    Simple(Simple),
    Collection(Collection, Box<Type>),
    Object(Object, BTreeMap<String, Type>),
    Tuple(Tuple, Vec<Type>),
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Simple {
    String,
    Number,
    Bool,
    /// Any: each value says its own type.
    Dynamic,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Collection {
    List,
    Set,
    Map,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Object {
    Object,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tuple {
    Tuple,
}

impl Type {
    pub const STRING: Self = Self::Simple(Simple::String);
    pub const NUMBER: Self = Self::Simple(Simple::Number);
    pub const BOOL: Self = Self::Simple(Simple::Bool);
    pub const DYNAMIC: Self = Self::Simple(Simple::Dynamic);

    pub fn list(of: Self) -> Self {
        Self::Collection(Collection::List, Box::new(of))
    }

    pub fn map(of: Self) -> Self {
        Self::Collection(Collection::Map, Box::new(of))
    }

    pub fn object(attributes: impl IntoIterator<Item = (String, Self)>) -> Self {
        Self::Object(Object::Object, attributes.into_iter().collect())
    }

    /// The type that Terraform's `jsondecode` would give it.
    pub fn implied_by(value: &serde_json::Value) -> Self {
        use serde_json::Value;
        match value {
            Value::Null => Self::DYNAMIC,
            Value::Bool(_) => Self::BOOL,
            Value::Number(_) => Self::NUMBER,
            Value::String(_) => Self::STRING,
            Value::Array(items) => {
                Self::Tuple(Tuple::Tuple, items.iter().map(Self::implied_by).collect())
            }
            Value::Object(entries) => Self::object(
                (entries.iter()).map(|(name, it)| (name.clone(), Self::implied_by(it))),
            ),
        }
    }

    /// Of the element at this position of a list, a set or a tuple.
    pub fn at(&self, index: usize) -> Option<&Self> {
        match self {
            Self::Collection(Collection::List | Collection::Set, of) => Some(of),
            Self::Tuple(_, types) => types.get(index),
            _ => None,
        }
    }

    /// Of the element under this key of a map or an object.
    pub fn under(&self, key: &str) -> Option<&Self> {
        match self {
            Self::Collection(Collection::Map, of) => Some(of),
            Self::Object(_, types) => types.get(key),
            _ => None,
        }
    }

    /// Whether it is written as an array, and may have so many elements.
    pub fn takes_items(&self, count: usize) -> bool {
        match self {
            Self::Tuple(_, types) => types.len() == count,
            _ => self.at(0).is_some(),
        }
    }

    /// Whether it is written as an object, and may have so many entries.
    pub fn takes_entries(&self, count: usize) -> bool {
        match self {
            Self::Object(_, types) => types.len() == count,
            _ => matches!(self, Self::Collection(Collection::Map, _)),
        }
    }
}
