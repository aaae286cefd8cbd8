//! Runs random commands, and checks invariants using only public output: channels and watch events.

use std::{
    collections::{BTreeMap, BTreeSet},
    thread,
};

use fastrand::Rng;

use super::fixture::*;
use crate::channels::{archive::RETENTION, state::Channels};

const SEED_COUNT: u64 = 40;
const STEP_COUNT: usize = 150;
const AGENTS: [&str; 5] = ["boss", "ann", "bob", "cy", "di"];

#[test]
fn budget_rollup_and_lineage_invariants_hold_under_random_commands() {
    let mut label_counts = BTreeMap::new();
    for seed in 0..SEED_COUNT {
        let result = thread::spawn(move || Simulation::run(seed)).join();
        for label in result.unwrap_or_else(|_| panic!("seed {seed} failed")) {
            *label_counts.entry(label).or_insert(0) += 1;
        }
    }
    let expected_labels = "RolledUp Sealed Marked Cleared Reclaimed Fenced \
                    max_depth max_children max_channels max_tokens";
    for label in expected_labels.split(' ') {
        assert!(
            label_counts.get(label) >= Some(&5),
            "{label}: {label_counts:?}"
        );
    }
}

struct Simulation {
    rng: Rng,
    fixture: ChannelFixture,
    root: String,
    /// Maps each child channel to its parent concept, according to the spawn responses.
    parent_by_child: BTreeMap<String, (String, String)>,
    /// The input tokens reported in each channel.
    input_tokens_by_channel: BTreeMap<String, u64>,
    /// The concepts that are open according to the watch events.
    open_concepts: BTreeSet<(String, String)>,
    rollup_counts: BTreeMap<String, usize>,
    coverage_labels: Vec<String>,
}

impl Simulation {
    fn run(seed: u64) -> Vec<String> {
        let mut rng = Rng::with_seed(seed);
        let (fixture, root) = ChannelFixture::with_spec(build_spec(|spec| {
            spec.max_depth = Some(rng.u32(1..=4));
            spec.max_children = Some(rng.u32(2..=4));
            spec.max_channels = Some(rng.u32(4..=16));
            spec.max_tokens = rng.bool().then(|| rng.u64(20..100));
        }));
        let mut simulation = Self {
            rng,
            fixture,
            root,
            parent_by_child: BTreeMap::new(),
            input_tokens_by_channel: BTreeMap::new(),
            open_concepts: BTreeSet::new(),
            rollup_counts: BTreeMap::new(),
            coverage_labels: Vec::new(),
        };
        simulation.check_events();
        for step in 0..STEP_COUNT {
            simulation.run_step();
            simulation.check_events();
            if step % 5 == 0 {
                simulation.check_invariants();
            }
        }
        let root = (simulation.root.as_str(), "root");
        simulation
            .fixture
            .finish_concept("", root, Abandoned, "Over")
            .unwrap();
        simulation.check_events();
        simulation.check_invariants();
        assert_eq!(simulation.fixture.0.state(), &Channels::default());
        assert!(simulation.open_concepts.is_empty());
        assert!(
            simulation
                .parent_by_child
                .keys()
                .eq(simulation.rollup_counts.keys())
        );
        simulation.fixture.0.advance_clock(RETENTION);
        let remaining_keys = simulation.fixture.0.list_archive_keys();
        assert!(
            remaining_keys.is_empty(),
            "these rows never expire: {remaining_keys:?}"
        );
        simulation.coverage_labels
    }

    fn run_step(&mut self) {
        let (fixture, rng) = (&mut self.fixture, &mut self.rng);
        let (channel, id) = &rng.choice(&self.open_concepts).unwrap().clone();
        let (link, owner) = (
            (channel.as_str(), id.as_str()),
            fixture.get_concept(channel, id).owner,
        );
        let [random_agent, assignee] = [(); 2].map(|()| rng.choice(AGENTS).unwrap());
        let caller = if rng.u8(..5) == 0 {
            random_agent
        } else {
            &owner
        };
        // The root concept of the root channel stays open until the simulation ends.
        let can_end = link != (&self.root, "root");
        let result = &rng.u32(..).to_string();
        let outcome = match rng.u8(..24) {
            0..7 => fixture.add_concept(caller, channel, "", assignee).map(drop),
            7..13 if can_end => {
                let spec = build_spec(|spec| {
                    spec.max_channels = (rng.u8(..4) == 0).then(|| rng.u32(1..4))
                });
                let child = fixture.spawn_channel_with_spec(caller, link, assignee, spec);
                child.map(|child| {
                    assert_within_token_budget(fixture, channel);
                    assert!(
                        self.parent_by_child
                            .insert(child, (channel.clone(), id.clone()))
                            .is_none()
                    );
                })
            }
            13..15 if can_end => fixture.finish_concept(caller, link, Done, result).map(drop),
            15 if can_end => fixture
                .finish_concept(caller, link, Abandoned, result)
                .map(drop),
            16 if *channel != self.root => fixture.seal_channel(caller, channel, result).map(drop),
            17..19 => {
                let token_count = rng.u64(..20);
                let usage_result = fixture.report_usage(caller, channel, token_count);
                usage_result.map(|()| {
                    *self
                        .input_tokens_by_channel
                        .entry(channel.clone())
                        .or_default() += token_count
                })
            }
            19..22 => fixture.reclaim_concepts(random_agent, link, "").map(drop),
            22 => {
                fixture.0.advance_clock(LIVENESS_TIMEOUT / 2);
                Ok(())
            }
            23 => {
                fixture
                    .0
                    .simulate_outage(LIVENESS_TIMEOUT * rng.u32(..2) / 2);
                fixture.0.advance_clock(LIVENESS_TIMEOUT * rng.u32(..2));
                Ok(())
            }
            _ => fixture.start_concept(caller, channel, id).map(drop),
        };
        if let Err(error) = outcome {
            let budget = error
                .message
                .split(' ')
                .find(|word| word.starts_with("max_"));
            self.coverage_labels
                .push(budget.map_or(format!("{:?}", error.reason), str::to_owned));
        }
    }

