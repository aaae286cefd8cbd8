//! Describes what an unfinished delegated task had achieved, so that its parent can use that.

use copse_core::text;

use super::{turn_text::append_results, turns::MAX_RESULT_CHARS};
use crate::{
    engine::{Engine, state::records::DelegationResult},
    ids::{RunId, StepId},
};

impl Engine {
    /// Returns the path of the workspace of `run` if that has work, and otherwise an empty string.
    pub(crate) fn get_work_path(&self, run: &RunId) -> String {
        let workspace = self.get_workspace(run);
        let workspace = workspace.filter(|workspace| workspace.has_work);
        workspace.map_or_else(String::new, |workspace| workspace.path.clone())
    }

    /// Returns the text that follows the cause of the failure of the delegated `run`: where its
    /// files are, and the results of its own delegations. It is empty if there are neither.
    pub(crate) fn describe_partial_work(&self, run: &RunId) -> String {
        let (mut description, mut results) = (String::new(), String::new());
        let path = self.get_work_path(run);
        if !path.is_empty() {
            description += &format!("\nIts files were not merged. They are in {path:?}.");
        }
        for (node_id, _) in self.nodes().entries(run) {
            let turns = self.collect_results(&StepId::new(run, node_id));
            for (delegation, result) in &turns.reported {
                let (name, path) = (&delegation.bot_name, &delegation.work_path);
                if matches!(result, DelegationResult::Completed(_)) && !path.is_empty() {
                    description += &format!(
                        "\nThe files of its child {name:?} are in {path:?}, unless it merged them."
                    );
                }
            }
            append_results(&mut results, &turns);
        }
        if !results.is_empty() {
            description += "\nIts own delegations had these results:\n";
            description += &results;
        }
        text::truncate_with_ellipsis(description.trim_end(), MAX_RESULT_CHARS)
    }
}
