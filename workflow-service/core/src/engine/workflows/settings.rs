//! The namespace's ceiling on `max_concurrent`, and the retention of its audit events.

use copse_core::{Error, Result, audit, limit};
use copse_proto::v1::{self, ErrorReason};

use crate::{
    engine::{Cx, Engine, state::records::Settings},
    graph::{self, DEFAULT_CEILING, MAX_CEILING},
};

const AUDIT_RETENTION_NAMES: [&str; 2] = ["audit_retention_days", "auditRetentionDays"];

/// Returns whether `request` sets or clears `audit_retention_days`.
pub fn sets_audit_retention(request: &v1::UpdateWorkflowSettingsRequest) -> bool {
    let is_retention = |field: &String| AUDIT_RETENTION_NAMES.contains(&field.as_str());
    request.audit_retention_days.is_some() || request.clear.iter().any(is_retention)
}

impl Engine {
    pub fn update_settings(
        &mut self,
        cx: &mut Cx,
        request: &v1::UpdateWorkflowSettingsRequest,
    ) -> Result<v1::WorkflowSettings> {
        let old_settings = self.get_settings();
        let mut ceiling = old_settings.max_concurrent_ceiling;
        let mut retention_days = old_settings.audit_retention_days;
        for field in &request.clear {
            match field.as_str() {
                "max_concurrent_ceiling" | "maxConcurrentCeiling" => ceiling = DEFAULT_CEILING,
                name if AUDIT_RETENTION_NAMES.contains(&name) => {
                    retention_days = audit::DEFAULT_RETENTION_DAYS;
                }
                _ => {
                    let names = "max_concurrent_ceiling or audit_retention_days";
                    return Err(Error::cannot_clear(field, names));
                }
            }
        }
        let (requested_days, range) = (request.audit_retention_days, audit::RETENTION_DAYS_RANGE);
        let requested_days = limit::check_range("audit_retention_days", requested_days, range)?;
        let retention_days = requested_days.unwrap_or(retention_days);
        let ceiling = request.max_concurrent_ceiling.unwrap_or(ceiling);
        let allowed_range = DEFAULT_CEILING..=MAX_CEILING;
        limit::check_range("max_concurrent_ceiling", Some(ceiling), allowed_range)?;
        let mut definitions = self.workflows().values().map(|graph| &graph.definition);
        if let Some(exceeding_workflow) =
            definitions.find(|workflow| workflow.max_concurrent() > ceiling)
        {
            let (id, max_concurrent) =
                (&exceeding_workflow.id, exceeding_workflow.max_concurrent());
            let message =
                format!("{id} has a max_concurrent of {max_concurrent}; lower that first");
            return Err(Error::new(ErrorReason::LimitAlreadyExceeded, message));
        }
        if ceiling != old_settings.max_concurrent_ceiling
            || retention_days != old_settings.audit_retention_days
        {
            let settings = Settings {
                max_concurrent_ceiling: ceiling,
                audit_retention_days: retention_days,
            };
            self.put_settings(cx, settings);
        }
        Ok(self.get_settings())
    }

    /// Checks `max_concurrent` again, because `definition` was validated outside the commit and the
    /// ceiling may have been lowered since.
    pub(super) fn check_ceiling(&self, definition: &v1::Workflow) -> Result<()> {
        let ceiling = self.get_settings().max_concurrent_ceiling;
        if definition.max_concurrent() > ceiling {
            graph::validate_with_ceiling(definition.clone(), ceiling)?;
        }
        Ok(())
    }
}
