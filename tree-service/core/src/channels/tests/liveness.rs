use std::time::Duration;

use super::fixture::*;
use crate::channels::ids::ChannelId;

/// Returns a fixture, a root channel, and a child channel that `lead` orchestrates. `lead`, `ann`
/// and `bob` each own one concept in the child.
fn create_team_fixture() -> (ChannelFixture, String, String) {
    let (mut fixture, root) = ChannelFixture::new();
    let child = fixture.delegate_concept("boss", &root, "lead").unwrap();
    for (concept, owner) in [("own", "lead"), ("x", "ann"), ("y", "bob")] {
        fixture.add_concept("lead", &child, concept, owner).unwrap();
    }
    (fixture, root, child)
}

#[test]
fn concepts_become_reclaimable_five_cadences_after_assignment_without_contact() {
    let (mut fixture, root) = ChannelFixture::with_spec(build_cadence_spec(1));
    let one_second = Duration::from_secs(1);
    fixture
        .join_channel("boss", &root, "ann", ChannelRole::Worker)
        .unwrap();
    fixture.0.advance_clock(4 * one_second);
    fixture.add_concept("boss", &root, "x", "ann").unwrap();
    fixture.0.advance_clock(4 * one_second);
    fixture.add_concept("boss", &root, "y", "ann").unwrap();
    fixture.0.advance_clock(one_second - TICK);
    assert!(fixture.list_reclaimable_ids(&root).is_empty());
    fixture.0.advance_clock(TICK);
    assert_eq!(fixture.list_reclaimable_ids(&root), ["x", "y"]);
    assert_eq!(fixture.count_events(&root, ChannelChange::Marked), 2);
    assert!(
        fixture
            .add_concept("boss", &root, "z", "ann")
            .unwrap()
            .reclaimable
    );
}

#[test]
fn a_panic_in_a_liveness_timer_affects_only_its_tree_and_is_not_retried() {
    let (mut fixture, corrupted_channel) = ChannelFixture::new();
    let healthy_channel = fixture
        .open_channel("boss", ChannelSpec::default())
        .unwrap();
    // The index still references the deleted concept, so updating its `reclaimable` mark panics.
    let write_result = fixture.0.write(|channels, cx| {
        channels
            .concepts_mut()
            .remove(&ChannelId::new(&corrupted_channel).get_root_concept());
        cx.emit_event(ChannelEvent::default());
        Ok(())
    });
    write_result.unwrap();
    fixture.0.allow_contained_panics();
    fixture.0.advance_clock(LIVENESS_TIMEOUT);
    assert_eq!(fixture.list_reclaimable_ids(&healthy_channel).len(), 1);
    assert_eq!(fixture.0.get_next_deadline(), None);
    let log = fixture.0.get_log_lines().join("\n");
    assert!(
        log.contains(&format!("tree {corrupted_channel} panicked")),
        "{log}"
    );
}

#[test]
fn a_write_resets_the_timeout_in_its_tree_and_an_empty_heartbeat_in_every_tree() {
    let (mut fixture, first_channel) = ChannelFixture::new();
    let second_channel = fixture
        .open_channel("boss", ChannelSpec::default())
        .unwrap();
    fixture.0.advance_clock(LIVENESS_TIMEOUT - TICK);
    fixture.post_comms("boss", &first_channel).unwrap();
    fixture.0.advance_clock(TICK);
    assert_eq!(
        (
            fixture.list_reclaimable_ids(&first_channel).len(),
            fixture.list_reclaimable_ids(&second_channel).len()
        ),
        (0, 1)
    );
    assert_eq!(fixture.send_heartbeat("boss", ""), Ok(2));
    assert!(fixture.list_reclaimable_ids(&second_channel).is_empty());
    assert_invalid_field(fixture.report_usage("boss", "", 1), "usage");
}

