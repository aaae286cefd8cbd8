//! Filters and pages the audit log, newest event first.
//!
//! A page token is an event id: the next page has the events before it. Ids sort by time in every
//! store, so one token continues a list that merges several stores.

use copse_proto::v1::{AuditEvent, ListAuditEventsRequest, ListAuditEventsResponse};
use smol_str::SmolStr;

use super::{MAX_VALUE_CHARS, get_events_prefix};
use crate::{
    Error, Result, Timestamp, pagination,
    state::{Key, get_first_id, is_generated_id},
    text,
};

/// The maximum number of events that one page examines in one store, whatever its filters.
pub const MAX_SCANNED_EVENTS: usize = 5000;
/// The maximum length of a filter's value, which exceeds that of any stored value.
const MAX_FILTER_CHARS: usize = 4 * MAX_VALUE_CHARS;
/// The number of rows in each read of a filtered page.
const FILTERED_READ_ROWS: usize = 1000;

/// A validated `ListAuditEventsRequest`.
#[derive(Debug)]
pub struct AuditQuery {
    holder: String,
    action: String,
    target: String,
    bot: String,
    /// The inclusive lower bound of the ids.
    start_id: SmolStr,
    /// The exclusive upper bound of the ids.
    end_id: Option<SmolStr>,
    pub page_size: usize,
}

impl AuditQuery {
    /// Parses `request`. `actions` are the names of the audited RPCs.
    pub fn parse(request: &ListAuditEventsRequest, actions: &[&str]) -> Result<Self> {
        let parse_filter = |field: &str, value: &str| {
            text::check_length(field, value, MAX_FILTER_CHARS).map(str::to_owned)
        };
        let [since, until] = [request.since, request.until].map(|time| time.map(Timestamp::from));
        if since.zip(until).is_some_and(|(since, until)| since > until) {
            return Err(Error::invalid_field("since", "must not be after until"));
        }
        let token_id = match request.page_token.as_str() {
            "" => None,
            token if is_generated_id(token) => Some(SmolStr::new(token)),
            _ => {
                let description = "must be the next_page_token of an earlier response";
                return Err(Error::invalid_field("page_token", description));
            }
        };
        Ok(Self {
            holder: parse_filter("holder", &request.holder)?,
            action: parse_action(&parse_filter("action", &request.action)?, actions)?,
            target: parse_filter("target", &request.target)?,
            bot: parse_filter("bot", &request.bot)?,
            start_id: get_first_id(since.unwrap_or_default()),
            end_id: token_id.into_iter().chain(until.map(get_first_id)).min(),
            page_size: pagination::parse_page_size(request.page_size)?,
        })
    }

    fn has_filter(&self) -> bool {
        let filters = [&self.holder, &self.action, &self.target, &self.bot];
        filters.iter().any(|filter| !filter.is_empty())
    }

    fn is_match(&self, event: &AuditEvent) -> bool {
        let holder_suffix = event.holder.strip_prefix(&self.holder);
        let is_holder = holder_suffix.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
        let is_target = [&event.target, &event.target_name].contains(&&self.target);
        (self.holder.is_empty() || is_holder)
            && (self.target.is_empty() || is_target)
            && (self.action.is_empty() || self.action == event.action)
            && (self.bot.is_empty() || self.bot == event.bot)
    }
}

/// Returns the element of `actions` that equals `input`, ignoring case, `_` and `-`.
fn parse_action(input: &str, actions: &[&str]) -> Result<String> {
    if input.is_empty() {
        return Ok(String::new());
    }
    let name = input.replace(['_', '-'], "");
    let mut candidates = actions.iter();
    if let Some(action) = candidates.find(|action| action.eq_ignore_ascii_case(&name)) {
        return Ok((*action).to_owned());
    }
    let (input, actions) = (text::quote_text(input), actions.join(", "));
    let description = format!("{input} is not an audited RPC; use one of {actions}");
    Err(Error::invalid_field("action", description))
}

/// Builds one page of one store's events, from the rows that its caller reads.
pub struct PageScan<'a> {
    query: &'a AuditQuery,
    prefix: Key,
    events: Vec<AuditEvent>,
    /// The exclusive upper bound of the ids that are not examined yet.
    end_id: Option<SmolStr>,
    scanned_count: usize,
    is_exhausted: bool,
    /// Whether an event matched after the page was full.
    has_overflowed: bool,
}

impl<'a> PageScan<'a> {
    pub fn new(query: &'a AuditQuery) -> Self {
        Self {
            query,
            prefix: get_events_prefix(),
            events: Vec::new(),
            end_id: query.end_id.clone(),
            scanned_count: 0,
            is_exhausted: false,
            has_overflowed: false,
        }
    }

    /// Scans the events under `prefix`.
    #[must_use]
    pub fn with_prefix(self, prefix: Key) -> Self {
        Self { prefix, ..self }
    }

    /// Returns the key before which to read in descending order, and the number of rows to read.
    /// Returns `None` if the page is complete.
    pub fn get_next_read(&self) -> Option<(Option<Key>, usize)> {
        let row_count = if self.query.has_filter() {
            FILTERED_READ_ROWS
        } else {
            self.query.page_size + 1
        };
        let row_count = row_count.min(MAX_SCANNED_EVENTS - self.scanned_count);
        let end_key = self.end_id.as_ref();
        let end_key = end_key.map(|id| self.prefix.clone().with_part(id));
        (!self.is_exhausted && !self.has_overflowed && row_count > 0)
            .then_some((end_key, row_count))
    }

    /// Examines the result of the read that [`Self::get_next_read`] requested.
    pub fn add_rows(&mut self, rows: Vec<(Key, AuditEvent)>) {
        let requested_count = self.get_next_read().map_or(0, |(_, row_count)| row_count);
        let is_last_read = rows.len() < requested_count;
        for (key, event) in rows {
            let id = SmolStr::new(key.iter_parts().next_back().unwrap_or_default());
            if id < self.query.start_id {
                self.is_exhausted = true;
                return;
            }
            if self.query.is_match(&event) {
                if self.events.len() == self.query.page_size {
                    self.has_overflowed = true;
                    return;
                }
                let id = id.to_string();
                self.events.push(AuditEvent { id, ..event });
            }
            self.scanned_count += 1;
            self.end_id = Some(id);
        }
        self.is_exhausted = is_last_read;
    }

    pub fn finish_page(self) -> ListAuditEventsResponse {
        let end_id = self.end_id.filter(|_| !self.is_exhausted);
        ListAuditEventsResponse {
            events: self.events,
            next_page_token: end_id.unwrap_or_default().into(),
        }
    }
}

/// Merges the pages that several stores returned for one query.
pub fn merge_pages(
    pages: impl IntoIterator<Item = ListAuditEventsResponse>,
    page_size: usize,
) -> ListAuditEventsResponse {
    let (mut events, mut next_page_token) = (Vec::new(), String::new());
    for page in pages {
        events.extend(page.events);
        next_page_token = next_page_token.max(page.next_page_token);
    }
    // A store has not examined its events before its token, so no such event can be listed yet.
    events.retain(|event| event.id >= next_page_token);
    events.sort_unstable_by(|left, right| right.id.cmp(&left.id));
    if events.len() > page_size {
        events.truncate(page_size);
        next_page_token.clone_from(&events[page_size - 1].id);
    }
    ListAuditEventsResponse {
        events,
        next_page_token,
    }
}
