//! Performance targets, and whether this run met each one.

use std::{cell::RefCell, fmt, time::Duration};

use super::table::{Table, format_duration};
use crate::store::Store;

#[derive(Default)]
pub struct Targets(RefCell<Vec<[String; 5]>>);

/// A named target. One of its `check_*` methods records the limit and the measured value.
#[must_use]
pub struct Target<'a> {
    targets: &'a Targets,
    store: Store,
    name: String,
}

impl Targets {
    pub fn define_target(&self, store: Store, name: impl Into<String>) -> Target<'_> {
        Target {
            targets: self,
            store,
            name: name.into(),
        }
    }
}

impl Target<'_> {
    pub fn check_min_ratio(self, limit: f64, ratio: f64) {
        self.record_result(
            format!("≥ {limit}×"),
            format!("{ratio:.2}×"),
            ratio >= limit,
        );
    }

    pub fn check_max_ratio(self, limit: f64, ratio: f64) {
        self.record_result(
            format!("≤ {limit}×"),
            format!("{ratio:.2}×"),
            ratio <= limit,
        );
    }

    pub fn check_max_duration(self, limit: Duration, duration: Duration) {
        self.record_result(
            format!("≤ {} ms", limit.as_millis()),
            format_duration(duration),
            duration <= limit,
        );
    }

    pub fn check_max_memory(self, limit_megabytes: u64, bytes: u64) {
        self.record_result(
            format!("≤ {limit_megabytes} MB"),
            format!("{:.1} MB", bytes as f64 / 1e6),
            bytes <= limit_megabytes * 1_000_000,
        );
    }

    fn record_result(self, limit: String, measured_value: String, is_met: bool) {
        let verdict = if is_met { "met" } else { "MISSED" };
        let row = [
            self.name,
            self.store.get_name().into(),
            limit,
            measured_value,
            verdict.into(),
        ];
        self.targets.0.borrow_mut().push(row);
    }
}

impl fmt::Display for Targets {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let rows = self.0.borrow();
        if rows.is_empty() {
            return Ok(());
        }
        let mut table = Table::new("Targets", &["", "on", "target", "measured", ""]);
        for row in rows.iter() {
            table.add_row(row.clone());
        }
        table.fmt(f)
    }
}
