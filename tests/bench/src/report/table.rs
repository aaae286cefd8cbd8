//! Results as a Markdown table, and the formats of its cells.

use std::{fmt, time::Duration};

pub struct Table {
    title: String,
    /// The cells of each row. `rows[0]` holds the column headings.
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(title: impl Into<String>, headings: &[&str]) -> Self {
        Self {
            title: title.into(),
            rows: vec![headings.iter().map(ToString::to_string).collect()],
        }
    }

    pub fn add_row(&mut self, cells: impl Into<Vec<String>>) {
        self.rows.push(cells.into());
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let get_width = |column: usize| {
            let lengths = self.rows.iter().map(|row| row[column].chars().count());
            lengths.max().unwrap_or_default()
        };
        let widths: Vec<_> = (0..self.rows[0].len()).map(get_width).collect();
        let separator: Vec<_> = widths.iter().map(|&width| "-".repeat(width)).collect();
        writeln!(f, "{}\n", self.title)?;
        for row in [&self.rows[0], &separator]
            .into_iter()
            .chain(&self.rows[1..])
        {
            for (cell, width) in row.iter().zip(&widths) {
                write!(f, "| {cell:width$} ")?;
            }
            writeln!(f, "|")?;
        }
        Ok(())
    }
}

/// Formats `value` as an integer with thousands separators.
pub fn format_count(value: f64) -> String {
    let mut digits = format!("{value:.0}");
    for position in (1..digits.len().saturating_sub(2)).rev().step_by(3) {
        digits.insert(position, ',');
    }
    digits
}

/// Formats `value`, followed by its percentage of `baseline`.
pub fn format_share(value: f64, baseline: f64) -> String {
    format!("{} ({:.0}%)", format_count(value), 100.0 * value / baseline)
}

pub fn format_duration(duration: Duration) -> String {
    match duration.as_secs_f64() * 1e6 {
        micros if micros < 10.0 => format!("{micros:.1} µs"),
        micros if micros < 1000.0 => format!("{micros:.0} µs"),
        micros if micros < 100_000.0 => format!("{:.2} ms", micros / 1000.0),
        micros => format!("{} ms", format_count(micros / 1000.0)),
    }
}

pub fn format_megabytes(bytes: u64) -> String {
    format!("{:.0} MB", bytes as f64 / 1e6)
}
