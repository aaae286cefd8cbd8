//! The positions of shared substrings in a stored step text.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A reference to a shared substring that was removed from a step text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Splice {
    /// The byte offset in the stored text at which the substring is inserted.
    #[serde(rename = "offset")]
    pub offset: usize,
    /// The substring's index in its run's `shared_texts`.
    #[serde(rename = "text_index")]
    pub text_index: u32,
}

/// The offsets needed to restore a step text from its stored form.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct TextLayout {
    #[serde(rename = "splices")]
    pub splices: Vec<Splice>,
    /// The byte range of each input's value in the restored text.
    #[serde(rename = "inputs")]
    pub inputs: Vec<(String, Range<usize>)>,
}

/// Returns `stored_text` with the substring `get_passage(text_index)` inserted at the `offset` of
/// each of `splices`.
pub fn restore_text<'a>(
    stored_text: &str,
    splices: &[Splice],
    get_passage: impl Fn(u32) -> &'a str,
) -> String {
    let mut parts = Vec::new();
    let mut start = 0;
    for splice in splices {
        parts.extend([
            &stored_text[start..splice.offset],
            get_passage(splice.text_index),
        ]);
        start = splice.offset;
    }
    parts.push(&stored_text[start..]);
    parts.concat()
}
