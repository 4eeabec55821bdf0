//! JSON of any shape from outside, such as variables and outputs. What passes here can be stored
//! and read back.

use std::fmt;

use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor,
};

const MAX_DEPTH: usize = 64;
/// Parsed, a value takes up to 100 times the bytes that it was written in.
pub const MAX_VALUES: usize = 50_000;
/// Format 1 took as much as the parser's own limit of 128, and then stored it a few levels down.
const MAX_STORED_DEPTH: usize = 160;
/// The parser takes the value under such a key for more JSON, to any depth.
const RESERVED_KEY: &str = "$serde_json::private::";

/// Checks the depth and the keys, and returns how many values there are.
pub fn count_values(json: &[u8]) -> serde_json::Result<usize> {
    count_within(json, MAX_DEPTH)
}

pub fn read_stored<T: DeserializeOwned>(json: &[u8]) -> serde_json::Result<T> {
    serde_json::from_slice(json).or_else(|error| {
        count_within(json, MAX_STORED_DEPTH).map_err(|_| error)?;
        T::deserialize(&mut unlimited(json))
    })
}

fn count_within(json: &[u8], max_depth: usize) -> serde_json::Result<usize> {
    let mut parser = unlimited(json);
    let count = Counter {
        depth: 0,
        max_depth,
    }
    .deserialize(&mut parser)?;
    parser.end().map(|()| count)
}

fn unlimited(json: &[u8]) -> serde_json::Deserializer<serde_json::de::SliceRead<'_>> {
    let mut parser = serde_json::Deserializer::from_slice(json);
    parser.disable_recursion_limit();
    parser
}

#[derive(Clone, Copy)]
struct Counter {
    depth: usize,
    max_depth: usize,
}

impl Counter {
    fn inner<E: de::Error>(self) -> Result<Self, E> {
        if self.depth == self.max_depth {
            return Err(E::custom(format!(
                "it nests deeper than {} levels",
                self.max_depth
            )));
        }
        Ok(Self {
            depth: self.depth + 1,
            ..self
        })
    }
}

impl<'de> DeserializeSeed<'de> for Counter {
    type Value = usize;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<usize, D::Error> {
        from.deserialize_any(self)
    }
}

macro_rules! count_as_one {
    ($($visit:ident($($kind:ty)?)),*) => {
        $(fn $visit<E>(self $(, _: $kind)?) -> Result<usize, E> {
            Ok(1)
        })*
    };
}

impl<'de> Visitor<'de> for Counter {
    type Value = usize;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    count_as_one!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<usize, A::Error> {
        let (inner, mut count) = (self.inner()?, 1);
        while let Some(more) = items.next_element_seed(inner)? {
            count += more;
        }
        Ok(count)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<usize, A::Error> {
        let (inner, mut count) = (self.inner()?, 1);
        while let Some(key) = fields.next_key::<String>()? {
            if key.starts_with(RESERVED_KEY) {
                return Err(de::Error::custom(format!(
                    "no key may start with {RESERVED_KEY}"
                )));
            }
            count += fields.next_value_seed(inner)?;
        }
        Ok(count)
    }
}
