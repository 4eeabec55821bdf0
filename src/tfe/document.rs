//! The JSON:API envelope around every answer.

use std::collections::HashMap;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use super::lenient::Lenient;

#[derive(Deserialize)]
pub struct Document<D> {
    pub data: D,
    #[serde(default)]
    pub included: Included,
}

#[derive(Deserialize)]
pub struct Resource<A> {
    pub id: String,
    pub attributes: A,
    #[serde(default)]
    pub relationships: Relationships,
}

#[derive(Deserialize, Default, Clone)]
pub struct Relationships(Lenient<HashMap<String, Lenient<Data<Links>>>>);

/// The wrapper around a request's body and around a relationship.
#[derive(Serialize, Deserialize, Clone)]
pub struct Data<T> {
    pub data: T,
}

#[derive(Deserialize, Clone)]
#[serde(untagged)]
enum Links {
    Many(Vec<Link>),
    One(Link),
}

#[derive(Serialize, Deserialize, Clone)]
pub struct Link {
    pub id: String,
    #[serde(default, rename = "type")]
    pub kind: String,
}

impl Link {
    pub fn to(kind: &str, id: impl ToString) -> Data<Self> {
        let (kind, id) = (kind.to_owned(), id.to_string());
        Data {
            data: Self { id, kind },
        }
    }
}

impl Relationships {
    /// `None` if the answer does not say what is at the other end.
    pub fn links(&self, name: &str) -> Option<&[Link]> {
        Some(match &self.0.0.as_ref()?.get(name)?.0.as_ref()?.data {
            Links::Many(links) => links,
            Links::One(link) => std::slice::from_ref(link),
        })
    }

    pub fn ids(&self, name: &str) -> impl Iterator<Item = &str> {
        let links = self.links(name).unwrap_or_default();
        links
            .iter()
            .map(|link| link.id.as_str())
            .filter(|id| !id.trim().is_empty())
    }

    /// The id at the other end of a to-one relationship.
    pub fn id(&self, name: &str) -> Option<&str> {
        self.ids(name).next()
    }
}

/// Resources of mixed types, each read only when somebody asks for it.
#[derive(Deserialize, Default)]
#[serde(from = "Lenient<Vec<Lenient<Unread>>>")]
pub struct Included(HashMap<String, Unread>);

type Unread = Resource<Box<RawValue>>;

impl From<Lenient<Vec<Lenient<Unread>>>> for Included {
    fn from(listed: Lenient<Vec<Lenient<Unread>>>) -> Self {
        let all = listed.or_default().into_iter().filter_map(|it| it.0);
        Self(all.map(|it| (it.id.clone(), it)).collect())
    }
}

impl Included {
    pub fn append(&mut self, more: Self) {
        self.0.extend(more.0);
    }

    /// TFE's ids carry their type as a prefix, so the id alone is unambiguous.
    pub fn get<A: DeserializeOwned>(&self, id: Option<&str>) -> Option<Resource<A>> {
        let found = self.0.get(id?)?;
        Some(Resource {
            id: found.id.clone(),
            attributes: serde_json::from_str(found.attributes.get()).ok()?,
            relationships: found.relationships.clone(),
        })
    }
}
