//! Parses a point in time from a command-line argument.

use std::time::{Duration, SystemTime};

use jiff::{civil::DateTime, tz::TimeZone};

use crate::transcode::parse_duration;

/// Parses an RFC 3339 time, a date or time without an offset as UTC, or an age such as `12h`.
pub fn parse_time(text: &str) -> Result<prost_types::Timestamp, &'static str> {
    let parse_in_utc = || {
        let time: DateTime = text.parse().ok()?;
        TimeZone::UTC.to_timestamp(time).ok()
    };
    let parse_age = || {
        let age = Duration::try_from(parse_duration(text)?).ok()?;
        SystemTime::now().checked_sub(age)
    };
    let time = text.parse::<jiff::Timestamp>().ok().or_else(parse_in_utc);
    let to_proto = |time: jiff::Timestamp| {
        prost_types::Timestamp::from(copse_core::Timestamp::from_millis(time.as_millisecond()))
    };
    time.map(to_proto)
        .or_else(|| parse_age().map(Into::into))
        .ok_or("give an age such as 12h or 7d, a date such as 2027-01-31, or an RFC 3339 time")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_without_an_offset_is_in_utc() {
        for text in [
            "2027-01-31",
            "2027-01-31 00:00",
            "2027-01-31T02:00:00+02:00",
        ] {
            assert_eq!(
                parse_time(text).unwrap().to_string(),
                "2027-01-31T00:00:00Z"
            );
        }
        assert!(parse_time("7d").unwrap().seconds < parse_time("1h").unwrap().seconds);
        assert!(parse_time("yesterday").is_err());
    }
}
