//! The stored records of usage and transcripts. They are separate from the rows of runs and nodes,
//! because they change with every progress report.

use copse_core::{Timestamp, budget::Budget, usage::Usage};
use serde::{Deserialize, Serialize};

/// The usage and budget of a run whose steps have not ended. A run with neither has no row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunUsage {
    /// The usage of the run's attempts and of its descendants.
    #[serde(rename = "usage", with = "copse_core::usage::protobuf")]
    pub usage: Usage,
    /// The usage of the earlier runs in the run's chain of retries.
    #[serde(rename = "retried_usage", with = "copse_core::usage::protobuf")]
    pub retried_usage: Usage,
    /// The limits that replace those of the workflow's budget.
    #[serde(
        rename = "budget",
        default,
        skip_serializing_if = "Budget::is_unlimited"
    )]
    pub budget_overrides: Budget,
}

/// What the host has reported for an attempt in progress. The row exists from the first report
/// with usage or transcript entries until the attempt ends.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AttemptProgress {
    /// The attempt's total usage, which is already included in its run's.
    #[serde(rename = "usage")]
    pub usage: Option<Usage>,
    #[serde(rename = "transcript")]
    pub transcript: TranscriptIndex,
}

/// Locates the entries of one transcript in the archive. Its size is bounded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TranscriptIndex {
    /// The offset after the last entry.
    #[serde(rename = "end_offset")]
    pub end_offset: u32,
    /// The first offset of each retained segment, in ascending order.
    #[serde(rename = "segments")]
    pub segment_offsets: Vec<u32>,
    #[serde(rename = "last_segment_bytes")]
    pub last_segment_bytes: usize,
    /// The tool calls that have no result yet, oldest first.
    #[serde(rename = "open_calls")]
    pub open_calls: Vec<OpenToolCall>,
}

/// A tool call whose span is exported when its result arrives.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenToolCall {
    #[serde(rename = "id")]
    pub id: String,
    #[serde(rename = "tool")]
    pub tool: String,
    #[serde(rename = "started_at")]
    pub started_at: Timestamp,
    /// The offset of the call's entry, which has its input.
    #[serde(rename = "offset")]
    pub offset: u32,
    /// The chunk that contains that entry.
    #[serde(rename = "chunk")]
    pub chunk_id: ChunkId,
}

/// Identifies the archive row of consecutive entries from one report.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChunkId {
    #[serde(rename = "segment")]
    pub segment_offset: u32,
    /// The offset after the chunk's last entry.
    #[serde(rename = "end_offset")]
    pub end_offset: u32,
}
