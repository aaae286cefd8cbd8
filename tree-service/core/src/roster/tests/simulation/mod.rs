//! Long random sequences of every command, under small limits. After each command the roster is
//! checked against a reference model that is built only from watch events.

mod maintenance;
mod slices;
mod turns;

use std::collections::{BTreeMap, BTreeSet};

use copse_core::Result;
use copse_proto::v1::{self, SendKind, SendReason};
use fastrand::Rng;

use super::{
    fixture::{RosterFixture, build_registration},
    reference_model::ReferenceModel,
};
use crate::roster::commands::{BotPatch, InitialPlacement, Registration, SettingsPatch};

const SEED_COUNT: u64 = 40;
const COMMAND_COUNT: usize = 150;
const NAMES: &[&str] = &[
    "A",
    "B",
    "C",
    "D",
    "E",
    "Life Lead",
    "Ada Tax",
    "Ada Cook",
    "a",
    "Root",
    "Cooking",
    "Shopping",
    "Grocery",
    "Kitchen Manager",
    "Editor",
    "Editor Bot",
    "Editor Helper",
    "Archive-Editor",
    "Archive-A",
];
const ROLES: [&str; 8] = [
    "Acme",
    "Acme Dev",
    "Acme Dev Bot",
    "Acme Art",
    "Acme Lead",
    "Cook",
    "Garden",
    "A",
];
const NON_MEMBER_IDS: [&str; 5] = ["owner", "@far", "ghost", "run:live:n", "run:ended:n"];

#[test]
fn random_commands_preserve_every_invariant() {
    let mut reasons = BTreeSet::new();
    let mut actions = BTreeSet::new();
    let mut accepted_count = 0;
    for seed in 0..SEED_COUNT {
        // The test harness shows this output only on failure; the last line is the failing seed.
        println!("seed {seed}");
        let mut simulation = Simulation::new(seed);
        for _ in 0..COMMAND_COUNT {
            accepted_count += usize::from(simulation.run_step());
            actions.extend(maintenance::list_action_kinds(
                simulation.fixture.get_roster(),
            ));
            reasons.extend(simulation.check_send_policy());
        }
    }
    assert!(
        accepted_count > SEED_COUNT as usize * COMMAND_COUNT / 3,
        "{accepted_count}"
    );
    assert_eq!(
        reasons.len(),
        11,
        "expected every policy row to be covered: {reasons:?}"
    );
    assert_eq!(
        actions.len(),
        7,
        "expected every action kind to be covered: {actions:?}"
    );
}

