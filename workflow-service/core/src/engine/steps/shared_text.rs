//! Long substrings of step texts, such as a brief or an input, deduplicated per run.
//!
//! An assignment and an attempt record store a step's text without these substrings, and a list of
//! splices that restores it. A substring is an in-memory row until the run's steps have ended, and
//! an archive row until the run expires.

use std::sync::Arc;

use super::prompt::StepText;
use crate::{
    engine::{
        Cx, Engine,
        state::{
            archive,
            records::{Splice, TextLayout},
        },
    },
    ids::RunId,
};

impl Engine {
    /// Interns each of `step_text.long_passages` for `run`. Returns the remaining text and the
    /// `TextLayout` that restores it, which is `None` if `long_passages` is empty.
    pub(super) fn share_text(
        &mut self,
        cx: &mut Cx,
        run: &RunId,
        step_text: &StepText,
    ) -> (Arc<str>, Option<Arc<TextLayout>>) {
        if step_text.long_passages.is_empty() {
            return (step_text.text.as_str().into(), None);
        }
        let (mut stored_text, mut splices, mut start) = (String::new(), Vec::new(), 0);
        for range in &step_text.long_passages {
            stored_text.push_str(&step_text.text[start..range.start]);
            splices.push(Splice {
                offset: stored_text.len(),
                text_index: self.intern_passage(cx, run, &step_text.text[range.clone()]),
            });
            start = range.end;
        }
        stored_text.push_str(&step_text.text[start..]);
        let inputs = step_text.inputs.clone();
        (
            stored_text.into(),
            Some(Arc::new(TextLayout { splices, inputs })),
        )
    }

    fn intern_passage(&mut self, cx: &mut Cx, run: &RunId, passage: &str) -> u32 {
        let existing_index = self
            .shared_texts()
            .entries(run)
            .find_map(|(index, text)| (text.as_str() == passage).then_some(*index));
        existing_index.unwrap_or_else(|| {
            let index = self.shared_texts().count(run) as u32;
            cx.save_archive_row(archive::get_shared_text_key(run, index), &passage, None);
            self.put_shared_text(cx, run, index, Some(passage.into()));
            index
        })
    }
}
