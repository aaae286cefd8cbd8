//! The stored tasks of the model classifier, indexed by their state.

use std::sync::Arc;

use copse_core::Timestamp;
use imbl::OrdSet;
use serde::{Deserialize, Serialize};

use super::{FastMap, Roster, RosterTransaction, ids::BotId, keys};

/// The stored classification task for one bot's role.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClassificationTask {
    /// A hash of the name, label and role to classify.
    #[serde(rename = "about")]
    pub role_hash: u64,
    #[serde(rename = "claims")]
    pub claim_count: u32,
    #[serde(rename = "progress")]
    pub state: ClassificationState,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ClassificationState {
    #[serde(rename = "Open")]
    Open,
    #[serde(rename = "Claimed")]
    Claimed {
        #[serde(rename = "until")]
        until: Timestamp,
    },
    #[serde(rename = "Answered")]
    Completed,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClassificationQueue {
    pub by_bot: FastMap<BotId, ClassificationTask>,
    open_tasks: OrdSet<BotId>,
    pub claimed_tasks: OrdSet<(Timestamp, BotId)>,
}

impl ClassificationQueue {
    /// Inserts, replaces or removes the task of `id` and updates the indexes. No other method
    /// mutates the tasks.
    pub(super) fn put(&mut self, id: &BotId, task: Option<ClassificationTask>) {
        match self.by_bot.remove(id).map(|former_task| former_task.state) {
            Some(ClassificationState::Open) => drop(self.open_tasks.remove(id)),
            Some(ClassificationState::Claimed { until }) => {
                drop(self.claimed_tasks.remove(&(until, id.clone())))
            }
            Some(ClassificationState::Completed) | None => {}
        }
        let Some(task) = task else { return };
        match task.state {
            ClassificationState::Open => drop(self.open_tasks.insert(id.clone())),
            ClassificationState::Claimed { until } => {
                drop(self.claimed_tasks.insert((until, id.clone())))
            }
            ClassificationState::Completed => {}
        }
        self.by_bot.insert(id.clone(), task);
    }
}

impl Roster {
    pub(crate) fn get_next_unclassified_bot(&self) -> Option<&BotId> {
        self.classification_queue
            .open_tasks
            .get_min()
            .filter(|_| self.settings.model_classify)
    }

    pub(crate) fn get_next_claim_expiry(&self) -> Option<Timestamp> {
        self.classification_queue
            .claimed_tasks
            .get_min()
            .map(|(until, _)| *until)
    }
}

impl RosterTransaction<'_> {
    pub(crate) fn write_classification_task(
        &mut self,
        id: &BotId,
        task: Option<ClassificationTask>,
    ) {
        match task {
            Some(task) => self
                .cx
                .save_row(keys::build_classification_task_key(id), &Arc::new(task)),
            None if self.classification_queue.by_bot.contains_key(id) => {
                self.cx.delete_row(keys::build_classification_task_key(id));
            }
            None => return,
        }
        self.roster.classification_queue.put(id, task);
    }
}
