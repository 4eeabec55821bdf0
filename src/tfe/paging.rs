//! Lists, which come in pages.

use serde::{Deserialize, de::DeserializeOwned};

use super::{
    client::{Call, Session, parse},
    document::{Included, Resource},
    error::{Error, Result},
    lenient::Lenient,
};

/// Pages of 100 entries each.
pub const MAX_PAGES: u32 = 500;
const MAX_LIST_BYTES: usize = 128 << 20;

/// One page. Each entry is read apart, so that the caller decides what a bad one means.
#[derive(Deserialize)]
#[serde(bound = "A: DeserializeOwned")]
pub struct List<A> {
    pub data: Vec<Lenient<Resource<A>>>,
    #[serde(default)]
    pub included: Included,
    /// Not lenient: paging that cannot be read must not pass for the last page.
    meta: Option<Meta>,
}

#[derive(Deserialize)]
struct Meta {
    pagination: Option<Pagination>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Pagination {
    next_page: Option<u32>,
}

impl<A> List<A> {
    /// The page that follows this one, whose number is `current`.
    pub fn next_page(&self, current: u32) -> Result<Option<u32>> {
        let pagination = self.meta.as_ref().and_then(|it| it.pagination.as_ref());
        match pagination.and_then(|it| it.next_page) {
            Some(next) if next <= current => Err(Error::Unavailable(format!(
                "its list goes back from page {current} to page {next}"
            ))),
            Some(next) if next > MAX_PAGES => Err(Error::Unavailable(format!(
                "its list has more than {MAX_PAGES} pages"
            ))),
            next => Ok(next),
        }
    }
}

impl Session<'_> {
    /// Fails as a whole if any page or entry does: part of a list proves nothing.
    pub(super) async fn all_pages<A: DeserializeOwned>(
        &self,
        call: Call,
    ) -> Result<(Vec<Resource<A>>, Included)> {
        let (mut all, mut included) = (Vec::new(), Included::default());
        let (mut next, mut total_bytes) = (Some(1), 0);
        while let Some(number) = next {
            let read = |body: &[u8]| Ok((parse::<List<A>>(body)?, body.len()));
            let (page, bytes) = self.send(&call.clone().page(number), read).await?;
            total_bytes += bytes;
            if total_bytes > MAX_LIST_BYTES {
                let limit = MAX_LIST_BYTES >> 20;
                return Err(Error::Unavailable(format!("its list is over {limit} MiB")));
            }
            next = page.next_page(number)?;
            for entry in page.data {
                all.push(entry.0.ok_or_else(Error::unreadable_entry)?);
            }
            included.append(page.included);
        }
        Ok((all, included))
    }
}
