//! The stored records about workflows, other than their definitions.

use serde::{Deserialize, Serialize};

use crate::{graph::DEFAULT_CEILING, ids::RunId};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    #[serde(rename = "max_concurrent_ceiling")]
    pub max_concurrent_ceiling: u32,
    #[serde(rename = "audit_retention_days")]
    pub audit_retention_days: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            max_concurrent_ceiling: DEFAULT_CEILING,
            audit_retention_days: copse_core::audit::DEFAULT_RETENTION_DAYS,
        }
    }
}

/// The progress of a migration. Runs with an id after `last_migrated_run_id`, up to `final_run_id`,
/// still follow the previous version.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Migration {
    #[serde(rename = "migrated")]
    pub last_migrated_run_id: RunId,
    #[serde(rename = "last")]
    pub final_run_id: RunId,
}
