//! Paging, filtering and ordering, shared by every list call.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::cluster::names::digest;
use crate::document::snake_case;
use crate::error::{Error, Result, Violations};
use crate::filter::Filter;
use crate::store::Page;
use crate::words::quoted;

const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 1000;
/// A page ends early at this size, to stay under the 4 MiB that gRPC clients accept by default.
const MAX_PAGE_BYTES: usize = 3 << 20;

#[derive(Default)]
pub struct ListRequest {
    pub parent: String,
    pub page_size: i32,
    pub page_token: String,
    pub filter: String,
    pub order_by: String,
}

pub struct Item<M> {
    pub create_time: i64,
    pub name: String,
    /// The item's message, or `None` if the caller may not see it.
    pub message: Option<M>,
}

impl<M> Item<M> {
    /// An item of a list that is ordered by a number, which takes the place of the time. The next page begins after `page.after.0`.
    pub fn numbered(number: i64, message: Option<M>) -> Self {
        Self { create_time: number, name: String::new(), message }
    }
}

pub struct Listing<M> {
    filter: Filter<M>,
    size: usize,
    /// A page ends early once this many items have been looked at.
    most_examined: usize,
    page: Page,
    /// A digest of the request's parent, filter and order, which ties a page token to them.
    fingerprint: String,
}

fn page_size(asked: i32) -> Result<usize> {
    match usize::try_from(asked) {
        Ok(0) => Ok(DEFAULT_PAGE_SIZE),
        Ok(size) => Ok(size.min(MAX_PAGE_SIZE)),
        Err(_) => Err(Error::invalid("page_size", "cannot be negative")),
    }
}

impl<M: prost::Name> Listing<M> {
    pub fn new(request: ListRequest) -> Result<Self> {
        let size = page_size(request.page_size)?;
        let fingerprint =
            digest(format!("{:?}", [&request.parent, &request.filter, &request.order_by]));
        let mut violations = Violations::default();
        let filter = violations.check("filter", Filter::parse(&request.filter));
        let order = violations.check("order_by", parse_order(&request.order_by));
        let after = violations.check("page_token", parse_token(&request.page_token, &fingerprint));
        let (Some(filter), Some(order), Some(after)) = (filter, order, after) else {
            return Err(violations.into_error());
        };
        Ok(Self {
            filter,
            size,
            most_examined: usize::MAX,
            page: Page { after, limit: size as u64 + 1, ..order },
            fingerprint,
        })
    }

    /// Bounds the cost of a page, for a list that may be very long.
    pub fn examining_at_most(self, items: usize) -> Self {
        // A filter may pass few items, so those are fetched in larger batches.
        let limit = if self.filter.is_empty() { self.page.limit } else { MAX_PAGE_SIZE as u64 + 1 };
        Self { most_examined: items, page: Page { limit, ..self.page }, ..self }
    }

    pub fn filter(&self) -> &Filter<M> {
        &self.filter
    }

    fn token(&self, after: &Option<(i64, String)>) -> String {
        URL_SAFE_NO_PAD.encode(crate::store::to_json(&(&self.fingerprint, after)))
    }

    /// Like [`Self::collect`], for items that are already in memory and sorted by `key`.
    pub async fn collect_sorted<T>(
        self,
        sorted: &[T],
        key: impl Fn(&T) -> &String,
        show: impl Fn(&T) -> M,
    ) -> Result<(Vec<M>, String)> {
        let fetch = |page: Page| {
            let seen =
                page.after.map_or(0, |(_, last)| sorted.partition_point(|item| *key(item) <= last));
            let item =
                |item| Item { create_time: 0, name: key(item).clone(), message: Some(show(item)) };
            std::future::ready(Ok(sorted[seen..]
                .iter()
                .take(page.limit as usize)
                .map(item)
                .collect()))
        };
        self.collect(fetch).await
    }

    /// Calls `fetch` until a page is full of matches. Returns the matches and the next page's
    /// token, which is empty if no further match exists.
    pub async fn collect<F>(mut self, fetch: impl Fn(Page) -> F) -> Result<(Vec<M>, String)>
    where
        F: Future<Output = Result<Vec<Item<M>>>>,
    {
        let (mut found, mut bytes, mut last_found) = (Vec::new(), 0, None);
        loop {
            let items = fetch(self.page.clone()).await?;
            let is_last_batch = (items.len() as u64) < self.page.limit;
            for item in items {
                self.page.after = Some((item.create_time, item.name));
                let Some(message) = item.message.filter(|message| self.filter.matches(message))
                else {
                    continue;
                };
                bytes += message.encoded_len();
                if found.len() == self.size || (bytes > MAX_PAGE_BYTES && !found.is_empty()) {
                    return Ok((found, self.token(&last_found)));
                }
                found.push(message);
                last_found.clone_from(&self.page.after);
            }
            if is_last_batch {
                return Ok((found, String::new()));
            }
            self.most_examined = self.most_examined.saturating_sub(self.page.limit as usize);
            if self.most_examined == 0 {
                return Ok((found, self.token(&self.page.after)));
            }
        }
    }
}

/// Parses `order_by` and uses only its first key. Names are unique and creation times nearly so,
/// which leaves later keys no ties to break.
fn parse_order(order_by: &str) -> Result<Page, String> {
    let key = |key: &str| {
        let words: Vec<&str> = key.split_whitespace().collect();
        let by_create_time = match snake_case(words.first()?).as_str() {
            "name" => false,
            "create_time" => true,
            _ => return None,
        };
        let descending = match words[1..].join(" ").to_lowercase().as_str() {
            "" | "asc" => false,
            "desc" => true,
            _ => return None,
        };
        Some(Page { by_create_time, descending, ..Page::default() })
    };
    if order_by.trim().is_empty() {
        return Ok(Page::default());
    }
    let keys: Option<Vec<Page>> = order_by.split(',').map(key).collect();
    keys.and_then(|keys| keys.into_iter().next()).ok_or_else(|| {
        format!("{} is not `name` or `create_time`, with or without ` desc`", quoted(order_by))
    })
}

fn parse_token(token: &str, fingerprint: &str) -> Result<Option<(i64, String)>, String> {
    if token.is_empty() {
        return Ok(None);
    }
    let json = URL_SAFE_NO_PAD.decode(token).unwrap_or_default();
    match serde_json::from_slice::<(String, _)>(&json) {
        Ok((issued_for, after)) if issued_for == fingerprint => Ok(after),
        _ => Err("is not from a list with this parent, filter and order".into()),
    }
}