    /// Asserts that no concept ends before its descendants or ends twice, and that no child channel
    /// rolls up twice.
    fn check_events(&mut self) {
        for event in self.fixture.0.take_events() {
            self.coverage_labels.push(format!("{:?}", event.change()));
            let Some(concept) = &event.concept else {
                continue;
            };
            let link = (event.channel.clone(), concept.id.clone());
            match event.change() {
                ChannelChange::Opened | ChannelChange::Added => {
                    assert!(self.open_concepts.insert(link))
                }
                ChannelChange::Finished | ChannelChange::RolledUp => {
                    assert!(self.open_concepts.remove(&link));
                    let is_descendant = |(channel, _): &(String, String)| {
                        *channel == concept.expanded_into
                            || concept.id == "root" && *channel == event.channel
                    };
                    assert!(!self.open_concepts.iter().any(is_descendant));
                }
                _ => assert!(self.open_concepts.contains(&link)),
            }
            if event.change() == ChannelChange::RolledUp {
                let rollup_count = self
                    .rollup_counts
                    .entry(concept.expanded_into.clone())
                    .or_default();
                *rollup_count += 1;
                assert_eq!(*rollup_count, 1);
            }
        }
    }

    fn check_invariants(&self) {
        assert!(self.fixture.0.state() == &self.fixture.0.load_state());
        let mut rebuilt_parents = BTreeMap::new();
        self.check_subtree(
            &self.fixture.get_channel(&self.root),
            0,
            false,
            &mut rebuilt_parents,
        );
        assert_eq!(rebuilt_parents, self.parent_by_child);
    }

    /// Follows `expanded_into` recursively, and returns the subtree's channel count and input
    /// tokens.
    fn check_subtree(
        &self,
        channel: &Channel,
        depth: u32,
        is_ancestor_marked: bool,
        rebuilt_parents: &mut BTreeMap<String, (String, String)>,
    ) -> (u32, u64) {
        let (mut child_count, mut channel_count) = (0, 1);
        let mut token_count = self
            .input_tokens_by_channel
            .get(&channel.id)
            .copied()
            .unwrap_or_default();
        let mut is_ancestor_marked = is_ancestor_marked;
        for concept in &channel.concepts {
            let child = (!concept.expanded_into.is_empty())
                .then(|| self.fixture.get_channel(&concept.expanded_into));
            let is_orphaned = is_dead(channel, &concept.owner)
                || child
                    .iter()
                    .any(|child| is_dead(child, &child.orchestrator));
            let is_marked = concept.ended_at.is_none() && (is_ancestor_marked || is_orphaned);
            assert_eq!(concept.reclaimable, is_marked, "{concept:?}");
            if concept.id == channel.root_concept {
                is_ancestor_marked = is_marked;
            }
            let Some(child) = child else { continue };
            let parent = child.parent.clone().unwrap();
            assert_eq!(
                (&parent.channel, &parent.concept),
                (&channel.id, &concept.id)
            );
            rebuilt_parents.insert(child.id.clone(), (parent.channel, parent.concept));
            let child_root = &child.concepts[0];
            assert_eq!(
                (concept.status, &concept.result),
                (child_root.status, &child_root.result)
            );
            let subtree_totals = self.check_subtree(&child, depth + 1, is_marked, rebuilt_parents);
            (child_count, channel_count, token_count) = (
                child_count + 1,
                channel_count + subtree_totals.0,
                token_count + subtree_totals.1,
            );
        }
        let spec = channel.spec.as_ref().unwrap();
        assert!(depth <= spec.max_depth() && child_count <= spec.max_children());
        assert!(channel_count <= spec.max_channels());
        assert_eq!((channel.depth, channel.child_count), (depth, child_count));
        assert_eq!(channel.channel_count, channel_count);
        assert_eq!(channel.subtree_usage.unwrap().input_tokens, token_count);
        (channel_count, token_count)
    }
}

fn is_dead(channel: &Channel, agent: &str) -> bool {
    channel
        .members
        .iter()
        .any(|member| member.agent == agent && member.presumed_dead)
}

fn assert_within_token_budget(fixture: &ChannelFixture, channel: &str) {
    let channel = fixture.get_channel(channel);
    let (usage, budget) = (
        channel.subtree_usage.unwrap(),
        channel.spec.unwrap().max_tokens,
    );
    assert!(usage.input_tokens + usage.output_tokens < budget.unwrap_or(u64::MAX));
    if let Some(parent) = channel.parent {
        assert_within_token_budget(fixture, &parent.channel);
    }
}
