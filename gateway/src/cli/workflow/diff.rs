//! Formats the difference between two workflows as a unified diff of their exports.

use std::time::Duration;

use console::Style;
use copse_client::workflow_file::export;
use copse_proto::v1::Workflow;
use similar::TextDiff;

use crate::cli::output::{self, Page};

/// After this time the diff is still correct, but may not be minimal.
const DIFF_TIMEOUT: Duration = Duration::from_secs(1);

/// Returns the diff from the stored version `old`, if any, to `new`. It is empty if they are equal.
pub fn format_diff(old: Option<&Workflow>, new: &Workflow, new_label: &str) -> String {
    let old_text = old.map(export::to_yaml).unwrap_or_default();
    let new_text = export::to_yaml(new);
    let old_label = old.map_or_else(|| "/dev/null".into(), format_label);
    let diff = TextDiff::configure()
        .timeout(DIFF_TIMEOUT)
        .diff_lines(old_text.as_str(), new_text.as_str());
    diff.unified_diff()
        .header(&old_label, new_label)
        .to_string()
}

pub fn format_label(workflow: &Workflow) -> String {
    format!("{}, version {}", workflow.id, workflow.version)
}

/// Appends `diff` to `page`, in color on a terminal.
pub fn append_diff(page: Page, diff: &str) -> Page {
    let lines = diff.lines().zip(output::escape_lines(diff));
    lines.fold(page, |page, (line, escaped_line)| {
        let style = match line.chars().next() {
            Some('+') => output::SUCCESS,
            Some('-') => output::FAILURE,
            Some('@') => output::ACTIVE,
            _ => Style::new(),
        };
        page.with_line(output::apply_style(escaped_line, style))
    })
}
