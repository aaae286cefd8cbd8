//! A workflow's history has its last versions, for as long as the workflow exists.

use copse_core::state::{Key, TestStore};

use super::prelude::*;
use crate::engine::{
    ClearMode, Engine,
    state::{
        archive::StoredMessage,
        version_history::{self, MAX_VERSIONS},
    },
};

/// Returns the archive keys of `store`, apart from the histories of the workflows that exist.
pub fn list_keys_outside_histories(store: &TestStore<Engine>) -> Vec<&Key> {
    let ids = store.state().workflows().keys();
    let prefixes: Vec<_> = ids.map(version_history::get_versions_prefix).collect();
    let mut keys = store.list_archive_keys();
    keys.retain(|key| !prefixes.iter().any(|prefix| key.is_within(prefix)));
    keys
}

fn save_description(fixture: &mut EngineFixture, id: &str, description: &str) {
    let builder = WorkflowBuilder::new("a").with_id(id);
    let builder = builder.modify_workflow(|workflow| workflow.description = description.into());
    fixture.save_workflow(builder).unwrap();
}

fn get_definition(fixture: &EngineFixture, id: &str, version: u64) -> Option<v1::Workflow> {
    let key = version_history::get_definition_key(&id.into(), version);
    fixture
        .store
        .get_archived(&key)
        .map(StoredMessage::into_inner)
}

#[test]
fn a_history_is_bounded_never_expires_and_is_deleted_with_its_workflow() {
    let mut fixture = EngineFixture::new();
    for version in 1..=MAX_VERSIONS + 2 {
        save_description(&mut fixture, "flow", &version.to_string());
    }
    save_description(&mut fixture, "flow", "102");
    fixture.advance_time(400 * DAY);
    let prefix = version_history::get_entries_prefix(&"flow".into());
    let entries: Vec<(_, StoredMessage<v1::WorkflowVersion>)> = fixture.store.scan_archive(&prefix);
    let versions = entries
        .iter()
        .map(|(_, StoredMessage(entry))| entry.version);
    assert!(versions.eq(3..=102));
    assert_eq!(get_definition(&fixture, "flow", 2), None);
    assert_eq!(
        get_definition(&fixture, "flow", 3).unwrap().description,
        "3"
    );
    assert_eq!(
        fixture.store.list_archive_keys().len(),
        2 * MAX_VERSIONS - 1
    );

    fixture.clear_lane("flow", ClearMode::Delete);
    let keys = fixture.store.list_archive_keys();
    assert!(
        keys.iter()
            .all(|key| !key.as_str().starts_with("versions/"))
    );
}

#[test]
fn a_version_without_an_entry_is_kept_when_it_is_replaced() {
    let mut fixture = EngineFixture::new();
    let original = fixture.store.state().workflows()["weekly"]
        .definition
        .clone();
    save_description(&mut fixture, "weekly", "Edited");
    fixture.advance_time(400 * DAY);
    assert_eq!(get_definition(&fixture, "weekly", 1), Some(original));
}
