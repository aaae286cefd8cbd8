//! Verified webhook deliveries: filters, mapping, repetition and limits.

use copse_core::Result;
use serde_json::{Value, json};

use super::prelude::*;
use crate::{
    engine::{ClearMode, WebhookDelivery},
    graph,
    ids::WorkflowId,
};

fn build_webhook() -> v1::Webhook {
    v1::Webhook {
        signature: v1::WebhookSignature::Github.into(),
        ..v1::Webhook::default()
    }
}

fn build_workflow(webhook: v1::Webhook) -> WorkflowBuilder {
    WorkflowBuilder::new("a").modify_workflow(|workflow| workflow.webhook = Some(webhook))
}

fn build_delivery(id: impl ToString, payload: Value) -> WebhookDelivery {
    WebhookDelivery {
        id: id.to_string(),
        event_type: "issues".into(),
        payload,
    }
}

impl EngineFixture {
    fn with_webhook(webhook: v1::Webhook) -> Self {
        let mut fixture = Self::with_workflow(build_workflow(webhook));
        fixture.enable_webhook();
        fixture
    }

    fn enable_webhook(&mut self) {
        self.apply_infallible_command(|engine, cx| {
            engine.set_webhook_secret(cx, &"flow".into(), Some("secret"))
        });
    }

    fn deliver_payload(
        &mut self,
        id: impl ToString,
        payload: Value,
    ) -> Result<v1::DeliverWebhookResponse> {
        let (webhook, _) = self.store.state().find_enabled_webhook("flow").unwrap();
        let task = build_delivery(id, payload).to_task(webhook)?;
        let response =
            self.apply_command(|engine, cx| engine.accept_delivery(cx, &"flow".into(), &task))?;
        self.run_id = response.run_id.as_str().into();
        Ok(response)
    }
}

#[test]
fn a_delivery_must_match_the_events_and_every_filter() {
    let build_filter = |pointer: &str, values: &[&str]| v1::WebhookFilter {
        pointer: pointer.into(),
        values: values.iter().map(ToString::to_string).collect(),
    };
    let webhook = v1::Webhook {
        events: vec!["issues".into(), "ping".into()],
        filters: vec![
            build_filter("/action", &["opened", "reopened"]),
            build_filter("/a~1b/0", &["false"]),
        ],
        ..build_webhook()
    };
    for (event_type, payload, expected) in [
        (
            "issues",
            json!({"action": "reopened", "a/b": [false]}),
            None,
        ),
        (
            "issues",
            json!({"action": "closed", "a/b": [false]}),
            Some("/action"),
        ),
        ("issues", json!({"action": "opened"}), Some("/a~1b/0")),
        (
            "push",
            json!({"action": "opened", "a/b": [false]}),
            Some("\"push\""),
        ),
        (
            "ping",
            json!({"action": "opened", "a/b": [false]}),
            Some("is a ping"),
        ),
    ] {
        let delivery = WebhookDelivery {
            event_type: event_type.into(),
            ..build_delivery(1, payload)
        };
        let reason = delivery.find_mismatch(&webhook);
        assert_eq!(reason.is_some(), expected.is_some(), "{reason:?}");
        assert!(
            reason
                .unwrap_or_default()
                .contains(expected.unwrap_or_default())
        );
    }
}

