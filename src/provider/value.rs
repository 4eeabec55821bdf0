//! Terraform's values. They travel as MessagePack, and are stored as JSON.

use std::collections::BTreeMap;

use rmpv::Value as Packed;
use serde::{Deserialize, Serialize, Serializer, ser::Error as _};
use serde_json::value::RawValue;

use crate::api::Type;

#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    Null,
    /// Until the apply.
    Unknown,
    Bool(bool),
    /// In decimal digits, since Terraform's numbers are more precise than any of ours.
    Number(String),
    String(String),
    /// A list, a set or a tuple.
    Items(Vec<Value>),
    /// A map or an object.
    Entries(BTreeMap<String, Value>),
    /// Where the schema allows any type.
    Typed(Type, Box<Value>),
}

/// Each function that reads one gives `None` if it is not of the type.
impl Value {
    pub fn unpack(of_type: &Type, packed: Packed) -> Option<Self> {
        Some(match packed {
            Packed::Nil => Self::Null,
            Packed::Ext(..) => Self::Unknown,
            Packed::Array(pair) if *of_type == Type::DYNAMIC => {
                let [own, value] = pair.try_into().ok()?;
                let own = serde_json::from_slice(own.as_slice()?).ok()?;
                let value = Self::unpack(&own, value)?;
                Self::Typed(own, Box::new(value))
            }
            Packed::Boolean(it) => Self::Bool(it),
            Packed::Integer(it) => Self::Number(it.to_string()),
            Packed::F32(it) => Self::Number(it.to_string()),
            Packed::F64(it) => Self::Number(it.to_string()),
            Packed::String(it) if *of_type == Type::NUMBER => Self::Number(it.into_str()?),
            Packed::String(it) => Self::String(it.into_str()?),
            Packed::Array(items) => {
                let item = |(index, it)| Self::unpack(of_type.at(index)?, it);
                Self::Items(
                    items
                        .into_iter()
                        .enumerate()
                        .map(item)
                        .collect::<Option<_>>()?,
                )
            }
            Packed::Map(entries) => {
                let entry = |(key, it): (Packed, _)| {
                    let key = key.as_str()?;
                    Some((key.to_owned(), Self::unpack(of_type.under(key)?, it)?))
                };
                Self::Entries(entries.into_iter().map(entry).collect::<Option<_>>()?)
            }
            Packed::Binary(_) => return None,
        })
    }

    pub fn pack(self) -> Packed {
        match self {
            Self::Null => Packed::Nil,
            Self::Unknown => Packed::Ext(0, vec![0]),
            Self::Bool(it) => it.into(),
            Self::Number(it) | Self::String(it) => it.into(),
            Self::Items(items) => Packed::Array(items.into_iter().map(Self::pack).collect()),
            Self::Entries(entries) => {
                let entries = entries.into_iter().map(|(key, it)| (key.into(), it.pack()));
                Packed::Map(entries.collect())
            }
            Self::Typed(own, value) => {
                let own = serde_json::to_vec(&own).unwrap_or_default();
                Packed::Array(vec![Packed::Binary(own), value.pack()])
            }
        }
    }

    /// The type's depth bounds the recursion.
    pub fn from_json(of_type: &Type, json: &RawValue) -> Option<Self> {
        #[derive(Deserialize)]
        struct Typed<'a> {
            #[serde(rename = "type")]
            own: Type,
            #[serde(borrow)]
            value: &'a RawValue,
        }
        let text = json.get();
        Some(match text.bytes().next()? {
            b'n' => Self::Null,
            b't' | b'f' if *of_type == Type::BOOL => Self::Bool(text == "true"),
            b'-' | b'0'..=b'9' if *of_type == Type::NUMBER => Self::Number(text.to_owned()),
            b'"' if *of_type == Type::STRING => Self::String(serde_json::from_str(text).ok()?),
            b'{' if *of_type == Type::DYNAMIC => {
                let Typed { own, value } = serde_json::from_str(text).ok()?;
                let value = (own != Type::DYNAMIC).then(|| Self::from_json(&own, value))??;
                Self::Typed(own, Box::new(value))
            }
            b'[' => {
                let items: Vec<&RawValue> = serde_json::from_str(text).ok()?;
                of_type.takes_items(items.len()).then_some(())?;
                let item = |(index, it)| Self::from_json(of_type.at(index)?, it);
                Self::Items(
                    items
                        .into_iter()
                        .enumerate()
                        .map(item)
                        .collect::<Option<_>>()?,
                )
            }
            _ => {
                let entries: BTreeMap<String, &RawValue> = serde_json::from_str(text).ok()?;
                of_type.takes_entries(entries.len()).then_some(())?;
                let entry = |(key, it): (String, _)| {
                    let value = Self::from_json(of_type.under(&key)?, it)?;
                    Some((key, value))
                };
                Self::Entries(entries.into_iter().map(entry).collect::<Option<_>>()?)
            }
        })
    }

    pub fn is_known(&self) -> bool {
        match self {
            Self::Unknown => false,
            Self::Items(items) => items.iter().all(Self::is_known),
            Self::Entries(entries) => entries.values().all(Self::is_known),
            Self::Typed(_, value) => value.is_known(),
            _ => true,
        }
    }

    pub fn untyped(&self) -> &Self {
        match self {
            Self::Typed(_, value) => value.untyped(),
            value => value,
        }
    }

    /// Whether it is null, or a collection of nothing.
    pub fn is_empty(&self) -> bool {
        match self.untyped() {
            Self::Items(items) => items.is_empty(),
            Self::Entries(entries) => entries.is_empty(),
            value => *value == Self::Null,
        }
    }

    /// In Terraform, an option that is null is one that is left out. In `variables`, null is a value.
    pub fn without_nulls(&self) -> Self {
        match self.untyped() {
            Self::Items(items) => Self::Items(items.iter().map(Self::without_nulls).collect()),
            Self::Entries(entries) => {
                let given = entries.iter().filter(|it| *it.1.untyped() != Self::Null);
                let entry = |(key, it): (&String, &Self)| match key.as_str() {
                    "variables" => (key.clone(), it.clone()),
                    _ => (key.clone(), it.without_nulls()),
                };
                Self::Entries(given.map(entry).collect())
            }
            value => value.clone(),
        }
    }

    /// Whether it holds a whole number that the service would round.
    pub fn has_huge_integer(&self) -> bool {
        match self.untyped() {
            Self::Number(it) => {
                !it.contains('.') && it.parse::<i64>().is_err() && it.parse::<u64>().is_err()
            }
            Self::Items(items) => items.iter().any(Self::has_huge_integer),
            Self::Entries(entries) => entries.values().any(Self::has_huge_integer),
            _ => false,
        }
    }
}

impl<T: ToString> From<Option<T>> for Value {
    fn from(text: Option<T>) -> Self {
        text.map_or(Self::Null, |it| Self::String(it.to_string()))
    }
}

/// As `jsonencode` writes it.
impl Serialize for Value {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => to.serialize_none(),
            Self::Unknown => Err(S::Error::custom("it is not known yet")),
            Self::Bool(it) => it.serialize(to),
            Self::Number(it) => RawValue::from_string(it.clone())
                .map_err(|_| S::Error::custom("a number is infinite"))?
                .serialize(to),
            Self::String(it) => it.serialize(to),
            Self::Items(it) => it.serialize(to),
            Self::Entries(it) => it.serialize(to),
            Self::Typed(_, it) => it.serialize(to),
        }
    }
}
