//! Extracts the message from a caught panic.

use crate::Error;

/// Returns the message in a panic's `payload`.
pub fn get_panic_message(payload: &(dyn std::any::Any + Send)) -> &str {
    let literal = payload.downcast_ref::<&str>().copied();
    literal
        .or_else(|| payload.downcast_ref::<String>().map(String::as_str))
        .or_else(|| payload.downcast_ref::<Error>().map(|error| &*error.message))
        .unwrap_or("no message")
}
