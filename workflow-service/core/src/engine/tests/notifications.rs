//! Notifications: their events, their payloads and the outbox.

use copse_core::Result;
use copse_proto::v1::NotificationEvent;
use serde_json::Value;

use super::prelude::*;
use crate::{
    engine::{
        CLAIM_TIMEOUT, EndpointCommand, NotificationBatch,
        triggers::outbox::MAX_PENDING_NOTIFICATIONS,
    },
    ids::EndpointId,
};

impl EngineFixture {
    pub fn save_endpoint(&mut self, id: &str, events: &[NotificationEvent]) -> Result<String> {
        self.save_endpoint_for(id, events, Vec::new())
    }

    fn save_endpoint_for(
        &mut self,
        id: &str,
        events: &[NotificationEvent],
        workflows: Vec<String>,
    ) -> Result<String> {
        let command = EndpointCommand {
            request: v1::SaveNotificationEndpointRequest {
                id: id.into(),
                url: "http://127.0.0.1/private-path".into(),
                events: events.iter().map(|&event| event.into()).collect(),
                workflows,
                console_url: "http://127.0.0.1/@default".into(),
                secret: String::new(),
            },
            origin: "http://127.0.0.1".into(),
            generated_secret: format!("private-{}", self.store.revision()),
        };
        Ok(self
            .apply_command(|engine, cx| engine.save_endpoint(cx, &command))?
            .secret)
    }

    fn claim_notifications(&mut self) -> Vec<NotificationBatch> {
        self.apply_infallible_command(|engine, cx| engine.claim_notifications(cx))
    }

    fn record_result(&mut self, batch: &NotificationBatch, result: Result<(), &str>) {
        let results = vec![result.map_err(String::from); batch.notifications.len()];
        self.apply_infallible_command(|engine, cx| engine.record_deliveries(cx, batch, &results));
    }

    /// Accepts every due notification, and returns the payloads.
    pub fn deliver_notifications(&mut self) -> Vec<Value> {
        let mut payloads = Vec::new();
        for batch in self.claim_notifications() {
            self.record_result(&batch, Ok(()));
            let bodies = batch
                .notifications
                .iter()
                .map(|(_, notification)| &notification.body);
            payloads.extend(bodies.map(|body| serde_json::from_str::<Value>(body).unwrap()));
        }
        payloads
    }

    /// Like [`Self::deliver_notifications`], but returns the types: `"run.failed test"`.
    pub fn deliver_event_types(&mut self) -> String {
        let payloads = self.deliver_notifications();
        let types = payloads
            .iter()
            .map(|payload| payload["type"].as_str().unwrap());
        types.collect::<Vec<_>>().join(" ")
    }

    fn send_test_notification(&mut self, id: &str) {
        self.apply_command(|engine, cx| engine.send_test_notification(cx, &id.into()))
            .unwrap();
    }

    fn get_endpoint(&self) -> v1::NotificationEndpoint {
        self.store.state().list_endpoints().remove(0)
    }
}

#[test]
fn each_result_is_reported_once_to_its_subscribers() {
    use NotificationEvent::{RunEnded, RunFailed};
    for (events, expected) in [
        (&[][..], "run.failed run.needs_human run.halted"),
        (&[RunFailed], "run.failed"),
        (
            &[RunFailed, RunEnded],
            "run.completed run.failed run.needs_human run.halted run.stopped",
        ),
    ] {
        let builder = WorkflowBuilder::new("a").with_output("a", "verdict");
        let mut fixture = EngineFixture::with_workflow(builder.with_max_concurrent(1));
        fixture.save_endpoint("chat", events).unwrap();
        fixture
            .save_endpoint_for("other", &[RunEnded], vec!["Weekly report".into()])
            .unwrap();
        for reply in [
            build_reply("pass"),
            build_failed_reply("it broke"),
            build_reply("EARLY-END needs-human"),
            build_reply("reject"),
        ] {
            fixture.start_run("task");
            fixture.send_reply("a", reply);
        }
        let started_run = fixture.start_run("started");
        fixture.start_run("queued");
        fixture.stop_run();
        fixture.select_run(&started_run).stop_run();
        assert_eq!(fixture.deliver_event_types(), expected);
        assert_eq!(fixture.deliver_event_types(), "");
    }
}

#[test]
fn an_approval_has_a_link_and_a_text_that_slack_does_not_interpret() {
    let builder = WorkflowBuilder::new("ask").with_approval("ask");
    let mut fixture = EngineFixture::with_workflow(
        builder.modify_node("ask", |node| node.prompt = "Ship\nit?".into()),
    );
    fixture.save_endpoint("chat", &[]).unwrap();
    let run_id = fixture.start_run("<!channel> R&D");
    let payload = fixture.deliver_notifications().remove(0);
    let url = format!("http://127.0.0.1/@default/run/{run_id}");
    assert_eq!(
        payload["text"],
        format!("flow: \"&lt;!channel&gt; R&amp;D\" waits for an approval at ask: Ship it?\n{url}")
    );
    assert_eq!(payload["type"], "approval.requested");
    assert_eq!(payload["timestamp"], "2027-01-15T08:00:00Z");
    assert_eq!(payload["data"]["title"], "<!channel> R&D");
    assert_eq!(payload["data"]["url"], url);
}

