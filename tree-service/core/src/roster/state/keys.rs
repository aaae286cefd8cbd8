//! The keys of the roster's rows. `storage.rs` documents the record type of each key.

use copse_core::state::{Key, RowClass};

use super::ids::{BotId, JobId, ReorgId, RunId};

pub const SETTINGS: &str = "settings";
pub const BOT: &str = "bot";
pub const ACTIVITY: &str = "activity";
const ENDED_TURNS: &str = "ended";
pub const EXPIRED_NOTICE: &str = "forgotten";
pub const LEASE: &str = "lease";
pub const CLASSIFICATION_TASK: &str = "question";
pub const REORG: &str = "reorg";
pub const PART: &str = "part";
pub const JOB: &str = "job";
const JOB_RESPONSE: &str = "response";
pub const BACKLOG: &str = "backlog";
pub const TIDY: &str = "tidy";
const RELEASE_TOMBSTONE: &str = "released";

pub fn classify_rows(kind: &str) -> RowClass {
    match kind {
        // A backup's runs are from another moment, so the workflow service leases them again.
        LEASE | RELEASE_TOMBSTONE => RowClass::Derived,
        ENDED_TURNS | TIDY => RowClass::Incidental,
        _ => RowClass::Content,
    }
}

pub fn build_settings_key() -> Key {
    Key::new(SETTINGS)
}

pub fn build_bot_key(id: &BotId) -> Key {
    Key::new(BOT).with_part(id)
}

pub fn build_activity_key(id: &BotId) -> Key {
    Key::new(ACTIVITY).with_part(id)
}

pub fn build_ended_turns_key(id: &BotId) -> Key {
    Key::new(ENDED_TURNS).with_part(id)
}

pub fn build_expired_notice_key() -> Key {
    Key::new(EXPIRED_NOTICE)
}

pub fn build_lease_key(run: &RunId) -> Key {
    Key::new(LEASE).with_part(run)
}

pub fn build_classification_task_key(id: &BotId) -> Key {
    Key::new(CLASSIFICATION_TASK).with_part(id)
}

pub fn build_reorg_key(number: u64) -> Key {
    Key::new(REORG).with_part(number.to_string())
}

pub fn build_part_key(id: &ReorgId, index: u32) -> Key {
    Key::new(PART).with_part(id).with_part(index.to_string())
}

pub fn build_job_key() -> Key {
    Key::new(JOB)
}

pub fn build_job_response_key(id: &JobId) -> Key {
    Key::new(JOB_RESPONSE).with_part(id)
}

pub fn build_backlog_key() -> Key {
    Key::new(BACKLOG)
}

pub fn build_schedule_key() -> Key {
    Key::new(TIDY)
}

pub fn build_release_key(run: &RunId) -> Key {
    Key::new(RELEASE_TOMBSTONE).with_part(run)
}
