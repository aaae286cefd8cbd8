//! The stored settings of one namespace's trees.

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::roster::tool_names::DEFAULT_DENIED_TOOLS;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    #[serde(rename = "max_depth")]
    pub max_depth: u32,
    #[serde(rename = "max_children")]
    pub max_children: u32,
    /// The maximum number of bots, including archived bots and excluding run bots.
    #[serde(rename = "max_bots")]
    pub max_bots: u32,
    #[serde(rename = "auto_root")]
    pub auto_root: bool,
    #[serde(rename = "root_name")]
    pub root_name: SmolStr,
    #[serde(rename = "bypass_social")]
    pub bypass_social: bool,
    #[serde(rename = "burst_grouping")]
    pub burst_grouping: bool,
    #[serde(rename = "daily_tidy")]
    pub daily_tidy: bool,
    #[serde(rename = "idle_days")]
    pub idle_days: u32,
    #[serde(rename = "archive_idle_days")]
    pub archive_idle_days: u32,
    #[serde(rename = "merge_grace_days")]
    pub merge_grace_days: u32,
    #[serde(rename = "pin_days")]
    pub pin_days: u32,
    #[serde(rename = "model_classify")]
    pub model_classify: bool,
    #[serde(rename = "run_bot_denied_tools")]
    pub run_bot_denied_tools: Vec<SmolStr>,
    /// A copy of the workflow service's setting.
    #[serde(rename = "audit_retention_days")]
    pub audit_retention_days: u32,
}

impl Settings {
    /// The upper bound of `max_depth`. It also bounds every recursion over a branch.
    pub const MAX_DEPTH_LIMIT: u32 = 64;
    pub const MAX_CHILDREN_LIMIT: u32 = 100_000;
    pub const MAX_BOTS_LIMIT: u32 = 1_000_000;
    pub const MAX_DAYS: u32 = 36_500;
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            max_depth: 5,
            max_children: 8,
            max_bots: Self::MAX_BOTS_LIMIT,
            auto_root: true,
            root_name: SmolStr::new_static("Root"),
            bypass_social: false,
            burst_grouping: true,
            daily_tidy: true,
            idle_days: 14,
            archive_idle_days: 30,
            merge_grace_days: 1,
            pin_days: 14,
            model_classify: false,
            run_bot_denied_tools: DEFAULT_DENIED_TOOLS.map(SmolStr::new_static).into(),
            audit_retention_days: copse_core::audit::DEFAULT_RETENTION_DAYS,
        }
    }
}
