//! Reads: searches, lists, and the conversion of records to API messages.

mod find;
mod identity;
mod list;
mod reorg_view;
mod suggest;
mod team_diff;
mod view;

#[cfg(test)]
pub use self::find::SearchResult;
pub use self::list::PageRequest;
