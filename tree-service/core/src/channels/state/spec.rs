//! A channel's spec: the defaults for a root channel, and the overrides allowed in a child.

use std::time::Duration;

use copse_core::{Error, Result, SmolStr, limit, limit::check_range, parse_duration, text};
use copse_proto::v1::ChannelSpec;
use serde::{Deserialize, Serialize};

use crate::channels::MAX_GOAL_CHARS;

const MAX_ENTRIES: usize = 32;
const MAX_ENTRY_CHARS: usize = 2000;
const MIN_CADENCE: Duration = Duration::from_secs(1);
const MAX_CADENCE: Duration = Duration::from_hours(24);
/// The number of cadence intervals without contact after which an agent is presumed dead.
const MAX_MISSED_CADENCES: u32 = 5;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    #[serde(rename = "mission")]
    pub mission: SmolStr,
    #[serde(rename = "rules")]
    pub rules: Vec<SmolStr>,
    #[serde(rename = "links")]
    pub links: Vec<SmolStr>,
    #[serde(rename = "budgets")]
    pub budgets: Budgets,
    #[serde(rename = "cadence")]
    pub cadence: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Budgets {
    #[serde(rename = "depth")]
    pub max_depth: u32,
    #[serde(rename = "children")]
    pub max_children: u32,
    #[serde(rename = "channels")]
    pub max_channels: u32,
    #[serde(rename = "tokens")]
    pub max_tokens: Option<u64>,
    #[serde(rename = "cost_micros")]
    pub max_cost_micros: Option<u64>,
}

impl Budgets {
    const MAX: Self = Self {
        max_depth: 8,
        max_children: 255,
        max_channels: 10_000,
        max_tokens: None,
        max_cost_micros: None,
    };
}

impl Spec {
    const DEFAULT: Self = Self {
        mission: SmolStr::new_static(""),
        rules: Vec::new(),
        links: Vec::new(),
        budgets: Budgets {
            max_depth: 3,
            max_children: 16,
            max_channels: 256,
            ..Budgets::MAX
        },
        cadence: Duration::from_mins(1),
    };

    pub fn from_request(overrides: &ChannelSpec) -> Result<Self> {
        Self::DEFAULT.apply_overrides(overrides, 0, Budgets::MAX)
    }

    pub fn derive_child(&self, overrides: &ChannelSpec, depth: u32) -> Result<Self> {
        let spec = self.apply_overrides(overrides, depth, self.budgets)?;
        if spec.cadence != self.cadence {
            let description = format!("is {:?} throughout this tree; leave it out", self.cadence);
            return Err(Error::invalid_field("spec.status_cadence", description));
        }
        Ok(spec)
    }

    pub fn get_liveness_timeout(&self) -> Duration {
        self.cadence * MAX_MISSED_CADENCES
    }

    fn apply_overrides(
        &self,
        overrides: &ChannelSpec,
        depth: u32,
        max_budgets: Budgets,
    ) -> Result<Self> {
        let to_range = |max: Option<u64>| 0..=max.unwrap_or(u64::MAX);
        let (token_range, cost_range) = (
            to_range(max_budgets.max_tokens),
            to_range(max_budgets.max_cost_micros),
        );
        let base_budgets = self.budgets;
        let budgets = Budgets {
            max_depth: check_range(
                "spec.max_depth",
                overrides.max_depth,
                depth..=max_budgets.max_depth,
            )?
            .unwrap_or(base_budgets.max_depth),
            max_children: check_range(
                "spec.max_children",
                overrides.max_children,
                0..=max_budgets.max_children,
            )?
            .unwrap_or(base_budgets.max_children),
            max_channels: check_range(
                "spec.max_channels",
                overrides.max_channels,
                1..=max_budgets.max_channels,
            )?
            .unwrap_or(base_budgets.max_channels),
            max_tokens: check_range("spec.max_tokens", overrides.max_tokens, token_range)?
                .or(base_budgets.max_tokens),
            max_cost_micros: check_range(
                "spec.max_cost_micros",
                overrides.max_cost_micros,
                cost_range,
            )?
            .or(base_budgets.max_cost_micros),
        };
        let cadence = overrides.status_cadence;
        Ok(Self {
            mission: match text::check_length("spec.mission", &overrides.mission, MAX_GOAL_CHARS)? {
                "" => self.mission.clone(),
                mission => mission.into(),
            },
            rules: parse_entries("spec.rules", &overrides.rules, &self.rules)?,
            links: parse_entries("spec.links", &overrides.links, &self.links)?,
            budgets,
            cadence: parse_duration("spec.status_cadence", cadence, MIN_CADENCE, MAX_CADENCE)?
                .unwrap_or(self.cadence),
        })
    }
}

fn parse_entries(
    field: &str,
    overrides: &[String],
    inherited_entries: &[SmolStr],
) -> Result<Vec<SmolStr>> {
    if overrides.is_empty() {
        return Ok(inherited_entries.to_vec());
    }
    limit::check_entry_count(field, overrides.len(), MAX_ENTRIES)?;
    let parse_entry = |(index, entry): (usize, &String)| {
        Ok(text::check_length(&format!("{field}[{index}]"), entry, MAX_ENTRY_CHARS)?.into())
    };
    overrides.iter().enumerate().map(parse_entry).collect()
}

impl From<&Spec> for ChannelSpec {
    fn from(spec: &Spec) -> Self {
        Self {
            mission: spec.mission.to_string(),
            rules: spec.rules.iter().map(SmolStr::to_string).collect(),
            links: spec.links.iter().map(SmolStr::to_string).collect(),
            max_depth: Some(spec.budgets.max_depth),
            max_children: Some(spec.budgets.max_children),
            max_channels: Some(spec.budgets.max_channels),
            max_tokens: spec.budgets.max_tokens,
            max_cost_micros: spec.budgets.max_cost_micros,
            status_cadence: spec.cadence.try_into().ok(),
        }
    }
}
