//! Runs one seed: a phase of random actions and faults, then a fault-free phase until every run has
//! ended.

use std::time::Duration;

use copse_core::{Result, state::TestStore};
use copse_proto::v1::{self, FailureCode};
use fastrand::Rng;

use super::{
    Coverage,
    actors::{HOSTS, HostJob},
    checker::Checker,
    generator,
    run_checker::{has_stopped_work, is_finished},
};
use crate::{
    engine::{
        Cx, Engine,
        runs::leases::LeaseBatch,
        state::archive::{self, StoredMessage},
    },
    graph,
    ids::RunId,
};

/// The round limit of the fault-free phase. It is far above the round count of the longest correct
/// run.
const MAX_DRAIN_ROUNDS: usize = 5000;

pub struct Simulation {
    pub rng: Rng,
    pub store: TestStore<Engine>,
    pub checker: Checker,
    /// The steps that hosts have received, including those withdrawn since.
    pub jobs: Vec<HostJob>,
    pub is_tree_down: bool,
    /// The lease batch that the tree service has applied, while its response is in flight.
    unconfirmed_batch: Option<LeaseBatch>,
    is_verbose: bool,
}

impl Simulation {
    pub fn new(seed: u64, is_verbose: bool) -> Self {
        let mut simulation = Self {
            rng: Rng::with_seed(seed),
            store: TestStore::new(),
            checker: Checker::new(v1::Workflow::default()),
            jobs: Vec::new(),
            is_tree_down: false,
            unconfirmed_batch: None,
            is_verbose,
        };
        while {
            let workflow = generator::generate_workflow(&mut simulation.rng);
            !simulation.save_workflow(workflow)
        } {}
        simulation
    }

    pub fn run(mut self) -> Coverage {
        for _ in 0..self.rng.u8(1..=2) {
            self.start_run();
        }
        for _ in 0..self.rng.u8(..40) {
            if self.rng.u8(..4) > 0 {
                self.call_tree();
            }
            self.perform_random_action();
        }
        self.drain_runs();
        self.restart_service(Duration::ZERO);
        let ended_at = self.store.now();
        self.store
            .advance_clock(crate::engine::state::archive::RETENTION);
        let remaining_keys =
            crate::engine::tests::version_history::list_keys_outside_histories(&self.store);
        assert!(
            remaining_keys.is_empty(),
            "these rows never expire: {remaining_keys:?}"
        );
        self.checker.finish(ended_at)
    }

    fn perform_random_action(&mut self) {
        if self.list_unfinished_runs().is_empty() {
            return self.retry_run();
        }
        let host = HOSTS[self.rng.usize(..HOSTS.len())];
        match self.rng.u8(..100) {
            0..26 => self.poll_steps(host),
            26..62 if self.jobs.is_empty() => self.poll_steps(host),
            26..62 => self.advance_job(),
            62..68 => self.answer_approval(),
            68..75 => self.advance_random_time(),
            75..85 => self.edit_workflow(),
            85..88 => self.start_run(),
            88..90 => self.pause_run(),
            90..93 => self.resume_run(),
            93..95 => self.disconnect_host(host),
            95 => self.stop_run(),
            96 => self.reset_workflow(),
            97 => self.retry_run(),
            98 => self.is_tree_down ^= true,
            _ => self.restart_service(Duration::from_mins(50)),
        }
    }

    fn drain_runs(&mut self) {
        self.is_tree_down = false;
        for _ in 0..MAX_DRAIN_ROUNDS {
            let revision = self.store.revision();
            self.call_tree();
            if self.list_unfinished_runs().is_empty() {
                return HOSTS.into_iter().for_each(|host| self.poll_steps(host));
            }
            self.resume_run();
            self.answer_approval();
            if self.jobs.is_empty() {
                HOSTS.into_iter().for_each(|host| self.poll_steps(host));
            }
            self.advance_job();
            if self.store.revision() == revision && self.jobs.is_empty() {
                // 400 ms per round lets a backoff expire, but is too short for a step timeout to
                // mask a stall.
                self.advance_time(Duration::from_millis(400));
            }
        }
        panic!("these runs never end: {:?}", self.list_unfinished_runs());
    }

    pub fn log_trace(&self, format_line: impl FnOnce() -> String) {
        if self.is_verbose {
            println!("{}", format_line());
        }
    }

    pub fn list_unfinished_runs(&self) -> Vec<&v1::Run> {
        let views = self.checker.runs.iter().map(|run| &run.view);
        views.filter(|run| !is_finished(run)).collect()
    }

    /// Applies an infallible command.
    pub fn apply_infallible_command<R>(
        &mut self,
        command: impl Fn(&mut Engine, &mut Cx) -> R,
    ) -> R {
        let wrapped_command = |engine: &mut _, cx: &mut _| -> Result<R> { Ok(command(engine, cx)) };
        self.store.write(wrapped_command).unwrap()
    }

