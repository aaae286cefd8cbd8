//! Follow-up work that exceeded its command's work budget, and continues in later commits.

use std::sync::Arc;

use copse_core::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Roster, RosterTransaction, ids::Serial, keys};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Backlog {
    #[serde(rename = "due_at")]
    due_at: Timestamp,
    /// The position at which the retry of the waiting branches resumes.
    #[serde(rename = "admission")]
    pub admission_cursor: Option<AdmissionCursor>,
    /// The serial of the next bot to consider for the classifier, after `model_classify` was
    /// enabled.
    #[serde(rename = "classification")]
    pub classification_cursor: Option<Serial>,
}

impl Backlog {
    fn is_empty(&self) -> bool {
        self.admission_cursor.is_none() && self.classification_cursor.is_none()
    }
}

/// The position of a pass over the waiting branches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AdmissionCursor {
    #[serde(rename = "next")]
    pub next_serial: Serial,
    #[serde(rename = "miss_count")]
    pub failure_count: usize,
}

impl Roster {
    pub(crate) fn get_backlog_deadline(&self) -> Option<Timestamp> {
        (!self.backlog.is_empty()).then_some(self.backlog.due_at)
    }
}

impl RosterTransaction<'_> {
    pub(crate) fn update_backlog(&mut self, update_fn: impl FnOnce(&mut Backlog)) {
        let mut backlog = self.backlog;
        update_fn(&mut backlog);
        if backlog == self.backlog {
            return;
        }
        if backlog.is_empty() {
            self.roster.backlog = Backlog::default();
            self.cx.delete_row(keys::build_backlog_key());
        } else {
            backlog.due_at = self.cx.now();
            self.roster.backlog = backlog;
            self.cx
                .save_row(keys::build_backlog_key(), &Arc::new(backlog));
        }
    }
}
