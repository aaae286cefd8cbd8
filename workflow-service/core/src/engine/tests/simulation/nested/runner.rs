//! Runs one seed: a phase of random actions and faults, then a phase without the owner's actions
//! and outages, until every run has ended.

use std::time::Duration;

use copse_core::{Identity, Result, state::TestStore};
use copse_proto::v1;
use fastrand::Rng;

use super::{
    super::Coverage,
    checker::{Checker, is_in_progress},
    generator::{self, ASSIGNEE_IDS, OUTPUT, SIGNAL, WORKFLOW_IDS},
    hosts::{BOT_CHAIN, DelegationMode, HOSTS, Job, LEAF_BOT_ID},
};
use crate::{
    engine::{
        ClearMode, Cx, Engine, ResolvedBots, SignalCommand, Task,
        runs::leases::LeaseBatch,
        state::archive::{self, StoredMessage},
        tests::{
            fixture::{EngineFixture, MINUTE, SECOND, build_task},
            fixture_delegation::build_target,
        },
    },
    ids::RunId,
};

/// The number of consecutive rounds in which no run may change. Together they exceed every delay,
/// but no timeout, which would mask a stall.
const MAX_IDLE_ROUNDS: usize = 20;
const MAX_DRAIN_ROUNDS: usize = 5000;

pub struct Simulation {
    pub rng: Rng,
    pub store: TestStore<Engine>,
    pub checker: Checker,
    /// The steps that hosts have received, including those withdrawn since.
    pub jobs: Vec<Job>,
    pub delegation_mode: DelegationMode,
    /// The maximum number of jobs of one host.
    pub host_capacity: usize,
    bots: ResolvedBots,
    has_edits: bool,
    is_tree_down: bool,
    /// The lease batch that the tree service has applied, while its response is in flight.
    unconfirmed_batch: Option<LeaseBatch>,
    value_count: u32,
}

impl Simulation {
    pub fn new(seed: u64, is_verbose: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut fixture = EngineFixture::new();
        fixture.register_bots(&BOT_CHAIN.join("/"));
        fixture.register_bots(LEAF_BOT_ID);
        let mut simulation = Self {
            store: fixture.store,
            checker: Checker::new(is_verbose),
            jobs: Vec::new(),
            delegation_mode: DelegationMode::generate(&mut rng),
            host_capacity: rng.choice([1, 1, 3]).unwrap(),
            bots: fixture.tree.bots,
            has_edits: rng.bool(),
            is_tree_down: false,
            unconfirmed_batch: None,
            value_count: 0,
            rng,
        };
        simulation.save_workflow(&generator::build_recursive_workflow());
        (0..WORKFLOW_IDS.len()).for_each(|level| simulation.save_random_workflow(level));
        simulation
    }

    pub fn run(mut self) -> Coverage {
        for _ in 0..self.rng.u8(1..=2) {
            self.start_run();
        }
        for _ in 0..self.rng.u8(..120) {
            if self.rng.u8(..4) > 0 {
                self.call_tree();
            }
            self.perform_random_action();
        }
        self.drain_runs();
        if self.rng.bool() {
            self.retry_run();
            self.drain_runs();
        }
        self.restart_service(Duration::ZERO);
        let ids: Vec<_> = self.checker.runs.keys().cloned().collect();
        let final_runs: Vec<_> = ids.iter().map(|id| self.get_run(id)).collect();
        self.store.advance_clock(archive::RETENTION);
        assert_eq!(*self.store.state().child_rows(), Default::default());
        for key in self.store.iter_resident_keys() {
            let key = format!("{key:?}");
            assert!(!ids.iter().any(|id| key.contains(id)), "{key} remains");
        }
        let keys = crate::engine::tests::version_history::list_keys_outside_histories(&self.store);
        assert!(keys.is_empty(), "these rows never expire: {keys:?}");
        self.checker.finish(&final_runs)
    }

