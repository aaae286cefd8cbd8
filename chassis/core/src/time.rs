//! Time as plain data, so that state machines need no clock.

use std::{
    ops::{Add, Sub},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// Milliseconds since the Unix epoch.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct Timestamp(i64);

impl Timestamp {
    pub const EPOCH: Self = Self(0);

    pub const fn from_millis(millis: i64) -> Self {
        Self(millis)
    }

    pub const fn as_millis(self) -> i64 {
        self.0
    }

    /// Returns the duration since `earlier`, or zero if `earlier` is after `self`.
    pub fn duration_since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }
}

fn to_saturated_millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(to_saturated_millis(duration)))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(to_saturated_millis(duration)))
    }
}

impl From<Timestamp> for prost_types::Timestamp {
    fn from(time: Timestamp) -> Self {
        Self {
            seconds: time.0.div_euclid(1000),
            nanos: time.0.rem_euclid(1000) as i32 * 1_000_000,
        }
    }
}

impl From<prost_types::Timestamp> for Timestamp {
    fn from(time: prost_types::Timestamp) -> Self {
        let millis = i64::from(time.nanos / 1_000_000);
        Self(time.seconds.saturating_mul(1000).saturating_add(millis))
    }
}

/// Parses an optional duration from a request, and rejects one outside `min..=max`.
pub fn parse_duration(
    field: &str,
    input: Option<prost_types::Duration>,
    min: Duration,
    max: Duration,
) -> Result<Option<Duration>> {
    let check_range = |input: prost_types::Duration| {
        Duration::try_from(input)
            .ok()
            .filter(|duration| (min..=max).contains(duration))
            .ok_or_else(|| Error::invalid_field(field, format!("must be from {min:?} to {max:?}")))
    };
    input.map(check_range).transpose()
}
