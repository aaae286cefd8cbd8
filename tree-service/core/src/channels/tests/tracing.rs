use std::{collections::HashMap, iter};

use copse_core::telemetry::{AttributeValue, Span, SpanKind};

use super::fixture::*;

#[test]
fn a_tree_is_one_trace_and_one_session_nested_like_its_lineage() {
    let mut fixture = ChannelFixture::default();
    fixture.0.enable_tracing();
    let root = fixture
        .open_channel("boss", ChannelSpec::default())
        .unwrap();
    let middle_channel = fixture.delegate_concept("boss", &root, "m").unwrap();
    fixture.0.simulate_outage(TICK);
    let leaf_channel = fixture.delegate_concept("m", &middle_channel, "l").unwrap();
    let initial_span_count = fixture.0.spans().len();
    fixture.report_usage("m", &middle_channel, 10).unwrap();
    fixture.report_usage("l", &leaf_channel, 20).unwrap();
    assert_eq!(
        fixture.0.spans().len(),
        initial_span_count,
        "heartbeats must not create spans"
    );
    fixture.post_comms("l", &leaf_channel).unwrap();
    for (agent, channel) in [
        ("l", &leaf_channel),
        ("m", &middle_channel),
        ("boss", &root),
    ] {
        fixture
            .finish_concept(agent, (channel, "root"), Done, "42")
            .unwrap();
    }

    let spans = fixture.0.spans();
    let spans_by_id: HashMap<_, _> = spans.iter().map(|span| (span.id, span)).collect();
    assert_eq!(spans_by_id.len(), spans.len());
    let get_path = |span: &Span| -> Vec<String> {
        let ancestors = iter::successors(Some(span), |span| Some(spans_by_id[&span.parent?]));
        ancestors.map(|span| span.name.clone()).collect()
    };
    let root_span = spans.iter().find(|span| span.parent.is_none()).unwrap();
    let content = [
        ("input.value", "Ship it".into()),
        ("output.value", "42".into()),
    ];
    assert_eq!(root_span.content, content);
    for span in spans {
        assert_eq!(span.id.trace, root_span.id.trace);
        assert_eq!(
            span.get_attribute("session.id"),
            Some(&root.as_str().into())
        );
        assert_eq!(get_path(span).last().unwrap(), "boss's channel");
    }

    let comms_span = spans
        .iter()
        .find(|span| span.name.ends_with("comms"))
        .unwrap();
    assert_eq!(
        get_path(comms_span),
        [
            "agent-channel.event.comms",
            "l's channel",
            "l",
            "m's channel",
            "m",
            "boss's channel"
        ]
    );
    for (key, value) in [
        ("o2r.channel.id", &*leaf_channel),
        ("o2r.channel.event.kind", "comms"),
        ("agent.id", "l"),
    ] {
        assert_eq!(comms_span.get_attribute(key), Some(&value.into()));
    }
    let event_counts =
        [&root, &middle_channel, &leaf_channel].map(|channel| fixture.list_events(channel).len());
    let event_spans = spans.iter().filter(|span| span.name.contains(".event."));
    assert_eq!(event_spans.count(), event_counts.iter().sum::<usize>());
    let llm_spans = spans.iter().filter(|span| span.kind == SpanKind::Llm);
    let token_counts: Vec<_> = llm_spans
        .filter_map(|span| span.get_attribute("llm.token_count.prompt"))
        .collect();
    assert_eq!(
        token_counts,
        [&AttributeValue::Integer(20), &AttributeValue::Integer(10)]
    );
}
