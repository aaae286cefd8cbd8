//! The simulation's tidies, undos, restores and clock advances, none of which may lose a bot, a
//! grant or a memory entry.

use std::collections::BTreeSet;

use copse_core::Result;
use copse_proto::v1::ReorgActionKind;

use super::Simulation;
use crate::roster::{
    caller::Caller,
    state::{Bot, Roster},
    tests::tidy::DAY,
};

impl Simulation {
    pub(super) fn run_random_maintenance(&mut self) -> Result<()> {
        let (previous_roster, bot) = (self.fixture.get_roster().clone(), self.choose_bot());
        let (rng, fixture) = (&mut self.rng, &mut self.fixture);
        match rng.u8(..9) {
            0 => fixture.0.advance_clock(DAY * rng.u32(1..20)),
            1 => {
                fixture.run_tidy();
                assert_eq!(
                    fixture.run_full_tidy(),
                    "",
                    "one tidy must reach a fixed point: {}",
                    fixture.format_tree()
                );
            }
            2 => self.check_tidy_is_reversible(),
            3 | 4 => {
                let id = previous_roster
                    .list_reorgs()
                    .nth(rng.usize(..5))
                    .map(|reorg| reorg.id.as_str());
                fixture
                    .run_transaction(|transaction| transaction.undo_reorg(&Caller::Owner, id))?;
            }
            5 => {
                let archived_id = rng.choice(
                    previous_roster
                        .index()
                        .archived_bots
                        .iter_ids()
                        .collect::<Vec<_>>(),
                );
                fixture.restore_bot(archived_id.map_or(&bot, |id| id.as_str()))?;
            }
            6 => {
                drop(fixture.run_transaction(|transaction| {
                    transaction.dismiss_reorg(&Caller::Owner, None)
                })?)
            }
            _ => {
                previous_roster.find_bot(&bot)?;
                fixture.complete_turn(&bot);
                fixture.add_memory(&bot, [format!("note {}", rng.u8(..9))]);
                return Ok(());
            }
        }
        for old_bot in previous_roster.bots().values() {
            let new_bot = self.fixture.get_roster().expect_bot(&old_bot.id);
            assert_eq!(old_bot.profile.is_granted, new_bot.profile.is_granted);
            assert_eq!(list_unmerged_memory(old_bot), list_unmerged_memory(new_bot));
        }
        Ok(())
    }

    /// Checks that an undo immediately after a tidy reverses all of it, if no bot was waiting.
    fn check_tidy_is_reversible(&mut self) {
        self.fixture.finish_job();
        let previous_roster = self.fixture.get_roster().clone();
        if self.fixture.run_tidy().is_empty() || !previous_roster.index().waiting_bots.is_empty() {
            return;
        }
        let undo_result = self
            .fixture
            .run_transaction(|transaction| transaction.undo_reorg(&Caller::Owner, None));
        assert_eq!(
            undo_result.unwrap().into_finished().unwrap().kept_actions,
            []
        );
        for old_bot in previous_roster.bots().values() {
            let new_bot = self.fixture.get_roster().expect_bot(&old_bot.id);
            assert_eq!(old_bot.position, new_bot.position);
            assert_eq!(
                (&old_bot.profile, &old_bot.lead),
                (&new_bot.profile, &new_bot.lead)
            );
        }
    }
}

pub fn list_action_kinds(roster: &Roster) -> BTreeSet<ReorgActionKind> {
    let actions = roster
        .list_reorgs()
        .flat_map(|reorg| roster.build_reorg_view(reorg).actions);
    actions.map(|action| action.kind()).collect()
}

fn list_unmerged_memory(bot: &Bot) -> Vec<String> {
    let entries = bot.profile.memory.to_proto().into_iter();
    entries
        .filter(|entry| !entry.merged)
        .map(|entry| entry.text)
        .collect()
}
