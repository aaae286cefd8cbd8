//! Pagination of lists and watch updates, limited by item count and by size in bytes.

use std::iter;

use prost::Message;

use crate::{Error, Result};

/// The default receive limit of gRPC clients.
pub const MAX_RESPONSE_BYTES: usize = 4 << 20;
/// The prefix of a step's token if a value of the step was omitted, so that the server can detect a
/// report from a host that has not fetched the complete step.
pub const INCOMPLETE_TOKEN_PREFIX: &str = "incomplete:";

pub const DEFAULT_PAGE_SIZE: usize = 100;
pub const MAX_PAGE_SIZE: usize = 1000;
/// A page is full once its `total_bytes` reaches this size.
pub const TARGET_PAGE_BYTES: usize = 1 << 20;
/// The maximum size of a page with several items. It reserves 16 KiB of `MAX_RESPONSE_BYTES` for
/// protobuf tags and the response's other fields.
pub const MAX_PAGE_BYTES: usize = MAX_RESPONSE_BYTES - (16 << 10);

/// Validates `page_size` and converts it to an item count. Zero selects `DEFAULT_PAGE_SIZE`.
pub fn parse_page_size(page_size: impl Into<i64>) -> Result<usize> {
    match usize::try_from(page_size.into()) {
        Ok(0) => Ok(DEFAULT_PAGE_SIZE),
        Ok(size) if size <= MAX_PAGE_SIZE => Ok(size),
        _ => Err(Error::invalid_field(
            "page_size",
            format!("must be from 1 to {MAX_PAGE_SIZE}, or 0 for {DEFAULT_PAGE_SIZE}"),
        )),
    }
}

/// Collects the items of one page.
pub struct PageBuilder<M> {
    pub items: Vec<M>,
    max_item_count: usize,
    total_bytes: usize,
}

impl<M: Message> PageBuilder<M> {
    pub fn new(max_item_count: usize) -> Self {
        Self {
            items: Vec::new(),
            max_item_count,
            total_bytes: 0,
        }
    }

    pub fn is_full(&self) -> bool {
        self.items.len() == self.max_item_count || self.total_bytes >= TARGET_PAGE_BYTES
    }

    /// Whether `item` fits on this page. An empty page accepts an item of any size.
    fn has_capacity_for(&self, item: &M) -> bool {
        !self.is_full()
            && (self.items.is_empty() || self.total_bytes + item.encoded_len() <= MAX_PAGE_BYTES)
    }

    pub fn push(&mut self, item: M) {
        self.total_bytes += item.encoded_len();
        self.items.push(item);
    }
}

/// Returns the first page of `items` and the next page token. Each element of `items` is
/// `(page_token, item)`.
pub fn take_page<M: Message>(
    items: impl IntoIterator<Item = (String, M)>,
    page_size: usize,
) -> (Vec<M>, String) {
    let (mut page, mut last_token) = (PageBuilder::new(page_size), String::new());
    for (token, item) in items {
        if !page.has_capacity_for(&item) {
            return (page.items, last_token);
        }
        last_token = token;
        page.push(item);
    }
    (page.items, String::new())
}

/// Splits the `items` of one watch update into `(items, cursor)` pages. Only the last page has
/// `cursor`, so a watcher that resumes never skips part of an update.
pub fn split_into_pages<M: Message>(
    items: impl Iterator<Item = M>,
    cursor: String,
) -> impl Iterator<Item = (Vec<M>, String)> {
    let (mut items, mut cursor) = (items.peekable(), Some(cursor));
    iter::from_fn(move || {
        cursor.as_ref()?;
        let mut page = PageBuilder::new(usize::MAX);
        while let Some(item) = items.next_if(|item| page.has_capacity_for(item)) {
            page.push(item);
        }
        let is_last = items.peek().is_none();
        Some((page.items, cursor.take_if(|_| is_last).unwrap_or_default()))
    })
}
