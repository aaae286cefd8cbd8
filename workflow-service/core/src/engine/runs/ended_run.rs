//! Changes the record of a run whose steps have ended.

use copse_core::Timestamp;
use copse_proto::v1;

use crate::{
    engine::{
        Cx, Engine,
        state::{
            archive::{self, RETENTION, StoredMessage},
            records::{LastRun, Phase},
            view,
        },
    },
    ids::{RunId, WorkflowId},
};

impl Engine {
    /// Applies `update_fn` to each stored copy of the releasing or finished run `id`.
    pub(crate) fn update_ended_run(
        &mut self,
        cx: &mut Cx,
        id: &RunId,
        update_fn: impl FnOnce(&mut v1::Run),
    ) {
        if let Some(Phase::Releasing(final_state)) = self.runs().get(id).map(|run| &run.phase) {
            let mut final_state = final_state.clone();
            update_fn(&mut final_state.progress);
            return self.set_phase(cx, id, Phase::Releasing(final_state));
        }
        let key = archive::get_run_key(id);
        let Some(mut record) = cx.get_archived::<StoredMessage<v1::Run>>(&key) else {
            return;
        };
        update_fn(&mut record.0);
        let workflow = WorkflowId::new(&record.0.workflow_id);
        let ended_at = Timestamp::from(record.0.ended_at.expect("a finished run has ended_at"));
        let expiry = Some(ended_at + RETENTION);
        cx.save_archive_row(key, &record, expiry);

        let summary = StoredMessage(view::summarize_run(record.0));
        if !summary.0.parent_run_id.is_empty() {
            let prefix = archive::get_children_prefix(&RunId::new(&summary.0.parent_run_id));
            cx.save_archive_row(prefix.with_part(id), &summary, None);
        }
        let history_key = self.get_history_key(&workflow, id);
        // The run has no history row if its workflow was deleted.
        if cx
            .get_archived::<StoredMessage<v1::Run>>(&history_key)
            .is_some()
        {
            cx.save_archive_row(history_key, &summary, expiry);
        }
        let last_run = self.last_runs().get(&workflow);
        if last_run.is_some_and(|last_run| last_run.summary.id == summary.0.id) {
            let summary = summary.0;
            self.put_last_run(cx, &workflow, Some(LastRun { ended_at, summary }));
        }
    }
}