struct Simulation {
    rng: Rng,
    fixture: RosterFixture,
    model: ReferenceModel,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let mut fixture = RosterFixture::new("");
        fixture.grant_lease("live", 1, &["n"]);
        fixture.grant_lease("ended", 1, &["n"]);
        fixture.release_lease("ended");
        let model = ReferenceModel {
            settings: fixture.get_roster().settings().into(),
            bots: BTreeMap::new(),
            changed_prompt_ids: BTreeSet::new(),
        };
        Self {
            rng: Rng::with_seed(seed),
            fixture,
            model,
        }
    }

    /// Runs and checks one random command. Returns whether it was accepted.
    fn run_step(&mut self) -> bool {
        self.run_checked_command(Self::run_random_command)
    }

    fn run_checked_command(&mut self, command: impl FnOnce(&mut Self) -> Result<usize>) -> bool {
        let previous_roster = self.fixture.get_roster().clone();
        let Ok(removed_count) = command(self) else {
            assert_eq!(*self.fixture.get_roster(), previous_roster);
            assert_eq!(self.fixture.0.take_events(), []);
            return false;
        };
        for event in self.fixture.0.take_events() {
            self.model.apply_change(event.change.unwrap());
        }

        let roster = self.fixture.get_roster();
        let removed_ids = previous_roster
            .bots()
            .keys()
            .filter(|id| !roster.bots().contains_key(*id));
        assert_eq!(removed_ids.count(), removed_count);
        for bot in roster
            .index()
            .archived_bots
            .iter_ids()
            .map(|id| roster.expect_bot(id))
        {
            let was_active = previous_roster
                .bots()
                .get(&bot.id)
                .is_some_and(|other_bot| !other_bot.is_archived());
            assert!(
                !(was_active && roster.is_in_use(bot)),
                "{} is in use",
                bot.id
            );
        }
        assert_eq!(self.fixture.0.load_state(), *roster);
        assert_eq!(self.fixture.0.follower(), roster);
        assert_eq!(self.model.settings, roster.settings().into());
        assert_eq!(self.model.bots.len(), roster.bots().len());
        for bot in self.model.bots.values() {
            let path = self.model.list_self_and_ancestors(bot).into_iter().rev();
            // A watcher derives `merged_into_name`, like `path`, from the referenced bot.
            let archival = bot.archival.clone().map(|archival| {
                let merge_target = self.model.bots.get(&archival.merged_into_id);
                v1::Archival {
                    merged_into_name: merge_target
                        .map(|other_bot| other_bot.name.clone())
                        .unwrap_or_default(),
                    ..archival
                }
            });
            let expected = v1::Bot {
                archival,
                path: path.map(|bot| bot.name.clone()).collect(),
                ..bot.clone()
            };
            assert_eq!(
                expected,
                roster.build_bot_view(self.fixture.get_bot(&bot.id))
            );
        }
        self.model.check_tree_invariants();
        // During a job, a slot that one slice frees is filled only by a later slice.
        if roster.get_job_id().is_none() && roster.get_backlog_deadline().is_none() {
            self.model.check_waiting_bots();
        }
        true
    }

    /// Runs one random command, and returns how many bots it is expected to remove.
    fn run_random_command(&mut self) -> Result<usize> {
        if self.rng.u8(..4) == 0 {
            return self.run_random_maintenance().map(|()| 0);
        }
        let (name, bot, other_bot_id) = (
            *self.rng.choice(NAMES).unwrap(),
            self.choose_bot(),
            self.choose_bot(),
        );
        let (rng, fixture) = (&mut self.rng, &mut self.fixture);
        let caller = if rng.u8(..4) == 0 {
            other_bot_id.as_str()
        } else {
            ""
        };
        match rng.u8(..19) {
            0..3 => drop(fixture.register_bot(generate_registration(rng, name))?),
            3..7 => drop(fixture.create_child(caller, name, &bot)?),
            7..9 => drop(fixture.move_bot("", &bot, &other_bot_id)?),
            9..11 => {
                return fixture
                    .run_transaction(|transaction| transaction.remove_bot(&bot))
                    .map(|()| 1);
            }
            11 => drop(fixture.run_transaction(|transaction| transaction.set_main(&bot))?),
            12 => {
                let patch = BotPatch {
                    name: rng.bool().then(|| name.into()),
                    role: rng.bool().then(|| rng.choice(ROLES).unwrap().into()),
                    granted: Some(rng.bool()),
                    ..BotPatch::default()
                };
                fixture.update_profile(&bot, patch)?;
            }
            13 => drop(fixture.run_transaction(|transaction| transaction.ensure_root())?),
            16 => drop(fixture.request_child(caller, rng.choice(ROLES).unwrap())?),
            17 => {
                drop(fixture.create_burst(caller, &[(); 3].map(|()| rng.choice(ROLES).unwrap()))?)
            }
            18 => {
                let name = rng.choice(["Acme", "Life", "Acme Web"]).unwrap();
                fixture.create_team(caller, name, &rng.choose_multiple(ROLES, 2))?;
            }
            _ => fixture.update_settings(SettingsPatch {
                max_depth: rng.bool().then(|| rng.u32(1..=5)),
                max_children: rng.bool().then(|| rng.u32(1..=5)),
                auto_root: Some(rng.u8(..4) > 0),
                ..SettingsPatch::default()
            })?,
        }
        Ok(0)
    }

    fn choose_bot(&mut self) -> String {
        let id = self.rng.choice(self.model.bots.keys());
        id.map_or("ghost", String::as_str).to_owned()
    }

    fn choose_principal(&mut self) -> String {
        match self.rng.u8(..5) {
            0 => self.rng.choice(NON_MEMBER_IDS).unwrap().to_owned(),
            _ => self.choose_bot(),
        }
    }

    fn check_send_policy(&mut self) -> Vec<SendReason> {
        let kinds = [SendKind::Stopped, SendKind::Report];
        let check_random_send = |_| {
            let (sender, target) = (self.choose_principal(), self.choose_principal());
            let kind = *kinds
                .get(self.rng.usize(..12))
                .unwrap_or(&SendKind::Message);
            let decision = self.fixture.check_send(&sender, &target, kind);
            assert_eq!(
                (decision.verdict, decision.reason),
                self.model.evaluate_send_policy(&sender, &target, kind),
                "{sender} to {target} in {}",
                self.fixture.format_tree()
            );
            decision.reason
        };
        (0..10).map(check_random_send).collect()
    }
}

fn generate_registration(rng: &mut Rng, name: &str) -> Registration {
    let placement = match rng.u8(..8) {
        0 => InitialPlacement::Standalone,
        1 => InitialPlacement::SeparateRoot,
        _ => InitialPlacement::InTeam,
    };
    Registration {
        main: rng.u8(..8) == 0,
        placement,
        ..build_registration(name)
    }
}