    /// Passes the unfinished runs to the checker, as `GetRun` returns them.
    pub fn check_runs(&mut self, allowed_failures: &[FailureCode]) {
        let get_view = |run: &v1::Run| {
            let id = RunId::new(&run.id);
            let load_archived_run = || {
                Some(
                    self.store
                        .get_archived::<StoredMessage<_>>(&archive::get_run_key(&id))?
                        .0,
                )
            };
            self.store
                .state()
                .build_run_view(&id)
                .or_else(load_archived_run)
                .unwrap()
        };
        let views: Vec<_> = self
            .list_unfinished_runs()
            .into_iter()
            .map(get_view)
            .collect();
        for run in &views {
            let nodes = run.nodes.iter().map(|node| (&node.id, node.status()));
            self.log_trace(|| {
                format!(
                    "    {} {:?} {:?}",
                    run.id,
                    run.status(),
                    nodes.collect::<Vec<_>>()
                )
            });
        }
        let pending_leases = self.store.state().build_lease_batch().leases;
        self.checker
            .check_runs(views, &pending_leases, allowed_failures);
    }

    /// Like `check_runs`, but first passes the attempt records to the checker, because only they
    /// identify the steps of a lost host.
    pub fn check_runs_and_lost_steps(&mut self, allowed_failures: &[FailureCode]) {
        let active_runs = self
            .list_unfinished_runs()
            .into_iter()
            .filter(|run| !has_stopped_work(run));
        for id in active_runs
            .map(|run| RunId::new(&run.id))
            .collect::<Vec<_>>()
        {
            let rows = self
                .store
                .scan_archive(&archive::get_attempts_prefix(&id))
                .into_iter();
            let attempts = rows.map(|(_, StoredMessage(attempt))| attempt).collect();
            self.checker.check_attempts(id.as_str(), attempts);
        }
        self.check_runs(allowed_failures);
    }

    /// Saves `workflow`, and returns whether it was valid.
    pub fn save_workflow(&mut self, workflow: v1::Workflow) -> bool {
        let Ok(workflow) = graph::validate_workflow(workflow) else {
            return false;
        };
        let saved_workflow = self
            .store
            .write(|engine, cx| engine.save_workflow(cx, &workflow, None))
            .unwrap();
        self.log_trace(|| {
            format!(
                "save {:?}\n{:?}",
                saved_workflow.nodes, saved_workflow.edges
            )
        });
        self.checker.on_save(saved_workflow);
        self.checker.coverage.record_event("graph");
        self.check_runs(&[]);
        true
    }

    /// Applies the pending work to the fake tree service. Its response is sometimes delayed past
    /// other events.
    fn call_tree(&mut self) {
        while !self.is_tree_down {
            let batch = self.unconfirmed_batch.take().unwrap_or_else(|| {
                let batch = self.store.state().build_lease_batch();
                batch
                    .leases
                    .iter()
                    .for_each(|lease| self.checker.on_lease(lease));
                batch
                    .releases
                    .iter()
                    .for_each(|run| self.checker.on_release(run));
                batch
            });
            if batch.is_empty() {
                return;
            }
            if self.rng.u8(..6) == 0 {
                self.unconfirmed_batch = Some(batch);
                return;
            }
            self.log_trace(|| "the tree confirms".into());
            self.apply_infallible_command(|engine, cx| engine.confirm_lease_batch(cx, &batch));
            self.check_runs(&[]);
        }
    }

    /// Advances the clock enough to expire a backoff, an offer, a lease, a heartbeat, a step or an
    /// approval.
    fn advance_random_time(&mut self) {
        let durations = [1, 2, 11, 11, 61, 400, 400, 46 * 60, 8 * 24 * 3600];
        let seconds = durations[self.rng.usize(..durations.len())];
        self.advance_time(Duration::from_secs(seconds));
    }

    pub fn advance_time(&mut self, duration: Duration) {
        use FailureCode::{DispatchFailed, LeaseFailed, StepTimedOut};
        self.log_trace(|| format!("wait {duration:?}"));
        let end_time = self.store.now() + duration;
        while let Some(deadline) = self
            .store
            .get_next_deadline()
            .filter(|&deadline| deadline <= end_time)
        {
            self.store
                .advance_clock(deadline.duration_since(self.store.now()));
            self.check_runs_and_lost_steps(&[DispatchFailed, LeaseFailed, StepTimedOut]);
        }
        self.store
            .advance_clock(end_time.duration_since(self.store.now()));
    }

    fn restart_service(&mut self, downtime: Duration) {
        self.log_trace(|| format!("the service is down for {downtime:?}"));
        let state_before = self.store.state().clone();
        assert_eq!(
            &state_before,
            self.store.follower(),
            "the follower's state differs from the writer's"
        );
        self.store.simulate_outage(downtime);
        assert_eq!(
            &state_before,
            self.store.state(),
            "a restart changed the state"
        );
    }
}