    fn perform_random_action(&mut self) {
        let host = self.rng.choice(HOSTS).unwrap();
        let level = self.rng.usize(..WORKFLOW_IDS.len());
        match self.rng.u8(..100) {
            _ if self.checker.unfinished_ids.is_empty() && self.rng.bool() => self.retry_run(),
            _ if self.checker.unfinished_ids.is_empty() => self.start_run(),
            0..25 => self.poll_steps(host),
            25..62 if self.jobs.is_empty() => self.poll_steps(host),
            25..62 => self.advance_job(),
            62..69 => {
                let seconds = self.rng.choice([1, 3, 3, 3, 11, 11, 61, 46 * 60]);
                self.advance_time(seconds.unwrap() * SECOND);
            }
            69..77 if self.has_edits => self.save_random_workflow(level),
            77 if self.has_edits => self.delete_workflow(level),
            69..78 => self.poll_steps(host),
            78..82 => self.control_random_run(Self::send_signal),
            82..84 => self.control_random_run(|simulation, id| {
                simulation.apply_action("pause", |engine, cx| engine.pause_run(cx, id));
            }),
            84..88 => self.resume_runs(),
            88..90 => self.control_random_run(|simulation, id| {
                simulation.apply_action("stop", |engine, cx| {
                    engine.stop_run(cx, id);
                    Ok(())
                });
            }),
            90..92 => self.retry_run(),
            92 => self.start_run(),
            93..95 => {
                self.apply_action("lost host", |engine, cx| {
                    engine.remove_host(cx, &host.into());
                    Ok(())
                });
            }
            95 => self.remove_bot(),
            96 => self.is_tree_down = true,
            97..99 => self.is_tree_down = false,
            _ => self.restart_service(50 * MINUTE),
        }
    }

    fn drain_runs(&mut self) {
        self.is_tree_down = false;
        let mut idle_round_count = 0;
        for _ in 0..MAX_DRAIN_ROUNDS {
            let change_count = self.checker.change_count;
            self.call_tree();
            if self.checker.unfinished_ids.is_empty() && self.jobs.is_empty() {
                return;
            }
            self.resume_runs();
            if let Some(id) = self.checker.find_run_awaiting_signal() {
                self.send_signal(&id);
            }
            HOSTS.into_iter().for_each(|host| self.poll_steps(host));
            if !self.jobs.is_empty() {
                self.advance_job();
            } else if self.checker.change_count == change_count {
                self.advance_time(5 * SECOND);
                idle_round_count += 1;
            }
            if self.checker.change_count != change_count {
                idle_round_count = 0;
            } else if idle_round_count > MAX_IDLE_ROUNDS {
                break;
            }
        }
        let ids = self.checker.unfinished_ids.iter();
        let runs: Vec<_> = ids.map(|id| self.checker.format_run(id)).collect();
        panic!("these runs never end: {runs:#?}");
    }

    /// Applies `command` and the timers that it makes due, and counts `action` if it succeeds.
    pub fn apply_action<R>(
        &mut self,
        action: &str,
        command: impl Fn(&mut Engine, &mut Cx) -> Result<R>,
    ) -> Option<R> {
        let result = self.store.write(command);
        let error = result.as_ref().err();
        self.checker.log_trace(|| format!("{action}: {error:?}"));
        if result.is_ok() {
            self.checker.coverage.record_event(action);
        }
        self.advance_time(Duration::ZERO);
        result.ok()
    }

    pub fn advance_time(&mut self, duration: Duration) {
        self.store.advance_clock(duration);
        self.check_runs();
    }

    /// Passes the runs that can have changed to the checker, as `GetRun` returns them.
    pub fn check_runs(&mut self) {
        let mut ids = self.checker.unfinished_ids.clone();
        ids.extend(self.store.state().runs().keys().map(ToString::to_string));
        let runs = ids.iter().map(|id| self.get_run(id)).collect();
        self.checker.check_runs(runs);
    }

    fn get_run(&self, id: &str) -> v1::Run {
        let id = RunId::new(id);
        self.store.state().build_run_view(&id).unwrap_or_else(|| {
            let row = self.store.get_archived(&archive::get_run_key(&id));
            row.map(|StoredMessage(run)| run).expect("the run exists")
        })
    }

    /// Returns a value that is not a substring of any other.
    pub fn generate_value(&mut self) -> String {
        self.value_count += 1;
        format!("v{}x", self.value_count)
    }

    fn save_random_workflow(&mut self, level: usize) {
        let workflow = generator::generate_workflow(&mut self.rng, level);
        self.save_workflow(&workflow);
    }

    fn save_workflow(&mut self, workflow: &v1::Workflow) {
        let command = |engine: &mut Engine, cx: &mut Cx| engine.save_workflow(cx, workflow, None);
        let saved_workflow = self.store.write(command).unwrap();
        self.checker.record_save(saved_workflow);
        self.advance_time(Duration::ZERO);
    }

