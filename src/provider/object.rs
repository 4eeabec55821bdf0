//! The attributes of one block, and how they become typed structs.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;

use super::{
    diagnostic::{Diagnostic, Result},
    value::Value,
};

#[derive(Debug, Clone, PartialEq)]
pub struct Object(pub BTreeMap<String, Value>);

impl Object {
    pub fn get(&self, name: &str) -> &Value {
        self.0.get(name).unwrap_or(&Value::Null)
    }

    /// Does nothing if the schema has no such attribute.
    pub fn set(&mut self, name: &str, value: impl Into<Value>) {
        if let Some(old) = self.0.get_mut(name) {
            *old = value.into();
        }
    }

    pub fn is_known(&self) -> bool {
        self.0.values().all(Value::is_known)
    }

    /// Attributes that are null, or not wholly known yet, are left to `T`'s defaults.
    pub fn read<T: DeserializeOwned>(&self) -> Result<T> {
        let known = self.0.iter().filter(|(_, value)| value.is_known());
        let known = Value::Entries(known.map(|(k, v)| (k.clone(), v.clone())).collect());
        let json = serde_json::to_string(&known.without_nulls())
            .map_err(|error| Diagnostic::error("Invalid argument", error))?;
        let parser = &mut serde_json::Deserializer::from_str(&json);
        serde_path_to_error::deserialize(parser).map_err(|error| {
            let (path, cause) = (error.path(), error.inner().to_string());
            // The position is in JSON that nobody has seen.
            let cause = cause.rsplit_once(" at line ").map_or(&*cause, |it| it.0);
            let attribute = path.iter().next().map(ToString::to_string);
            let attribute = attribute.unwrap_or_default();
            match path.iter().len() {
                1 => Diagnostic::invalid(&attribute, cause),
                _ => Diagnostic::invalid(&attribute, format_args!("{path}: {cause}")),
            }
        })
    }

    /// Each attribute as an object of its own, so that every fault is found and not only the first.
    pub fn each(&self) -> impl Iterator<Item = Self> {
        (self.0.clone().into_iter()).map(|entry| Self([entry].into()))
    }
}
