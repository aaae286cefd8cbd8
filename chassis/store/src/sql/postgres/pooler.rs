//! Support for a pooler such as PgBouncer, which may assign each transaction a different session.
//!
//! A prepared statement's name would then be undefined, or refer to another client's statement.
//! Behind a pooler, statements are therefore unnamed, and even a single query runs in a
//! transaction, which keeps its preparation and its execution in one session. A direct connection
//! has neither cost.

/// An SQL column: whether a pooler opened the server's session. sqlx sends `extra_float_digits` as
/// a startup parameter, which a pooler cannot forward to its existing sessions.
pub(super) const IS_BEHIND_POOLER_COLUMN: &str = "NOT EXISTS (SELECT FROM pg_settings \
    WHERE name = 'extra_float_digits' AND source = 'client') AS is_behind_pooler";

/// Formats `error`, and adds the required PgBouncer setting if `extra_float_digits` was rejected.
pub(super) fn describe_connect_error(error: &sqlx::Error) -> String {
    let message = error.to_string();
    if message.contains("extra_float_digits") {
        format!("{message}; set `ignore_startup_parameters = extra_float_digits` in PgBouncer")
    } else {
        message
    }
}