    fn delete_workflow(&mut self, level: usize) {
        self.apply_action("delete", |engine, cx| {
            engine.clear_lane(cx, WORKFLOW_IDS[level], ClearMode::Delete)
        });
    }

    fn start_run(&mut self) {
        let task = Task::parse(Some(&build_task(&self.generate_value()))).unwrap();
        if self.rng.u8(..4) > 0 {
            let workflow = WORKFLOW_IDS[usize::from(self.rng.u8(..4) == 0)];
            self.apply_action("start", |engine, cx| {
                engine.start_run(cx, workflow, &task, "")
            });
            return;
        }
        let budget = (self.rng.u8(..4) == 0).then(|| v1::Budget {
            max_cost_micros: Some(self.rng.u64(2..20)),
            max_tokens: None,
        });
        let target = build_target(BOT_CHAIN[0]);
        self.apply_action("goal", |engine, cx| {
            let (mut run, _) =
                engine.delegate_task(cx, &target, &task, Identity::default(), None)?;
            engine.set_run_budget(cx, &mut run, budget.into());
            Ok(())
        });
    }

    fn retry_run(&mut self) {
        let runs = self.checker.runs.values();
        let failed_runs = runs.filter(|run| run.failure.is_some() && run.parent_run_id.is_empty());
        let ids: Vec<_> = failed_runs.map(|run| RunId::new(&run.id)).collect();
        if let Some(id) = self.rng.choice(ids) {
            self.apply_action("RetryRun", |engine, cx| {
                engine.retry_run(cx, &id, None, Default::default())
            });
        }
    }

    fn control_random_run(&mut self, control: impl FnOnce(&mut Self, &RunId)) {
        let id = self.rng.choice(&self.checker.unfinished_ids);
        if let Some(id) = id.map(RunId::new) {
            self.checker.log_trace(|| format!("select {id}"));
            control(self, &id);
        }
    }

    fn resume_runs(&mut self) {
        for id in self.checker.unfinished_ids.clone() {
            let run = &self.checker.runs[&id];
            if run.paused && is_in_progress(run) {
                let id = RunId::new(id);
                self.apply_action("resume", |engine, cx| engine.resume_run(cx, &id));
            }
        }
    }

    fn send_signal(&mut self, id: &RunId) {
        let value = self.generate_value();
        let command = SignalCommand::parse(v1::SignalRunRequest {
            run: id.to_string(),
            signal: SIGNAL.into(),
            outputs: [(OUTPUT.into(), value.clone())].into(),
        });
        let command = command.unwrap();
        self.checker.unused_signals.insert(value.clone());
        let result = self.apply_action("signal", |engine, cx| engine.signal_run(cx, &command));
        if result.is_none() {
            self.checker.unused_signals.remove(&value);
        } else if self.checker.unused_signals.contains(&value) {
            self.checker.coverage.record_event("early signal");
        }
    }

    fn remove_bot(&mut self) {
        let id = self.rng.choice(ASSIGNEE_IDS).unwrap();
        self.checker.log_trace(|| format!("remove the bot {id}"));
        self.bots.0.remove(id);
    }

    /// Applies the pending work to the fake tree service. Its response is sometimes delayed past
    /// other events.
    fn call_tree(&mut self) {
        while !self.is_tree_down {
            let batch = self.unconfirmed_batch.take().unwrap_or_else(|| {
                let mut batch = self.store.state().build_lease_batch();
                let bots = batch.base_bot_ids.iter();
                let bots = bots.filter_map(|id| Some((id.clone(), self.bots.0.get(id)?.clone())));
                batch.base_bots = ResolvedBots(bots.collect());
                self.checker.record_tree_call(&batch);
                batch
            });
            if batch.is_empty() {
                return;
            }
            if self.rng.u8(..6) == 0 {
                self.unconfirmed_batch = Some(batch);
                return;
            }
            self.apply_action("tree response", |engine, cx| {
                engine.confirm_lease_batch(cx, &batch);
                Ok(())
            });
        }
    }

    fn restart_service(&mut self, downtime: Duration) {
        let state = self.store.state().clone();
        assert!(
            state == *self.store.follower(),
            "the follower's state differs from the writer's"
        );
        self.store.simulate_outage(downtime);
        assert!(state == *self.store.state(), "a restart changed the state");
        self.checker.log_trace(|| "restart".into());
        self.advance_time(Duration::ZERO);
    }
}
