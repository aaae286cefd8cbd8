//! The text of edge labels, and estimates of text size.

use std::borrow::Cow;

use ::console::{measure_text_width, truncate_str};
use copse_client::format::get_action_at_max;
use copse_proto::v1::{Edge, Workflow};

use super::geometry::{Point, point};

pub const LABEL_HEIGHT: i32 = 18;
/// The maximum display width of an output name or value in a label.
const MAX_TERM_COLUMNS: usize = 16;

/// Returns the label of `edge`, followed by shorter alternatives. Empty for a plain edge.
pub fn format_edge_labels(workflow: &Workflow, edge: &Edge) -> Vec<String> {
    let truncate_term = |text| truncate_to_width(text, MAX_TERM_COLUMNS);
    let format_limit =
        |max: Option<u32>| max.map(|max| format!(" · max {max}")).unwrap_or_default();
    if let Some(spec) = &edge.r#loop {
        // A draft may omit `max`. With `until`, the limit is still needed, because "then" follows
        // it in the label.
        let limit_text = if spec.max.is_some() || spec.until.is_none() {
            format_limit(spec.max)
        } else {
            " · default max".to_owned()
        };
        let action = get_action_at_max(workflow, edge);
        let suffix = action.map_or_else(String::new, |action| format!(", then {action}"));
        match &spec.until {
            Some(until) => {
                let (output, eq) = (truncate_term(&until.output), truncate_term(&until.eq));
                vec![
                    format!("until {output} = {eq}{limit_text}{suffix}"),
                    format!("until {eq}{limit_text}{suffix}"),
                    format!("until {eq}, else {}", action.unwrap_or_default()),
                    format!("until {eq}"),
                ]
            }
            None => vec![format!("repeat{limit_text}{suffix}")],
        }
    } else if let Some(spec) = &edge.on_fail {
        let short_label = "on failure".to_owned();
        vec![short_label.clone() + &format_limit(spec.max), short_label]
    } else if let Some(when) = &edge.when {
        let (output, eq) = (truncate_term(&when.output), truncate_term(&when.eq));
        if when.otherwise {
            vec!["otherwise".to_owned(), "else".to_owned()]
        } else {
            vec![format!("{output} = {eq}"), eq.into_owned()]
        }
    } else {
        Vec::new()
    }
}

/// Returns the estimated size of a label. It is an overestimate, because the browser chooses the
/// font.
pub fn estimate_label_size(text: &str) -> Point {
    point(measure_text_width(text) as i32 * 6 + 14, LABEL_HEIGHT)
}

pub fn truncate_to_width(text: &str, max_columns: usize) -> Cow<'_, str> {
    if measure_text_width(text) > max_columns {
        truncate_str(text, max_columns, "…")
    } else {
        text.into()
    }
}
