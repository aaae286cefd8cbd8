//! Interleaves the simulation's random commands with the slices of tidies that have very small work
//! budgets.

use super::{COMMAND_COUNT, Simulation};
use crate::roster::{
    caller::Caller,
    state::SLICE_BUDGET,
    tests::{fixture::RosterFixture, tidy::DAY},
};

const SEED_COUNT: u64 = 8;

#[test]
fn every_invariant_holds_when_commands_commit_between_slices() {
    let mut interleaved_count = 0;
    for seed in 0..SEED_COUNT {
        println!("seed {seed}");
        let mut simulation = Simulation::new(seed);
        for _ in 0..COMMAND_COUNT {
            let is_running = simulation.fixture.get_roster().get_job_id().is_some();
            interleaved_count += usize::from(simulation.run_step() && is_running);
            simulation.run_checked_command(|simulation| {
                let budget = simulation.rng.usize(1..200);
                if simulation.fixture.get_roster().get_job_id().is_some() {
                    simulation.fixture.run_slice(budget);
                } else {
                    simulation.fixture.start_tidy(budget);
                }
                Ok(0)
            });
        }
        simulation.fixture.run_tidy();
        assert_eq!(
            simulation.fixture.run_full_tidy(),
            "",
            "the incremental tidy missed a change"
        );
    }
    assert!(interleaved_count > 200, "{interleaved_count}");
}

#[test]
fn a_sliced_tidy_produces_the_same_tree_and_is_fully_undone() {
    let mut multipart_count = 0;
    for seed in 0..SEED_COUNT {
        println!("seed {seed}");
        let mut simulation = Simulation::new(seed);
        for _ in 0..COMMAND_COUNT {
            simulation.run_step();
            let mut base_store = simulation.fixture.0.clone();
            base_store.simulate_outage(DAY * 15);
            let previous_roster = base_store.state().clone();
            let [mut unsliced_fixture, mut sliced_fixture] =
                [RosterFixture(base_store.clone()), RosterFixture(base_store)];
            unsliced_fixture.start_tidy(SLICE_BUDGET);
            sliced_fixture.start_tidy(1);
            while sliced_fixture.get_roster().get_job_id().is_some() {
                sliced_fixture.run_slice(1);
            }
            assert_eq!(sliced_fixture.format_tree(), unsliced_fixture.format_tree());

            let newest_reorg = sliced_fixture.get_roster().list_reorgs().next();
            let Some(parts) = newest_reorg.and_then(|reorg| reorg.parts) else {
                continue;
            };
            if !previous_roster.index().waiting_bots.is_empty() {
                continue;
            }
            multipart_count += usize::from(parts.part_count > 1);
            sliced_fixture
                .run_transaction(|transaction| transaction.undo_reorg(&Caller::Owner, None))
                .unwrap();
            sliced_fixture.finish_job();
            for old_bot in previous_roster.bots().values() {
                let new_bot = sliced_fixture.get_roster().expect_bot(&old_bot.id);
                assert_eq!(old_bot.position, new_bot.position);
                assert_eq!(
                    (&old_bot.profile, &old_bot.lead),
                    (&new_bot.profile, &new_bot.lead)
                );
            }
        }
    }
    assert!(multipart_count > 5, "{multipart_count}");
}
