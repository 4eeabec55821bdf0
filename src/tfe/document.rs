//! The JSON:API envelope around every answer.

use std::collections::HashMap;

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use super::lenient::Lenient;

#[derive(Deserialize)]
pub struct Document<D> {
    pub data: D,
    #[serde(default)]
    pub included: Included,
    #[serde(default)]
    meta: Lenient<Meta>,
}

/// A page of a list. An entry that cannot be read does not spoil the others.
pub type List<A> = Document<Vec<Lenient<Resource<A>>>>;

#[derive(Deserialize)]
struct Meta {
    pagination: Pagination,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Pagination {
    next_page: Option<u32>,
}

impl<D> Document<D> {
    pub fn next_page(&self) -> Option<u32> {
        self.meta.0.as_ref()?.pagination.next_page
    }
}

#[derive(Deserialize)]
pub struct Resource<A> {
    pub id: String,
    pub attributes: A,
    #[serde(default)]
    pub relationships: Relationships,
}

#[derive(Deserialize, Default, Clone)]
pub struct Relationships(Lenient<HashMap<String, Lenient<ToOne>>>);

#[derive(Deserialize, Clone)]
struct ToOne {
    data: Link,
}

#[derive(Deserialize, Clone)]
struct Link {
    id: String,
}

impl Relationships {
    /// The id at the other end of a to-one relationship.
    pub fn id(&self, name: &str) -> Option<&str> {
        Some(&self.0.0.as_ref()?.get(name)?.0.as_ref()?.data.id)
    }
}

/// Resources of mixed types, each read only when somebody asks for it.
#[derive(Deserialize, Default)]
pub struct Included(Lenient<Vec<Lenient<Resource<Box<RawValue>>>>>);

impl Included {
    /// TFE's ids carry their type as a prefix, so the id alone is unambiguous.
    pub fn get<A: DeserializeOwned>(&self, id: Option<&str>) -> Option<Resource<A>> {
        let mut all = self.0.0.iter().flatten().filter_map(|it| it.0.as_ref());
        let found = all.find(|resource| Some(resource.id.as_str()) == id)?;
        Some(Resource {
            id: found.id.clone(),
            attributes: serde_json::from_str(found.attributes.get()).ok()?,
            relationships: found.relationships.clone(),
        })
    }
}
