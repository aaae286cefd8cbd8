//! Runs the simulation's random commands together with open turns, remote links and classifier
//! results.

use std::collections::{BTreeMap, BTreeSet};

use copse_core::Result;
use copse_proto::v1::{SendKind, SendReason};

use super::{COMMAND_COUNT, Simulation};
use crate::{
    roles::Domain,
    roster::{
        activity::ActivityKind,
        commands::Classification,
        state::{BotId, Roster, Trigger},
        tests::activity::{build_turn_end, build_turn_start},
    },
};

const SEED_COUNT: u64 = 20;

/// For each bot with an open turn, all of its parents since its open turn count was last zero.
type ParentHistory = BTreeMap<BotId, BTreeSet<BotId>>;

#[test]
fn every_prompt_change_emits_an_event_and_a_moved_bot_can_still_reply() {
    let mut mid_turn_move_count = 0;
    for seed in 0..SEED_COUNT {
        println!("seed {seed}");
        let (mut simulation, mut parent_history) = (Simulation::new(seed), ParentHistory::new());
        for _ in 0..2 * COMMAND_COUNT {
            let previous_roster = simulation.fixture.get_roster().clone();
            let revision = simulation.fixture.0.revision();
            if simulation.rng.bool() {
                simulation.run_step()
            } else {
                simulation.run_checked_command(|simulation| {
                    simulation.run_random_host_command().map(|()| 0)
                })
            };
            // Across several commits, a bot or a prompt may change and revert without this test
            // observing it.
            let is_one_commit = simulation.fixture.0.revision() <= revision + 1;
            simulation.check_prompt_events(&previous_roster, is_one_commit);
            if is_one_commit {
                mid_turn_move_count +=
                    simulation.check_former_parents(&previous_roster, &mut parent_history);
            } else {
                simulation
                    .run_checked_command(|simulation| simulation.end_every_turn().map(|()| 0));
                parent_history.clear();
            }
        }
    }
    assert!(mid_turn_move_count > 0);
}

impl Simulation {
    fn run_random_host_command(&mut self) -> Result<()> {
        let bot = self.choose_bot();
        let (rng, fixture) = (&mut self.rng, &mut self.fixture);
        let turn_id = rng.u8(..20).to_string();
        let tool = rng.choice(["git", "recipe", "invoice"]).unwrap();
        match rng.u8(..12) {
            0..4 => drop(fixture.report_activities(&bot, [build_turn_start(&turn_id)])),
            4 => drop(fixture.report_activities(&bot, [build_turn_end(&turn_id, 1)])),
            5 => drop(fixture.report_activities(&bot, [ActivityKind::Tool(tool.into())])),
            6 => drop(fixture.link_remote(&bot, "@far", tool)?),
            7 | 8 => drop(fixture.unlink_remote(&bot, "@far")?),
            9 => fixture.set_model_classify(rng.u8(..4) > 0),
            _ => {
                let classification = Classification::Domain(rng.choice(Domain::ALL).unwrap());
                fixture.run_transaction(|transaction| {
                    match transaction.claim_classification() {
                        Some(claimed_bot) => {
                            transaction.complete_classification(&claimed_bot, classification)
                        }
                        None => Ok(()),
                    }
                })?;
            }
        }
        Ok(())
    }

    fn end_every_turn(&mut self) -> Result<()> {
        for id in self.model.bots.keys() {
            while self
                .fixture
                .get_roster()
                .has_open_turn(self.fixture.get_bot(id))
            {
                self.fixture.report_activities(id, [build_turn_end("", 0)]);
            }
        }
        Ok(())
    }

    fn check_prompt_events(&mut self, previous_roster: &Roster, is_one_commit: bool) {
        let notified_ids = std::mem::take(&mut self.model.changed_prompt_ids);
        let roster = self.fixture.get_roster();
        for (id, bot) in roster.bots() {
            let former_prompt = previous_roster
                .bots()
                .get(id)
                .map(|bot| previous_roster.render_prompt(bot));
            if roster.render_prompt(bot) != former_prompt.unwrap_or_default() {
                assert!(
                    notified_ids.contains(id.as_str()),
                    "no event for the changed prompt of {id}"
                );
            } else if is_one_commit {
                assert!(
                    !notified_ids.contains(id.as_str()),
                    "event for the unchanged prompt of {id}"
                );
            }
        }
    }

    /// Checks the send permissions to former parents. Returns how many bots were just moved
    /// automatically during a turn.
    fn check_former_parents(
        &self,
        previous_roster: &Roster,
        parent_history: &mut ParentHistory,
    ) -> usize {
        let roster = self.fixture.get_roster();
        let is_allowed = |sender: &BotId, target: &BotId| {
            let decision =
                self.fixture
                    .check_send(sender.as_str(), target.as_str(), SendKind::Message);
            decision.reason == SendReason::ParentAndChild
        };
        let newest_reorg = roster.list_reorgs().next();
        let was_requested = newest_reorg != previous_roster.list_reorgs().next()
            && newest_reorg.is_some_and(|reorg| reorg.trigger == Trigger::Move);
        parent_history.retain(|id, _| {
            roster
                .bots()
                .get(id)
                .is_some_and(|bot| roster.has_open_turn(bot))
        });
        let mut moved_count = 0;
        for (id, bot) in roster.bots() {
            if roster.has_open_turn(bot) {
                let history = parent_history.entry(id.clone()).or_default();
                history.extend(bot.get_parent().cloned());
                history.retain(|parent| roster.bots().contains_key(parent));
                let former_parent = previous_roster
                    .expect_bot(id)
                    .get_parent()
                    .filter(|parent| history.contains(*parent));
                if let Some(former_parent) = former_parent
                    .filter(|parent| !was_requested && bot.get_parent() != Some(parent))
                {
                    assert!(
                        is_allowed(id, former_parent),
                        "{id} cannot reply to its former parent {former_parent}"
                    );
                    moved_count += 1;
                }
            }
            for (target_id, target) in roster.bots() {
                let is_adjacent =
                    bot.get_parent() == Some(target_id) || target.get_parent() == Some(id);
                let was_parent = parent_history
                    .get(id)
                    .is_some_and(|history| history.contains(target_id));
                assert!(is_adjacent || was_parent || !is_allowed(id, target_id));
            }
        }
        moved_count
    }
}