#[test]
fn a_dead_orchestrator_makes_its_parent_concept_and_open_descendants_reclaimable() {
    let (mut fixture, root, child) = create_team_fixture();
    let grandchild = fixture.spawn_channel("ann", &child, "x", "").unwrap();
    fixture
        .finish_concept("bob", (&child, "y"), Done, "Kept")
        .unwrap();
    fixture.time_out_agents_except(&["boss", "ann"]);

    assert_eq!(fixture.list_reclaimable_ids(&root), ["lead"]);
    assert_eq!(fixture.list_reclaimable_ids(&child), ["root", "own", "x"]);
    assert_eq!(fixture.list_reclaimable_ids(&grandchild), ["root"]);
    fixture
        .finish_concept("ann", (&grandchild, "root"), Done, "Still here")
        .unwrap();
    fixture.assert_ended((&child, "x"), Done, "Still here");
    fixture.assert_ended((&child, "y"), Done, "Kept");

    fixture.send_heartbeat("lead", &child).unwrap();
    assert!(
        fixture.list_reclaimable_ids(&root).is_empty()
            && fixture.list_reclaimable_ids(&child).is_empty()
    );
    assert_error(
        fixture.reclaim_concepts("boss", (&root, "lead"), ""),
        NotReclaimable,
    );
}

#[test]
fn only_the_first_reclaim_succeeds_and_it_fences_only_the_dead_agent() {
    for (caller, concept_id) in [
        ("boss", "lead"),
        ("", "lead"),
        ("boss", "root"),
        ("ann", "root"),
        ("ann", "y"),
    ] {
        let (mut fixture, root, child) = create_team_fixture();
        let link = (
            if concept_id == "lead" {
                &*root
            } else {
                &*child
            },
            concept_id,
        );
        fixture.time_out_agents_except(&["boss", "ann", "bob"]);
        assert_eq!(
            fixture
                .reclaim_concepts(caller, link, "heir")
                .unwrap()
                .len(),
            2
        );
        assert_error(
            fixture.reclaim_concepts("bob", (&child, "root"), ""),
            NotReclaimable,
        );
        assert_error(
            fixture.reclaim_concepts("boss", (&root, "lead"), ""),
            NotReclaimable,
        );

        let channel = fixture.get_channel(&child);
        let owners: Vec<_> = channel
            .concepts
            .iter()
            .map(|concept| concept.owner.as_str())
            .collect();
        assert_eq!(owners, ["heir", "heir", "ann", "bob"]);
        assert_eq!(
            [channel.orchestrator, channel.handoff_holder],
            ["heir", "heir"]
        );
        assert_eq!(fixture.get_concept(&root, "lead").owner, "boss");
        assert!(
            fixture.list_reclaimable_ids(&root).is_empty()
                && fixture.list_reclaimable_ids(&child).is_empty()
        );

        assert_error(
            fixture.finish_concept("lead", (&child, "own"), Done, ""),
            Fenced,
        );
        assert_error(
            fixture.finish_concept("lead", (&child, "x"), Abandoned, ""),
            Fenced,
        );
        assert_error(fixture.add_concept("lead", &child, "z", ""), Fenced);
        assert_error(fixture.send_heartbeat("lead", &child), Fenced);
        assert_error(fixture.post_comms("lead", &child), Fenced);
        assert_eq!(fixture.send_heartbeat("lead", ""), Ok(0));
        fixture
            .finish_concept("ann", (&child, "x"), Done, "")
            .unwrap();
        fixture
            .finish_concept("heir", (&child, "own"), Done, "")
            .unwrap();
    }
}

#[test]
fn reclaim_requires_a_member_of_the_lineage_and_a_live_new_owner() {
    let (mut fixture, root, child) = create_team_fixture();
    fixture.delegate_concept("boss", &root, "cousin").unwrap();
    fixture
        .join_channel("boss", &child, "eye", ChannelRole::Observer)
        .unwrap();
    fixture.time_out_agents_except(&["boss", "ann", "cousin"]);
    for caller in ["stranger", "eye", "cousin"] {
        assert_error(
            fixture.reclaim_concepts(caller, (&child, "root"), ""),
            NotPermitted,
        );
    }
    assert_error(
        fixture.reclaim_concepts("ann", (&root, "lead"), ""),
        NotPermitted,
    );
    assert_invalid_field(
        fixture.reclaim_concepts("ann", (&child, "root"), "bob"),
        "new_owner",
    );
    assert_eq!(
        fixture
            .reclaim_concepts("ann", (&child, "root"), "")
            .unwrap()
            .len(),
        3
    );
}

