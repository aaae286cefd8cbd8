//! Read-only queries: list operations, and the conversion of records to API messages.

mod list;
mod view;

pub use self::view::summarize_channel;
