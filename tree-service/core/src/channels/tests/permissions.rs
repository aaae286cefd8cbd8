use copse_core::Identity;

use super::fixture::*;
use crate::channels::{actor::Actor, ids::ConceptLink, state::Channels};

#[test]
fn owners_update_their_concepts_and_orchestrators_abandon_any_descendant() {
    let (mut fixture, root) = ChannelFixture::new();
    let child = fixture.delegate_concept("boss", &root, "lead").unwrap();
    for (concept, owner) in [("x", "ann"), ("y", "bob"), ("z", "bob")] {
        fixture.add_concept("lead", &child, concept, owner).unwrap();
    }
    for non_owner in ["bob", "lead", "boss"] {
        assert_error(fixture.start_concept(non_owner, &child, "x"), NotPermitted);
        assert_error(
            fixture.finish_concept(non_owner, (&child, "x"), Done, ""),
            NotPermitted,
        );
    }
    assert_error(
        fixture.finish_concept("bob", (&child, "x"), Abandoned, ""),
        NotPermitted,
    );
    assert_error(fixture.spawn_channel("bob", &child, "x", ""), NotPermitted);
    assert_error(
        fixture.finish_concept("lead", (&root, "root"), Abandoned, ""),
        NotPermitted,
    );

    assert_eq!(
        fixture.start_concept("ann", &child, "x").unwrap().status(),
        InProgress
    );
    fixture.spawn_channel("lead", &child, "x", "").unwrap();
    fixture
        .finish_concept("boss", (&child, "y"), Abandoned, "")
        .unwrap();
    fixture.finish_concept("", (&child, "z"), Done, "").unwrap();
}

#[test]
fn observers_and_non_members_cannot_write() {
    let (mut fixture, root) = ChannelFixture::new();
    fixture
        .join_channel("boss", &root, "eye", ChannelRole::Observer)
        .unwrap();
    for agent in ["eye", "stranger", &fixture.get_channel(&root).session_id] {
        assert_error(fixture.add_concept(agent, &root, "x", ""), NotPermitted);
        assert_error(fixture.post_comms(agent, &root), NotPermitted);
        assert_error(fixture.report_usage(agent, &root, 1), NotPermitted);
        assert_error(fixture.pass_handoff(agent, &root, "boss"), NotPermitted);
        assert_error(
            fixture.join_channel(agent, &root, "", ChannelRole::Worker),
            NotPermitted,
        );
    }
    assert_invalid_field(fixture.add_concept("boss", &root, "x", "eye"), "owner");
    assert_invalid_field(fixture.pass_handoff("boss", &root, "eye"), "to");

    fixture
        .join_channel("boss", &root, "eye", ChannelRole::Peer)
        .unwrap();
    fixture.add_concept("eye", &root, "x", "").unwrap();
    assert_error(
        fixture.join_channel("boss", &root, "eye", ChannelRole::Observer),
        WrongConceptState,
    );
    assert_invalid_field(
        fixture.join_channel("boss", &root, "eye", ChannelRole::Orchestrator),
        "role",
    );
}

#[test]
fn children_inherit_the_session_and_assignment_admits_an_agent() {
    let mut fixture = ChannelFixture::default();
    let request = OpenChannelRequest {
        goal: "Ship it".into(),
        session_id: "session-1".into(),
        intended_role: "release".into(),
        spec: None,
    };
    let root = fixture
        .run_command("boss", Channels::open_channel, request)
        .unwrap()
        .channel
        .unwrap();
    let child = fixture.delegate_concept("boss", &root.id, "lead").unwrap();
    fixture.add_concept("lead", &child, "x", "ann").unwrap();
    fixture.post_comms("ann", &child).unwrap();
    assert_error(fixture.post_comms("ann", &root.id), NotPermitted);

    let child = fixture.get_channel(&child);
    assert_eq!(
        [child.session_id, child.intended_role],
        ["session-1", "release"]
    );
    let roster: Vec<_> = child
        .members
        .iter()
        .map(|member| (member.agent.as_str(), member.role()))
        .collect();
    assert_eq!(
        roster,
        [
            ("ann", ChannelRole::Worker),
            ("lead", ChannelRole::Orchestrator)
        ]
    );
}

#[test]
fn the_handoff_is_passed_by_its_holder_or_the_orchestrator() {
    let (mut fixture, root) = ChannelFixture::new();
    for agent in ["ann", "bob"] {
        fixture
            .join_channel("boss", &root, agent, ChannelRole::Worker)
            .unwrap();
    }
    assert_error(fixture.pass_handoff("ann", &root, "ann"), NotPermitted);
    for (caller, new_holder) in [("boss", "ann"), ("ann", "bob"), ("boss", "ann")] {
        fixture.pass_handoff(caller, &root, new_holder).unwrap();
        assert_eq!(fixture.get_channel(&root).handoff_holder, new_holder);
    }
}

