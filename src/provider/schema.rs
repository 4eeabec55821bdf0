//! Schemas, and reading a block by its schema.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::{
    diagnostic::{Diagnostic, Result},
    object::Object,
    value::Value,
    wire,
};
use crate::api::Type;

/// Of the stored state. Attributes can be added and removed without a new one.
pub const VERSION: i64 = 0;
/// The parser counts two for each level.
const MAX_DEPTH: usize = 256;

pub struct Schema {
    pub description: &'static str,
    pub attributes: Vec<Attribute>,
}

pub struct Attribute {
    name: &'static str,
    of_type: Type,
    role: Role,
    description: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Required,
    Optional,
    Computed,
    /// Computed, and hidden in Terraform's output.
    Secret,
}

impl Role {
    pub fn of(self, name: &'static str, of_type: Type, description: &'static str) -> Attribute {
        Attribute {
            name,
            of_type,
            role: self,
            description,
        }
    }
}

/// It has no token, so that none can enter a plan.
pub fn provider() -> Schema {
    Schema {
        description: "Runs HCP Terraform and Terraform Enterprise workspaces through a runbell service.",
        attributes: vec![Role::Optional.of(
            "url",
            Type::STRING,
            "The service's address; by default RUNBELL_URL.",
        )],
    }
}

impl Schema {
    /// `None` for a resource that does not exist.
    pub fn decode(&self, value: &wire::DynamicValue) -> Result<Option<Object>> {
        let types = self.attributes.iter();
        let of_type = Type::object(types.map(|it| (it.name.to_owned(), it.of_type.clone())));
        let packed = rmpv::decode::read_value_with_max_depth(&mut &value.msgpack[..], MAX_DEPTH);
        match packed.ok().and_then(|it| Value::unpack(&of_type, it)) {
            Some(Value::Null) => Ok(None),
            Some(Value::Entries(entries)) => Ok(Some(Object(entries))),
            _ => Err(unreadable()),
        }
    }

    pub fn decode_some(&self, value: &wire::DynamicValue) -> Result<Object> {
        Ok(self.decode(value)?.unwrap_or_else(|| self.blank()))
    }

    pub fn read_state(&self, json: &[u8]) -> Result<Object> {
        let stored: BTreeMap<String, &RawValue> =
            serde_json::from_slice(json).map_err(|_| unreadable())?;
        let mut state = self.blank();
        for Attribute { name, of_type, .. } in &self.attributes {
            if let Some(json) = stored.get(*name) {
                let value = Value::from_json(of_type, json);
                state.set(name, value.ok_or_else(|| unreadable().on(name))?);
            }
        }
        Ok(state)
    }

    pub fn blank(&self) -> Object {
        let names = self.attributes.iter().map(|it| it.name.to_owned());
        Object(names.map(|name| (name, Value::Null)).collect())
    }

    pub fn computed(&self) -> impl Iterator<Item = &'static str> {
        let computed = self.attributes.iter().filter(|it| it.is_computed());
        computed.map(|it| it.name)
    }
}

impl Attribute {
    fn is_computed(&self) -> bool {
        matches!(self.role, Role::Computed | Role::Secret)
    }
}

pub fn encode(object: Option<Object>) -> wire::DynamicValue {
    let (value, mut msgpack) = (
        object.map_or(Value::Null, |it| Value::Entries(it.0)),
        vec![],
    );
    // Writing to memory cannot fail.
    let _ = rmpv::encode::write_value(&mut msgpack, &value.pack());
    wire::DynamicValue { msgpack }
}

fn unreadable() -> Diagnostic {
    Diagnostic::error(
        "A value cannot be read",
        "It does not fit the provider's schema, or nests deeper than 60 levels.",
    )
}

impl From<Schema> for wire::Schema {
    fn from(schema: Schema) -> Self {
        let attribute = |it: &Attribute| wire::Attribute {
            name: it.name.to_owned(),
            of_type: serde_json::to_vec(&it.of_type).unwrap_or_default(),
            description: it.description.to_owned(),
            required: it.role == Role::Required,
            optional: it.role == Role::Optional,
            computed: it.is_computed(),
            sensitive: it.role == Role::Secret,
        };
        let block = wire::Block {
            attributes: schema.attributes.iter().map(attribute).collect(),
            description: schema.description.to_owned(),
        };
        Self {
            version: VERSION,
            block,
        }
    }
}
