use super::fixture::*;
use crate::channels::commands::MAX_EVENTS;

#[test]
fn a_spawn_writes_both_links_and_a_concept_expands_once() {
    let (mut fixture, root) = ChannelFixture::new();
    assert_eq!(
        fixture
            .add_concept("boss", &root, "a", "ann")
            .unwrap()
            .status(),
        Proposed
    );
    let child = fixture.spawn_channel("ann", &root, "a", "").unwrap();

    let (concept, channel) = (fixture.get_concept(&root, "a"), fixture.get_channel(&child));
    assert_eq!(
        (concept.status(), &concept.expanded_into),
        (InProgress, &child)
    );
    let parent = channel.parent.unwrap();
    assert_eq!((&parent.channel, parent.concept.as_str()), (&root, "a"));
    assert_eq!((channel.depth, channel.orchestrator.as_str()), (1, "ann"));
    assert_eq!(channel.concepts[0].goal, "Do a");
    let message = assert_error(
        fixture.spawn_channel("ann", &root, "a", ""),
        WrongConceptState,
    );
    assert!(message.contains(&child), "{message}");
}

#[test]
fn default_budgets_are_returned_and_limit_depth_to_three() {
    let (mut fixture, mut channel) = ChannelFixture::new();
    let spec = fixture.get_channel(&channel).spec.unwrap();
    let budgets = (spec.max_depth, spec.max_children, spec.max_channels);
    assert_eq!(budgets, (Some(3), Some(16), Some(256)));
    assert_eq!(spec.status_cadence, build_cadence_spec(60).status_cadence);
    for _ in 0..3 {
        channel = fixture.delegate_concept("", &channel, "next").unwrap();
    }
    let message = assert_error(
        fixture.delegate_concept("", &channel, "next"),
        BudgetExhausted,
    );
    assert!(message.contains("max_depth of 3"), "{message}");
}

#[test]
fn a_depth_of_zero_allows_no_child() {
    let (mut fixture, root) =
        ChannelFixture::with_spec(build_spec(|spec| spec.max_depth = Some(0)));
    assert_error(
        fixture.delegate_concept("boss", &root, "a"),
        BudgetExhausted,
    );
}

#[test]
fn an_out_of_range_spec_is_rejected() {
    let cases = [
        (
            build_spec(|spec| spec.max_depth = Some(9)),
            "spec.max_depth",
        ),
        (
            build_spec(|spec| spec.max_children = Some(256)),
            "spec.max_children",
        ),
        (
            build_spec(|spec| spec.max_channels = Some(0)),
            "spec.max_channels",
        ),
        (
            build_spec(|spec| spec.rules = vec!["r".into(); 33]),
            "spec.rules",
        ),
        (
            build_spec(|spec| spec.links = vec!["l".repeat(2001)]),
            "spec.links[0]",
        ),
        (build_cadence_spec(0), "spec.status_cadence"),
    ];
    for (spec, field) in cases {
        assert_invalid_field(ChannelFixture::default().open_channel("boss", spec), field);
    }
}

#[test]
fn closed_children_count_against_budgets() {
    let budgets = [
        (
            build_spec(|spec| spec.max_children = Some(2)),
            "max_children of 2",
        ),
        (
            build_spec(|spec| spec.max_channels = Some(3)),
            "max_channels of 3",
        ),
    ];
    for (spec, expected_text) in budgets {
        let (mut fixture, root) = ChannelFixture::with_spec(spec);
        for agent in ["a", "b"] {
            let child = fixture.delegate_concept("boss", &root, agent).unwrap();
            fixture
                .finish_concept(agent, (&child, "root"), Done, "")
                .unwrap();
        }
        let message = assert_error(
            fixture.delegate_concept("boss", &root, "c"),
            BudgetExhausted,
        );
        assert!(message.contains(expected_text) && message.contains("do this work yourself"));
        fixture
            .finish_concept("boss", (&root, "c"), Done, "")
            .unwrap();
    }
}