#[test]
fn agents_cannot_post_the_events_that_the_server_writes() {
    let (mut fixture, root) = ChannelFixture::new();
    assert_invalid_field(
        fixture.post_event("boss", &root, ChannelEventKind::Spec),
        "kind",
    );
    assert_invalid_field(
        fixture.post_event("boss", &root, ChannelEventKind::State),
        "kind",
    );
    assert_eq!(
        fixture.post_event("boss", &root, ChannelEventKind::Log),
        Ok(2)
    );
}

#[test]
fn unknown_and_duplicate_ids_have_distinct_error_reasons() {
    let (mut fixture, root) = ChannelFixture::new();
    assert_error(fixture.post_comms("boss", "nowhere"), ChannelNotFound);
    assert_error(
        fixture.post_comms("boss", &format!("{root}-0001")),
        ChannelNotFound,
    );
    assert_error(fixture.start_concept("boss", &root, "x"), ConceptNotFound);
    assert_error(fixture.add_concept("boss", &root, "root", ""), IdTaken);
}

#[test]
fn the_owners_agent_id_is_reserved() {
    let mut fixture = ChannelFixture::default();
    let root = fixture.open_channel("", ChannelSpec::default()).unwrap();
    let name = fixture.get_channel(&root).orchestrator;
    assert_invalid_field(
        fixture.finish_concept(&name, (&root, "root"), Done, ""),
        "copse-caller",
    );
    fixture
        .finish_concept("", (&root, "root"), Done, "")
        .unwrap();
}

#[test]
fn an_agent_lists_its_open_trees_from_any_cursor() {
    let (mut fixture, mut expected_ids) = (ChannelFixture::default(), Vec::new());
    for (lead, is_closed) in [
        ("ann", false),
        ("bob", false),
        ("ann", true),
        ("ann", false),
    ] {
        let root = fixture.open_channel("boss", Default::default()).unwrap();
        let child = fixture.delegate_concept("boss", &root, lead).unwrap();
        if is_closed {
            fixture
                .finish_concept("", (&root, "root"), Abandoned, "")
                .unwrap();
        } else if lead == "ann" {
            expected_ids.extend([root, child]);
        }
    }
    let (channels, ann_actor) = (fixture.0.state(), Actor::new(Some("ann")));
    let cursors = [""]
        .into_iter()
        .chain(expected_ids.iter().map(String::as_str));
    for (skipped_count, after) in cursors.enumerate() {
        let listed_channels = channels.list_channels(&ann_actor, false, &after.into());
        assert_eq!(
            listed_channels
                .map(|channel| channel.id)
                .collect::<Vec<_>>(),
            expected_ids[skipped_count..]
        );
        let after = ConceptLink::new(&after.into(), "root");
        let concepts = channels.list_concepts(&ann_actor, None, false, after);
        let roots = concepts
            .filter(|concept| concept.id == "root")
            .map(|concept| concept.channel);
        assert_eq!(roots.collect::<Vec<_>>(), expected_ids[skipped_count..]);
    }
}

#[test]
fn a_later_incarnation_of_a_member_is_a_separate_agent() {
    let [old_identity, new_identity] =
        ["1", "2"].map(|incarnation| Identity::new("dev", incarnation));
    let (old_identity, new_identity) = (old_identity.as_key(), new_identity.as_key());
    let mut fixture = ChannelFixture::default();
    let root = fixture
        .open_channel(old_identity, ChannelSpec::default())
        .unwrap();
    assert_error(fixture.post_comms(new_identity, &root), NotPermitted);
    let can_read = |fixture: &ChannelFixture, caller| {
        fixture
            .0
            .state()
            .can_read(&Actor::new(Some(caller)), &root.as_str().into())
    };
    assert!(can_read(&fixture, old_identity) && !can_read(&fixture, new_identity));

    let mut owner = Actor::new(None);
    owner.target = Some(new_identity.into());
    let request = AddConceptRequest {
        channel: root.clone(),
        id: "x".into(),
        goal: "Do x".into(),
        owner: "dev".into(),
    };
    fixture
        .0
        .write(|channels, cx| channels.add_concept(cx, &owner, &request))
        .unwrap();
    assert_eq!(fixture.get_concept(&root, "x").owner, "dev");
    assert_error(
        fixture.start_concept(old_identity, &root, "x"),
        NotPermitted,
    );
    fixture
        .finish_concept(new_identity, (&root, "x"), Done, "")
        .unwrap();
    assert_error(
        fixture.seal_channel(new_identity, &root, "Done"),
        NotPermitted,
    );
    assert!(*fixture.0.state() == fixture.0.load_state());
    fixture.seal_channel(old_identity, &root, "Done").unwrap();
    assert!(*fixture.0.state() == Channels::default());
}
