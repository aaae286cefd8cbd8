use super::fixture::*;

#[test]
fn a_childs_outcome_rolls_up_to_its_parent_concept_once_in_the_same_commit() {
    for status in [Done, Abandoned] {
        let (mut fixture, root) = ChannelFixture::new();
        let child = fixture.delegate_concept("boss", &root, "a").unwrap();
        let initial_revision = fixture.0.revision();
        let ended_concept = fixture
            .finish_concept("a", (&child, "root"), status, "42")
            .unwrap();

        assert_eq!(
            (ended_concept.status(), fixture.0.revision()),
            (status, initial_revision + 1)
        );
        assert!(fixture.get_channel(&child).closed_at.is_some());
        assert_error(
            fixture.finish_concept("a", (&child, "root"), Done, "43"),
            ChannelClosed,
        );
        assert_error(
            fixture.finish_concept("boss", (&root, "a"), Abandoned, ""),
            WrongConceptState,
        );
        fixture.assert_ended((&root, "a"), status, "42");
        assert_eq!(fixture.count_events(&root, ChannelChange::RolledUp), 1);
        assert_eq!(fixture.get_concept(&root, "root").status(), InProgress);
    }
}

#[test]
fn a_parent_with_two_open_children_cannot_be_done_and_abandons_both() {
    let (mut fixture, root) = ChannelFixture::new();
    let parent = fixture.delegate_concept("boss", &root, "p").unwrap();
    let children = ["a", "b"].map(|agent| fixture.delegate_concept("p", &parent, agent).unwrap());
    assert_error(
        fixture.finish_concept("boss", (&root, "p"), Done, ""),
        WrongConceptState,
    );
    assert_error(
        fixture.finish_concept("p", (&parent, "root"), Done, ""),
        WrongConceptState,
    );

    fixture.0.take_events();
    fixture
        .finish_concept("boss", (&root, "p"), Abandoned, "No budget")
        .unwrap();
    let events = fixture.0.take_events().into_iter();
    let close_events = events.filter(|event| event.change() == ChannelChange::Closed);
    let closed_ids: Vec<_> = close_events.map(|event| event.channel).collect();
    assert_eq!(closed_ids, [children[0].as_str(), &children[1], &parent]);
    let cause = format!("Abandoned with concept \"p\" in channel {root}.");
    fixture.assert_ended((&children[0], "root"), Abandoned, &cause);
    fixture.assert_ended((&parent, "b"), Abandoned, &cause);
    fixture.assert_ended((&parent, "root"), Abandoned, "No budget");
    fixture.assert_ended((&root, "p"), Abandoned, "No budget");
    assert_eq!(fixture.count_events(&parent, ChannelChange::RolledUp), 2);
    assert_eq!(fixture.count_events(&root, ChannelChange::RolledUp), 1);
}

#[test]
fn a_spawn_after_abandonment_is_rejected() {
    let (mut fixture, root) = ChannelFixture::new();
    let child = fixture.delegate_concept("boss", &root, "a").unwrap();
    fixture.add_concept("a", &child, "x", "").unwrap();
    fixture
        .finish_concept("boss", (&root, "a"), Abandoned, "")
        .unwrap();
    assert_error(fixture.spawn_channel("a", &child, "x", ""), ChannelClosed);
    assert_error(
        fixture.spawn_channel("boss", &root, "a", ""),
        WrongConceptState,
    );
}

#[test]
fn a_proposed_concept_can_end_without_starting_and_its_outcome_is_final() {
    for status in [Done, Abandoned] {
        let (mut fixture, root) = ChannelFixture::new();
        fixture.add_concept("boss", &root, "x", "ann").unwrap();
        assert_invalid_field(
            fixture.finish_concept("ann", (&root, "x"), InProgress, ""),
            "status",
        );
        fixture
            .finish_concept("ann", (&root, "x"), status, "So")
            .unwrap();
        assert_error(fixture.start_concept("ann", &root, "x"), WrongConceptState);
        assert_error(
            fixture.finish_concept("ann", (&root, "x"), Done, "Or so"),
            WrongConceptState,
        );
        fixture.assert_ended((&root, "x"), status, "So");
    }
}

#[test]
fn sealed_channels_roll_up_through_any_number_of_levels() {
    for status in [Done, Abandoned] {
        let (mut fixture, root) = ChannelFixture::new();
        let middle_channel = fixture.delegate_concept("boss", &root, "m").unwrap();
        let leaf_channel = fixture.delegate_concept("m", &middle_channel, "l").unwrap();
        for concept in ["y", "x"] {
            fixture
                .add_concept("l", &leaf_channel, concept, "")
                .unwrap();
        }
        for (agent, channel, result) in [
            ("boss", &root, "All"),
            ("m", &middle_channel, "Half"),
            ("l", &leaf_channel, ""),
        ] {
            assert_eq!(
                fixture
                    .seal_channel(agent, channel, result)
                    .unwrap()
                    .status(),
                InProgress
            );
        }
        assert_error(
            fixture.add_concept("l", &leaf_channel, "z", ""),
            WrongConceptState,
        );
        fixture
            .finish_concept("l", (&leaf_channel, "x"), status, "1")
            .unwrap();
        assert_eq!(fixture.get_concept(&root, "m").status(), InProgress);

        let last_concept = fixture
            .finish_concept("l", (&leaf_channel, "y"), Done, "2")
            .unwrap();
        assert_eq!(last_concept.result, "2");
        let status_name = if status == Done { "done" } else { "abandoned" };
        fixture.assert_ended(
            (&middle_channel, "l"),
            status,
            &format!("y (done): 2\nx ({status_name}): 1"),
        );
        fixture.assert_ended((&root, "m"), status, "Half");
        fixture.assert_ended((&root, "root"), status, "All");
    }
}

#[test]
fn sealing_a_channel_with_no_other_open_concept_ends_it_immediately() {
    let (mut fixture, root) = ChannelFixture::new();
    assert_eq!(
        fixture
            .seal_channel("boss", &root, "Easy")
            .unwrap()
            .status(),
        Done
    );
}

#[test]
fn abandoning_a_sealed_channel_overrides_the_sealed_result() {
    let (mut fixture, root) = ChannelFixture::new();
    fixture.delegate_concept("boss", &root, "a").unwrap();
    fixture.seal_channel("boss", &root, "Shipped").unwrap();
    fixture
        .finish_concept("boss", (&root, "root"), Abandoned, "Cancelled")
        .unwrap();
    fixture.assert_ended((&root, "root"), Abandoned, "Cancelled");
}

#[test]
fn a_root_concept_can_be_expanded_only_if_no_other_concept_is_open() {
    let (mut fixture, root) = ChannelFixture::new();
    fixture.add_concept("boss", &root, "x", "").unwrap();
    assert_error(
        fixture.spawn_channel("boss", &root, "root", "a"),
        WrongConceptState,
    );
    fixture
        .finish_concept("boss", (&root, "x"), Done, "")
        .unwrap();
    let child = fixture.spawn_channel("boss", &root, "root", "a").unwrap();
    assert_error(
        fixture.add_concept("boss", &root, "y", ""),
        WrongConceptState,
    );
    assert_error(fixture.seal_channel("boss", &root, ""), WrongConceptState);
    fixture
        .finish_concept("a", (&child, "root"), Done, "42")
        .unwrap();
    fixture.assert_ended((&root, "root"), Done, "42");
}