#[test]
fn a_child_inherits_its_spec_and_may_only_lower_it() {
    let (mut fixture, root) = ChannelFixture::with_spec(build_spec(|spec| {
        (spec.max_tokens, spec.max_cost_micros) = (Some(100), Some(100));
        (spec.mission, spec.rules) = ("Be useful".into(), vec!["Be brief".into()]);
    }));
    let child = fixture.delegate_concept("boss", &root, "a").unwrap();
    assert_eq!(
        fixture.get_channel(&child).spec,
        fixture.get_channel(&root).spec
    );

    fixture.add_concept("boss", &root, "b", "").unwrap();
    let invalid_overrides = [
        (
            build_spec(|spec| spec.max_depth = Some(4)),
            "spec.max_depth",
        ),
        (
            build_spec(|spec| spec.max_depth = Some(0)),
            "spec.max_depth",
        ),
        (
            build_spec(|spec| spec.max_children = Some(17)),
            "spec.max_children",
        ),
        (
            build_spec(|spec| spec.max_channels = Some(257)),
            "spec.max_channels",
        ),
        (
            build_spec(|spec| spec.max_tokens = Some(101)),
            "spec.max_tokens",
        ),
        (
            build_spec(|spec| spec.max_cost_micros = Some(101)),
            "spec.max_cost_micros",
        ),
        (build_cadence_spec(30), "spec.status_cadence"),
    ];
    for (spec, field) in invalid_overrides {
        assert_invalid_field(
            fixture.spawn_channel_with_spec("boss", (&root, "b"), "b", spec),
            field,
        );
    }
    assert_eq!(fixture.get_channel(&root).channel_count, 2);

    let lowered_spec = build_spec(|spec| spec.max_channels = Some(2));
    let limited_child = fixture
        .spawn_channel_with_spec("boss", (&root, "b"), "b", lowered_spec)
        .unwrap();
    let last_descendant = fixture.delegate_concept("b", &limited_child, "c").unwrap();
    assert_error(
        fixture.delegate_concept("c", &last_descendant, "d"),
        BudgetExhausted,
    );
    fixture.delegate_concept("a", &child, "e").unwrap();
}

#[test]
fn usage_accumulates_and_an_exhausted_budget_rejects_spawns_in_the_subtree() {
    let budgets = [
        build_spec(|spec| spec.max_tokens = Some(102)),
        build_spec(|spec| spec.max_cost_micros = Some(200)),
    ];
    for spec in budgets {
        let (mut fixture, root) = ChannelFixture::with_spec(spec);
        let [a, b] =
            ["a", "b"].map(|agent| fixture.delegate_concept("boss", &root, agent).unwrap());
        fixture.report_usage("a", &a, 60).unwrap();
        let grandchild = fixture.delegate_concept("b", &b, "c").unwrap();
        fixture.report_usage("c", &grandchild, 40).unwrap();

        let get_input_tokens = |id: &str| {
            let channel = fixture.get_channel(id);
            [channel.usage, channel.subtree_usage].map(|usage| usage.unwrap().input_tokens)
        };
        assert_eq!(
            [
                get_input_tokens(&root),
                get_input_tokens(&b),
                get_input_tokens(&grandchild)
            ],
            [[0, 100], [0, 40], [40, 40]]
        );
        assert_error(fixture.delegate_concept("a", &a, "d"), BudgetExhausted);
        fixture.report_usage("a", &a, u64::MAX).unwrap();
        fixture.finish_concept("a", (&a, "d"), Done, "").unwrap();
    }
}

#[test]
fn a_channel_is_limited_to_256_concepts_including_its_root() {
    let (mut fixture, root) = ChannelFixture::new();
    for _ in 1..256 {
        fixture.add_concept("boss", &root, "", "").unwrap();
    }
    assert_error(fixture.add_concept("boss", &root, "", ""), BudgetExhausted);
}

#[test]
fn a_full_log_rejects_repeatable_writes_but_allows_finishing() {
    let (mut fixture, root) = ChannelFixture::new();
    fixture.add_concept("boss", &root, "a", "a").unwrap();
    let result = fixture.0.write(|channels, cx| {
        channels.update_state(cx, &root.as_str().into(), |state| {
            state.event_count = MAX_EVENTS - 1
        });
        Ok(())
    });
    result.unwrap();
    assert_eq!(fixture.post_comms("a", &root).unwrap(), MAX_EVENTS);

    assert_error(fixture.post_comms("a", &root), BudgetExhausted);
    assert_error(fixture.pass_handoff("boss", &root, "a"), BudgetExhausted);
    assert_error(
        fixture.join_channel("boss", &root, "a", ChannelRole::Peer),
        BudgetExhausted,
    );
    fixture.seal_channel("boss", &root, "Shipped").unwrap();
    assert_error(
        fixture.seal_channel("boss", &root, "Not yet"),
        BudgetExhausted,
    );

    fixture.send_heartbeat("a", &root).unwrap();
    let child = fixture.spawn_channel("a", &root, "a", "").unwrap();
    fixture.post_comms("a", &child).unwrap();
    fixture
        .finish_concept("a", (&child, "root"), Done, "42")
        .unwrap();
    fixture.assert_ended((&root, "root"), Done, "Shipped");
}
