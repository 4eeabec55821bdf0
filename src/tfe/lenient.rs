//! Fields that we can do without must not cost us the rest of a document.

use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::value::RawValue;

use crate::domain::text::cut;

/// `None` for a field that is absent (with `#[serde(default)]`), null, blank or of another shape.
#[derive(Debug, Clone)]
pub struct Lenient<T>(pub Option<T>);

impl<T> Default for Lenient<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: Default> Lenient<T> {
    pub fn or_default(self) -> T {
        self.0.unwrap_or_default()
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Lenient<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let raw = <&RawValue>::deserialize(from)?;
        let is_blank = raw.get().starts_with('"')
            && serde_json::from_str(raw.get()).is_ok_and(|it: String| it.trim().is_empty());
        Ok(Self(
            serde_json::from_str(raw.get()).ok().filter(|_| !is_blank),
        ))
    }
}

/// For `deserialize_with`: a [`Lenient`] field whose absence needs no handling.
pub fn or_default<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(
    from: D,
) -> Result<T, D::Error> {
    Lenient::deserialize(from).map(Lenient::or_default)
}

/// Lenient text, cut to `MAX` characters. It is copied into every event, so it needs a limit.
#[derive(Debug, Clone, Default)]
pub struct Text<const MAX: usize>(pub Option<String>);

pub type Name = Text<255>;
pub type Message = Text<4000>;

impl<'de, const MAX: usize> Deserialize<'de> for Text<MAX> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = Lenient::<String>::deserialize(from)?.0;
        Ok(Self(text.map(|text| cut(&text, MAX))))
    }
}
