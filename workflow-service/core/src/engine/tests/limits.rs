//! Per-namespace limits.

use super::prelude::*;
use crate::engine::{hosts::heartbeat::MAX_HEARTBEATS, workflows::save::MAX_WORKFLOWS};

#[test]
fn a_heartbeat_over_the_limit_is_rejected_and_known_hosts_continue() {
    let mut fixture = EngineFixture::new();
    let fill_result = fixture.store.write(|engine, cx| {
        (0..MAX_HEARTBEATS).try_for_each(|index| {
            engine.record_heartbeat(cx, &index.to_string().as_str().into(), Some(MINUTE))
        })
    });
    fill_result.unwrap();
    let mut send_heartbeat = |host: &str, timeout| {
        let result = fixture
            .store
            .write(|engine, cx| engine.record_heartbeat(cx, &host.into(), timeout));
        result.map_err(|error| error.reason)
    };
    assert_eq!(
        send_heartbeat("new", Some(MINUTE)),
        Err(ErrorReason::LimitReached)
    );
    assert_eq!(send_heartbeat("new", None), Ok(()));
    assert_eq!(send_heartbeat("7", Some(SECOND)), Ok(()));
}

#[test]
fn a_workflow_over_the_limit_is_rejected_and_existing_ones_can_be_changed() {
    let mut fixture = EngineFixture::new();
    let template = crate::graph::validate_workflow(WorkflowBuilder::new("a").0).unwrap();
    let build_workflow = |id: &str, name: &str| v1::Workflow {
        id: id.into(),
        name: name.into(),
        ..template.clone()
    };
    let fill_result = fixture.store.write(|engine, cx| {
        for id in (engine.workflows().len()..MAX_WORKFLOWS).map(|index| format!("w{index}")) {
            engine.save_workflow(cx, &build_workflow(&id, &id), None)?;
        }
        Ok(())
    });
    fill_result.unwrap();
    let mut save_workflow = |id| {
        let save_result = fixture
            .store
            .write(|engine, cx| engine.save_workflow(cx, &build_workflow(id, "New"), None));
        save_result.map(drop).map_err(|error| error.reason)
    };
    assert_eq!(save_workflow("new"), Err(ErrorReason::LimitReached));
    assert_eq!(save_workflow("w100"), Ok(()));
}
