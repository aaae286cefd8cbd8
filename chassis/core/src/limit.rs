//! Checks that reject a request which exceeds a limit.

use std::{fmt::Display, ops::RangeInclusive};

use copse_proto::v1::ErrorReason;

use crate::{Error, Result};

/// Rejects a request whose repeated `field` has more than `max_count` entries.
pub fn check_entry_count(field: &str, count: usize, max_count: usize) -> Result<()> {
    check_max(field, count, max_count, "")
}

/// Like [`check_entry_count`], for entries that the client can split across calls.
pub fn check_batch_size(field: &str, count: usize, max_count: usize) -> Result<()> {
    check_max(field, count, max_count, "; send the rest in another call")
}

fn check_max(field: &str, count: usize, max_count: usize, hint: &str) -> Result<()> {
    if count > max_count {
        let description = format!("has {count} entries, and the limit is {max_count}{hint}");
        return Err(Error::invalid_field(field, description));
    }
    Ok(())
}

/// Returns `input`, or a validation error for `field` if it is `Some` and outside `range`.
pub fn check_range<T>(field: &str, input: Option<T>, range: RangeInclusive<T>) -> Result<Option<T>>
where
    T: PartialOrd + Display,
{
    if let Some(value) = &input
        && !range.contains(value)
    {
        let (min, max) = range.into_inner();
        let description = format!("is {value}, and must be from {min} to {max}");
        return Err(Error::invalid_field(field, description));
    }
    Ok(input)
}

/// Rejects a write if `count`, the resulting number of stored items, exceeds `max_count`.
/// `item_name` is the plural noun for the error message.
pub fn check_stored_count(
    item_name: &str,
    count: usize,
    max_count: usize,
    hint: &str,
) -> Result<()> {
    if count > max_count {
        let message = format!("there may be at most {max_count} {item_name}; {hint}");
        return Err(Error::new(ErrorReason::LimitReached, message));
    }
    Ok(())
}

/// Returns the `OVERLOADED` error, which a client can retry once the load has dropped.
pub fn create_overloaded_error(cause: &str) -> Error {
    Error::new(
        ErrorReason::Overloaded,
        format!("{cause}; retry after a pause"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_names_the_actual_value_and_the_limit() {
        assert_eq!(check_entry_count("tags", 2, 2), Ok(()));
        assert_eq!(
            check_batch_size("events", 3, 2).unwrap_err().message,
            "events: has 3 entries, and the limit is 2; send the rest in another call"
        );
        for input in [None, Some(1), Some(8)] {
            assert_eq!(check_range("depth", input, 1..=8), Ok(input));
        }
        let error = check_range("depth", Some(0), 1..=8).unwrap_err();
        assert_eq!(error.message, "depth: is 0, and must be from 1 to 8");
    }
}