#[test]
fn pointers_map_the_payload_to_a_task() {
    let webhook = v1::Webhook {
        task_id: "/number".into(),
        title: "/title".into(),
        brief: "/body".into(),
        ..build_webhook()
    };
    let mut fixture = EngineFixture::with_webhook(webhook);
    let title = format!("Two\nlines {}", "é".repeat(600));
    fixture
        .deliver_payload(1, json!({"number": 12, "title": title, "body": null}))
        .unwrap();
    let task = fixture.get_run().task.unwrap();
    assert_eq!(
        (&*task.id, &*task.brief, task.title.chars().count()),
        ("12", "", 500)
    );
    assert!(task.title.starts_with("Two lines é"));
    assert!(
        !fixture
            .deliver_payload(2, json!({"number": 12}))
            .unwrap()
            .started
    );
    let error = fixture.deliver_payload(3, json!({})).unwrap_err();
    assert!(error.message.contains("no value at /number"), "{error}");

    let mut fixture = EngineFixture::with_webhook(build_webhook());
    fixture.deliver_payload(1, json!({"a": 1})).unwrap();
    let task = fixture.get_run().task.unwrap();
    assert_eq!(
        (&*task.title, &*task.brief),
        ("Webhook issues", r#"{"a":1}"#)
    );
}

#[test]
fn a_repeated_delivery_starts_nothing_even_after_its_run_has_ended() {
    let mut fixture = EngineFixture::with_webhook(build_webhook());
    let first_response = fixture.deliver_payload(1, json!({})).unwrap();
    assert_eq!(fixture.run_to_completion(), "a");
    fixture.restart_service(DAY);
    let response = fixture.deliver_payload(1, json!({})).unwrap();
    assert_eq!(
        (response.started, response.run_id),
        (false, first_response.run_id)
    );
    assert!(fixture.deliver_payload(2, json!({})).unwrap().started);
}

#[test]
fn a_secret_ends_with_its_webhook_or_workflow() {
    let is_enabled =
        |fixture: &EngineFixture| fixture.store.state().find_enabled_webhook("flow").is_some();
    let mut fixture = EngineFixture::with_webhook(build_webhook());
    fixture
        .save_workflow(build_workflow(v1::Webhook {
            title: "/title".into(),
            ..build_webhook()
        }))
        .unwrap();
    assert!(is_enabled(&fixture));
    fixture.save_workflow(WorkflowBuilder::new("a")).unwrap();
    fixture
        .save_workflow(build_workflow(build_webhook()))
        .unwrap();
    assert!(!is_enabled(&fixture));
    fixture.enable_webhook();
    fixture.clear_lane("flow", ClearMode::Delete);
    fixture
        .save_workflow(build_workflow(build_webhook()))
        .unwrap();
    assert!(!is_enabled(&fixture));
}

#[test]
fn a_burst_is_limited_by_rate_and_is_not_a_chain() {
    let mut fixture = EngineFixture::with_webhook(build_webhook());
    let id = WorkflowId::new("flow");
    // Bypasses the fixture, whose comparison of the whole state would take quadratic time.
    let mut deliver = |index: u32| {
        let task = build_delivery(index, json!({}))
            .to_task(&build_webhook())
            .unwrap();
        fixture
            .store
            .write(|engine, cx| engine.accept_delivery(cx, &id, &task))
    };
    assert!((0..1000).all(|index| deliver(index).unwrap().started));
    assert_eq!(deliver(1000).unwrap_err().reason, ErrorReason::Overloaded);
    fixture.start_tree();
    fixture.advance_time(MINUTE);
    assert!(fixture.deliver_payload(1000, json!({})).unwrap().started);
}

#[test]
fn runs_that_trigger_their_own_webhook_stop_at_the_chain_limit() {
    for is_sent_during_step in [false, true] {
        let mut fixture = EngineFixture::with_webhook(v1::Webhook {
            max_chain_length: Some(5),
            ..build_webhook()
        });
        let mut result = fixture.deliver_payload(0, json!({}));
        let mut run_count = 0;
        while result.is_ok() && run_count < 10 {
            run_count += 1;
            fixture.advance_time(SECOND);
            let step = fixture.take_step("a");
            fixture.advance_time(10 * MINUTE);
            if is_sent_during_step {
                result = fixture.deliver_payload(run_count, json!({}));
            }
            fixture.report_step(&step, Kind::Reply(build_reply("ok")));
            if !is_sent_during_step {
                fixture.advance_time(30 * SECOND);
                result = fixture.deliver_payload(run_count, json!({}));
            }
        }
        assert_eq!(
            (run_count, result.unwrap_err().reason),
            (5, ErrorReason::LimitReached)
        );
        fixture.advance_time(MINUTE);
        assert!(fixture.deliver_payload("later", json!({})).unwrap().started);
    }
}

#[test]
fn a_chain_of_delayed_notifications_stops_at_the_limit() {
    let mut fixture = EngineFixture::with_webhook(v1::Webhook {
        max_chain_length: Some(3),
        ..build_webhook()
    });
    fixture
        .save_endpoint("self", &[v1::NotificationEvent::RunEnded])
        .unwrap();
    let (mut payload, mut run_count) = (json!({}), 0);
    while run_count < 10 && fixture.deliver_payload(run_count, payload).is_ok() {
        run_count += 1;
        fixture.run_to_completion();
        payload = fixture.deliver_notifications().remove(0);
        fixture.advance_time(10 * MINUTE);
    }
    assert_eq!(run_count, 3);
}

#[test]
fn an_invalid_webhook_names_each_field() {
    let webhook = v1::Webhook {
        filters: vec![v1::WebhookFilter {
            pointer: "/a~2".into(),
            values: Vec::new(),
        }],
        title: "issue.title".into(),
        params: [("repo".into(), "/repo".into())].into(),
        ..v1::Webhook::default()
    };
    let violations = graph::validate_workflow(build_workflow(webhook).0)
        .unwrap_err()
        .violations;
    let fields: Vec<_> = violations
        .iter()
        .map(|violation| violation.field.trim_start_matches("workflow.webhook."))
        .collect();
    assert_eq!(
        fields,
        [
            "signature",
            "filters[0].pointer",
            "filters[0].values",
            "title",
            "params"
        ]
    );
}
