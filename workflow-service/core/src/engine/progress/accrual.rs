//! Adds usage to the runs that it counts against.

use copse_core::usage::Usage;
use copse_proto::v1;

use crate::{
    engine::{Cx, Engine, state::records::RunUsage, telemetry::STEP_USAGE},
    ids::RunId,
};

/// The runs in progress whose usage has increased, each before its ancestors.
pub type ChargedRuns = Vec<RunId>;

impl Engine {
    /// Adds `increment` to the usage of `run` and of its ancestors. If one of those was retried,
    /// `increment` also counts against its retries. Every usage change goes through this method.
    pub(super) fn accrue_usage(
        &mut self,
        cx: &mut Cx,
        run: &RunId,
        increment: Usage,
    ) -> ChargedRuns {
        let mut charged_runs = ChargedRuns::new();
        if increment == Usage::default() {
            return charged_runs;
        }
        STEP_USAGE.add_usage(cx, increment);
        let mut next_id = Some(run.clone());
        while let Some(id) = next_id {
            let add_usage = |record: &mut RunUsage| record.usage += increment;
            let links = self.update_usage(cx, &id, &mut charged_runs, add_usage);
            let mut next_retry_id = links.retried_by;
            while let Some(retry_id) = next_retry_id {
                let add_usage = |record: &mut RunUsage| record.retried_usage += increment;
                next_retry_id = self
                    .update_usage(cx, &retry_id, &mut charged_runs, add_usage)
                    .retried_by;
            }
            next_id = links.parent;
        }
        charged_runs
    }

    /// Applies `update_fn` to the usage of run `id`, and appends `id` to `charged_runs` if its steps
    /// have not ended.
    fn update_usage(
        &mut self,
        cx: &mut Cx,
        id: &RunId,
        charged_runs: &mut ChargedRuns,
        update_fn: impl FnOnce(&mut RunUsage),
    ) -> RunLinks {
        if self.is_in_progress(id) {
            let mut record = self.get_run_usage(id);
            update_fn(&mut record);
            self.put_run_usage(cx, id, Some(record));
            self.emit_usage_change(cx, id, record.usage);
            charged_runs.push(id.clone());
            return RunLinks {
                parent: self.get_parent_id(id).cloned(),
                retried_by: None,
            };
        }
        let Ok(run) = self.find_run(cx, id) else {
            return RunLinks::default();
        };
        let mut record = RunUsage::from(&run);
        update_fn(&mut record);
        self.update_ended_run(cx, id, |run| record.write_to_view(run));
        let parse_id = |id: &str| (!id.is_empty()).then(|| RunId::new(id));
        RunLinks {
            parent: parse_id(&run.parent_run_id),
            retried_by: parse_id(&run.retried_by),
        }
    }
}

/// The other runs that a run's usage counts against.
#[derive(Default)]
struct RunLinks {
    parent: Option<RunId>,
    retried_by: Option<RunId>,
}

impl From<&v1::Run> for RunUsage {
    fn from(run: &v1::Run) -> Self {
        Self {
            usage: run.usage.unwrap_or_default().into(),
            retried_usage: run.retried_usage.unwrap_or_default().into(),
            ..Self::default()
        }
    }
}

impl RunUsage {
    /// Returns the usage that counts against the run's budget.
    pub(crate) fn get_total(&self) -> Usage {
        self.usage + self.retried_usage
    }

    pub(crate) fn write_to_view(&self, run: &mut v1::Run) {
        run.usage = Some(self.usage.into());
        run.retried_usage =
            (self.retried_usage != Usage::default()).then(|| self.retried_usage.into());
    }
}