#[test]
fn a_claim_excludes_other_replicas_until_it_expires() {
    let mut fixture = EngineFixture::new();
    fixture.save_endpoint("chat", &[]).unwrap();
    fixture.send_test_notification("chat");
    assert!(fixture.store.get_next_deadline().is_some());
    let stale_batch = fixture.claim_notifications().remove(0);
    fixture.send_test_notification("chat");
    assert!(fixture.claim_notifications().is_empty());
    fixture.restart_service(CLAIM_TIMEOUT);
    fixture.advance_time(SECOND);
    let batch = fixture.claim_notifications().remove(0);
    assert_eq!(batch.notifications[..1], stale_batch.notifications);
    fixture.record_result(&stale_batch, Ok(()));
    assert!(fixture.claim_notifications().is_empty());
    fixture.record_result(&batch, Ok(()));
    assert_eq!(
        (
            fixture.get_endpoint().delivered_count,
            fixture.get_endpoint().pending_count
        ),
        (2, 0)
    );
    assert_eq!(fixture.store.get_next_deadline(), None);
}

#[test]
fn a_rejected_notification_backs_off_without_blocking_others_and_expires() {
    let mut fixture = EngineFixture::new();
    fixture.save_endpoint("chat", &[]).unwrap();
    fixture.send_test_notification("chat");
    let (start, mut delays) = (fixture.store.now(), Vec::new());
    loop {
        let batch = fixture.claim_notifications().remove(0);
        fixture.record_result(&batch, Err("the response is 500"));
        let Some(deadline) = fixture.store.get_next_deadline() else {
            break;
        };
        delays.push(deadline.duration_since(fixture.store.now()).as_secs());
        if delays.len() == 10 {
            fixture.send_test_notification("chat");
            fixture.advance_time(SECOND);
            assert_eq!(fixture.deliver_event_types(), "test");
        }
        fixture.advance_time(deadline.duration_since(fixture.store.now()));
    }
    assert_eq!(
        (&delays[..4], delays.last()),
        (&[1, 2, 4, 8][..], Some(&3600))
    );
    assert_eq!(
        fixture.store.now().duration_since(start).as_secs() / 3600,
        72
    );
    let endpoint = fixture.get_endpoint();
    assert_eq!(
        (
            endpoint.delivered_count,
            endpoint.pending_count,
            endpoint.dropped_count
        ),
        (1, 0, 1)
    );
    assert_eq!(endpoint.last_error, "the response is 500");
}

#[test]
fn an_outbox_is_bounded_and_is_deleted_with_its_endpoint() {
    let mut fixture = EngineFixture::new();
    let id = EndpointId::new("chat");
    fixture.save_endpoint("chat", &[]).unwrap();
    fixture.apply_infallible_command(|engine, cx| {
        for _ in 0..=MAX_PENDING_NOTIFICATIONS {
            engine.send_test_notification(cx, &id).unwrap();
        }
    });
    assert_eq!(
        (
            fixture.get_endpoint().pending_count,
            fixture.get_endpoint().dropped_count
        ),
        (10_000, 1)
    );
    let batch = fixture.claim_notifications().remove(0);
    fixture
        .apply_command(|engine, cx| engine.delete_endpoint(cx, &id))
        .unwrap();
    fixture.record_result(&batch, Ok(()));
    assert_eq!(fixture.store.iter_resident_keys().count(), 0);
}

#[test]
fn endpoints_are_bounded_and_keep_their_secrets_private() {
    let mut fixture = EngineFixture::new();
    let secret = fixture.save_endpoint("0", &[]).unwrap();
    for index in 1..16 {
        fixture.save_endpoint(&index.to_string(), &[]).unwrap();
    }
    assert_eq!(
        fixture.save_endpoint("16", &[]).unwrap_err().reason,
        ErrorReason::LimitReached
    );
    assert_eq!(
        fixture.save_endpoint("0", &[NotificationEvent::RunEnded]),
        Ok(secret)
    );
    let engine = fixture.store.state();
    assert!(!format!("{:?} {:?}", engine.triggers(), engine.list_endpoints()).contains("private"));
}

#[test]
fn a_fan_out_sends_one_notification_for_its_approvals_and_one_for_its_end() {
    let mut inner = WorkflowBuilder::new("ask")
        .with_id("inner")
        .with_approval("ask");
    inner.0.params.push(v1::Param {
        name: "item".into(),
        ..Default::default()
    });
    let mut fixture = EngineFixture::with_workflow(inner);
    let builder = WorkflowBuilder::new("a>call")
        .with_output("a", "list")
        .with_required_input("call", "list");
    let builder = builder.modify_node("call", |node| {
        node.workflow = "inner".into();
        node.for_each = Some(v1::ForEach {
            input: "list".into(),
            max_parallel: None,
        });
    });
    fixture.save_workflow(builder).unwrap();
    let events = [
        NotificationEvent::ApprovalRequested,
        NotificationEvent::RunEnded,
    ];
    fixture
        .save_endpoint_for("chat", &events, vec!["flow".into()])
        .unwrap();
    let run_id = fixture.start_run("task");
    fixture.reply_with_text("a", "x\ny\nz");
    fixture.advance_time(SECOND);
    let payloads = fixture.deliver_notifications();
    assert_eq!(payloads.len(), 1);
    assert_eq!(payloads[0]["data"]["run_id"], run_id.as_str());
    fixture.stop_run();
    fixture.advance_time(SECOND);
    assert_eq!(fixture.deliver_event_types(), "run.stopped");
}
