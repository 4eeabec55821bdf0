//! An authenticated request: what its token can see, and its parameters and body.

use serde::de::DeserializeOwned;

use super::Request;
use super::document::{Answer, Document, MEDIA_TYPE, Meta, Pagination, Paging, Resource};
use crate::sim::model::{Organization, Workspace};
use crate::sim::{Error, Run, Token, World};

#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub request: &'a Request,
    pub token: &'a Token,
}

impl Request {
    pub(super) fn json<T: DeserializeOwned>(&self) -> Result<T, Error> {
        if !self
            .content_type
            .as_ref()
            .is_some_and(|found| found.starts_with(MEDIA_TYPE))
        {
            return Err(Error::BadRequest(format!(
                "Content-Type must be {MEDIA_TYPE}"
            )));
        }
        serde_json::from_slice(&self.body).map_err(|e| Error::Invalid(e.to_string()))
    }
}

impl<'a> Call<'a> {
    /// Something that the token may not do does not exist for it.
    pub fn require(self, allowed: bool) -> Result<(), Error> {
        allowed.then_some(()).ok_or(Error::NotFound)
    }

    pub fn organization<'w>(self, world: &'w World, name: &str) -> Result<&'w Organization, Error> {
        self.require(self.token.sees(name))?;
        world.organization(name)
    }

    pub fn workspace<'w>(self, world: &'w World, id: &str) -> Result<&'w Workspace, Error> {
        let workspace = world.workspace(id.parse()?)?;
        self.require(self.token.sees(&workspace.organization))?;
        Ok(workspace)
    }

    pub fn run<'w>(self, world: &'w World, id: &str) -> Result<&'w Run, Error> {
        let run = world.run(id.parse()?)?;
        self.require(self.token.sees(&run.organization))?;
        Ok(run)
    }

    /// An empty parameter counts as absent.
    pub fn parameter(self, name: &str) -> Option<&'a str> {
        self.request
            .parameter(name)
            .filter(|value| !value.is_empty())
    }

    /// Whether a comma-separated filter is absent or names `value`.
    pub fn filter_admits(self, name: &str, value: &str) -> bool {
        let list = self.parameter(name);
        list.is_none_or(|list| list.split(',').any(|item| item == value))
    }

    /// The `include` parameter, all of which must be among `known`.
    pub fn includes(self, known: &[&str]) -> Result<Vec<&'a str>, Error> {
        let list = self.parameter("include").into_iter();
        let names: Vec<_> = list.flat_map(|list| list.split(',')).collect();
        if names.iter().all(|name| known.contains(name)) {
            return Ok(names);
        }
        Err(Error::BadRequest("Invalid include parameter".into()))
    }

    pub fn body<T: DeserializeOwned>(self) -> Result<T, Error> {
        self.request.json()
    }

    /// Answers with the requested page of `items`.
    pub fn list<T>(
        self,
        world: &World,
        items: impl IntoIterator<Item = T>,
        render: impl FnMut(T) -> Resource,
    ) -> Answer {
        let (items, paging) = self.page(world, items);
        let data: Vec<_> = items.into_iter().map(render).collect();
        Document::new(data).paged(paging).ok()
    }

    pub fn page<T>(self, world: &World, items: impl IntoIterator<Item = T>) -> (Vec<T>, Paging) {
        let positive = |name| {
            self.parameter(name)?
                .parse()
                .ok()
                .filter(|&n: &usize| n > 0)
        };
        let number = positive("page[number]").unwrap_or(1);
        let size = positive("page[size]").unwrap_or(20).min(100);
        let items: Vec<_> = items.into_iter().collect();
        let last = items.len().div_ceil(size).max(1);
        let pagination = Pagination {
            current_page: number,
            page_size: size,
            prev_page: (number > 1).then(|| number - 1),
            next_page: (number < last).then(|| number + 1),
            total_pages: Some(last),
            total_count: Some(items.len()),
        };
        let links = [
            ("self", Some(number)),
            ("first", Some(1)),
            ("prev", pagination.prev_page),
            ("next", pagination.next_page),
            ("last", Some(last)),
        ];
        let paging = Paging {
            links: links
                .map(|(name, page)| (name, page.map(|n| self.link(world, n))))
                .into(),
            meta: Meta { pagination },
        };
        let page = items.into_iter().skip((number - 1).saturating_mul(size));
        (page.take(size).collect(), paging)
    }

    fn link(self, world: &World, page: usize) -> String {
        let others = self
            .request
            .parameters
            .iter()
            .filter(|(key, _)| key != "page[number]");
        let query = url::form_urlencoded::Serializer::new(String::new())
            .append_pair("page[number]", &page.to_string())
            .extend_pairs(others)
            .finish();
        format!("{}{}?{query}", world.url, self.request.path)
    }
}