#[test]
fn reclaiming_a_child_also_reclaims_a_parent_concept_with_the_same_dead_owner() {
    let (mut fixture, root) = ChannelFixture::new();
    fixture.add_concept("boss", &root, "a", "lead").unwrap();
    let child = fixture.spawn_channel("lead", &root, "a", "").unwrap();
    fixture.add_concept("lead", &child, "x", "ann").unwrap();
    fixture.time_out_agents_except(&["boss", "ann"]);
    fixture
        .reclaim_concepts("ann", (&child, "root"), "")
        .unwrap();
    assert_eq!(fixture.get_concept(&root, "a").owner, "ann");
    assert!(
        fixture.list_reclaimable_ids(&root).is_empty()
            && fixture.list_reclaimable_ids(&child).is_empty()
    );
}

#[test]
fn a_recovered_agent_keeps_unreclaimed_concepts_and_can_be_assigned_new_ones() {
    let (mut fixture, root) = ChannelFixture::new();
    for concept in ["x", "y"] {
        fixture.add_concept("boss", &root, concept, "ann").unwrap();
    }
    fixture.time_out_agents_except(&["boss"]);
    fixture.reclaim_concepts("boss", (&root, "x"), "").unwrap();
    assert_error(
        fixture.finish_concept("ann", (&root, "x"), Done, ""),
        Fenced,
    );
    assert_eq!(fixture.list_reclaimable_ids(&root), ["y"]);
    fixture
        .finish_concept("ann", (&root, "y"), Done, "")
        .unwrap();
    assert_error(fixture.post_comms("ann", &root), Fenced);

    assert!(
        !fixture
            .add_concept("boss", &root, "z", "ann")
            .unwrap()
            .reclaimable
    );
    fixture
        .finish_concept("ann", (&root, "z"), Done, "")
        .unwrap();
    fixture.post_comms("ann", &root).unwrap();
}

#[test]
fn liveness_timeouts_restart_after_a_restore() {
    let (mut fixture, channel) = ChannelFixture::new();
    fixture.0.advance_clock(LIVENESS_TIMEOUT - TICK);
    let result = fixture.0.write(|channels, cx| {
        copse_core::state::StateMachine::resume_from_backup(channels, cx);
        Ok(())
    });
    result.unwrap();
    fixture.0.advance_clock(LIVENESS_TIMEOUT - TICK);
    assert!(fixture.list_reclaimable_ids(&channel).is_empty());
    fixture.0.advance_clock(TICK);
    assert_eq!(fixture.list_reclaimable_ids(&channel).len(), 1);
}

#[test]
fn liveness_timeouts_restart_after_an_outage() {
    let (mut fixture, slow_channel) = ChannelFixture::new();
    fixture.0.advance_clock(LIVENESS_TIMEOUT - TICK);
    let fast_channel = fixture.open_channel("boss", build_cadence_spec(1)).unwrap();
    fixture.0.simulate_outage(10 * LIVENESS_TIMEOUT);

    fixture.0.advance_clock(Duration::from_secs(5) - TICK);
    assert!(fixture.list_reclaimable_ids(&fast_channel).is_empty());
    fixture.0.advance_clock(TICK);
    assert_eq!(
        (
            fixture.list_reclaimable_ids(&fast_channel).len(),
            fixture.list_reclaimable_ids(&slow_channel).len()
        ),
        (1, 0)
    );
    fixture
        .0
        .advance_clock(LIVENESS_TIMEOUT - Duration::from_secs(5));
    assert_eq!(fixture.list_reclaimable_ids(&slow_channel), ["root"]);
}
