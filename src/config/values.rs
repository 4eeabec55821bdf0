//! The kinds of value that settings have. Each can also come as text, from a variable.

use std::{fmt, fs, marker::PhantomData, path::PathBuf, str::FromStr, time::Duration};

use secrecy::SecretString;
use serde::{
    Deserialize, Deserializer,
    de::{self, IntoDeserializer, value},
};

use super::{Environment, Error, source::decode};
use crate::domain::time::parse_duration;

/// A positive duration, such as `90s`.
#[derive(Clone, Copy)]
pub struct Interval(pub Duration);

impl Interval {
    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl<'de> Deserialize<'de> for Interval {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = String::deserialize(from).unwrap_or_default();
        match parse_duration(&text) {
            Some(duration) if duration >= Duration::from_millis(1) => Ok(Self(duration)),
            _ => Err(de::Error::custom(
                "write a duration between 1ms and 100 years with its unit, in quotes, such as \
                 \"250ms\", \"90s\", \"5m\", \"2h\" or \"90d\"",
            )),
        }
    }
}

#[derive(Clone, Copy)]
pub struct IntervalOrOff(pub Option<Duration>);

impl<'de> Deserialize<'de> for IntervalOrOff {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match String::deserialize(from).unwrap_or_default() {
            text if text.eq_ignore_ascii_case("off") => Ok(Self(None)),
            text => Interval::deserialize(text.into_deserializer())
                .map(|it| Self(Some(it.0)))
                .map_err(|error: de::value::Error| {
                    de::Error::custom(format!("{error}; or \"off\""))
                }),
        }
    }
}

/// A number, a boolean or a time.
#[derive(Clone, Copy)]
pub struct Scalar<T>(pub T);

impl<'de, T: FromStr<Err: fmt::Display>> Deserialize<'de> for Scalar<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = match toml::Value::deserialize(from)? {
            toml::Value::String(text) => text,
            toml::Value::Integer(value) => value.to_string(),
            toml::Value::Float(value) => value.to_string(),
            toml::Value::Boolean(value) => value.to_string(),
            toml::Value::Datetime(value) => value.to_string(),
            other => other.type_str().to_owned(),
        };
        let invalid = |error| de::Error::custom(format!("{text} does not fit here: {error}"));
        text.parse().map(Self).map_err(invalid)
    }
}

/// A list, or one item that stands for a list of one.
pub struct List<T>(pub Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct Visitor<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> de::Visitor<'de> for Visitor<T> {
            type Value = Vec<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a list")
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<Vec<T>, A::Error> {
                Vec::deserialize(value::SeqAccessDeserializer::new(items))
            }

            fn visit_map<A: de::MapAccess<'de>>(self, item: A) -> Result<Vec<T>, A::Error> {
                Ok(vec![T::deserialize(value::MapAccessDeserializer::new(
                    item,
                ))?])
            }

            fn visit_str<E: de::Error>(self, item: &str) -> Result<Vec<T>, E> {
                Ok(vec![T::deserialize(item.into_deserializer())?])
            }
        }

        from.deserialize_any(Visitor(PhantomData)).map(Self)
    }
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "write a string, { env = \"NAME\" } or { file = \"path\" }"
)]
pub enum Secret {
    Literal(String),
    Env { env: String },
    File { file: PathBuf },
}

impl Secret {
    pub fn resolve(self, key: &str, environment: &Environment) -> Result<SecretString, Error> {
        let text = match self {
            Self::Literal(text) => text,
            Self::Env { env } => (environment.get(&env).map(str::to_owned))
                .ok_or_else(|| Error::new(key, format!("set the environment variable {env}")))?,
            Self::File { file } => {
                let unreadable =
                    |cause| Error::new(key, format!("cannot read {}: {cause}", file.display()));
                let text = fs::read(&file).and_then(decode).map_err(unreadable)?;
                text.trim_end_matches(['\r', '\n']).to_owned()
            }
        };
        if text.trim().is_empty() {
            return Err(Error::new(key, "it is empty; give it a value"));
        }
        Ok(text.into())
    }

    /// For a secret that travels in a header, where space around it would be lost anyway.
    pub fn resolve_token(
        self,
        key: &str,
        environment: &Environment,
    ) -> Result<SecretString, Error> {
        let secret = self.resolve(key, environment)?;
        let token = secrecy::ExposeSecret::expose_secret(&secret).trim();
        if !token.chars().all(|c| c.is_ascii_graphic()) {
            return Err(Error::new(
                key,
                "a token is one word of printable ASCII; check what was pasted",
            ));
        }
        Ok(token.into())
    }
}
