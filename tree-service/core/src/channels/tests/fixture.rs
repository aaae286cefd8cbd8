//! The channel state machine on a fake clock, with helpers for its commands. An empty `caller`
//! means the namespace's owner.

use std::{fmt::Debug, time::Duration};

use copse_core::{
    Result,
    state::{StoredMessage, TestStore},
};
pub use copse_proto::v1::{
    ConceptStatus::{Abandoned, Done, InProgress, Proposed},
    ErrorReason::{
        BudgetExhausted, ChannelClosed, ChannelNotFound, ConceptNotFound, Fenced, IdTaken,
        InvalidRequest, NotPermitted, NotReclaimable, WrongConceptState,
    },
    *,
};

use crate::channels::{Cx, actor::Actor, archive, state::Channels};

/// The default liveness timeout: 5 times the default cadence.
pub const LIVENESS_TIMEOUT: Duration = Duration::from_mins(5);
pub const TICK: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct ChannelFixture(pub TestStore<Channels>);

impl ChannelFixture {
    /// Returns a fixture and the id of a root channel that `boss` opened with the default spec.
    pub fn new() -> (Self, String) {
        Self::with_spec(ChannelSpec::default())
    }

    pub fn with_spec(spec: ChannelSpec) -> (Self, String) {
        let mut fixture = Self::default();
        let root = fixture.open_channel("boss", spec).unwrap();
        (fixture, root)
    }

    /// Runs `command`, and asserts that a follower replica reaches the same state.
    pub fn run_command<Q, R>(
        &mut self,
        caller: &str,
        command: fn(&mut Channels, &mut Cx, &Actor, &Q) -> Result<R>,
        request: Q,
    ) -> Result<R> {
        let actor = Actor::from_caller(Some(caller).filter(|caller| !caller.is_empty()))?;
        let result = self
            .0
            .write(|channels, cx| command(channels, cx, &actor, &request));
        assert!(self.0.state() == self.0.follower());
        result
    }

    pub fn open_channel(&mut self, caller: &str, spec: ChannelSpec) -> Result<String> {
        let request = OpenChannelRequest {
            goal: "Ship it".into(),
            spec: Some(spec),
            ..Default::default()
        };
        Ok(self
            .run_command(caller, Channels::open_channel, request)?
            .channel
            .unwrap()
            .id)
    }

    pub fn add_concept(
        &mut self,
        caller: &str,
        channel: &str,
        id: &str,
        owner: &str,
    ) -> Result<Concept> {
        let request = AddConceptRequest {
            channel: channel.into(),
            id: id.into(),
            goal: format!("Do {id}"),
            owner: owner.into(),
        };
        Ok(self
            .run_command(caller, Channels::add_concept, request)?
            .concept
            .unwrap())
    }

    pub fn start_concept(&mut self, caller: &str, channel: &str, concept: &str) -> Result<Concept> {
        let (channel, concept) = (channel.into(), concept.into());
        let request = StartConceptRequest { channel, concept };
        Ok(self
            .run_command(caller, Channels::start_concept, request)?
            .concept
            .unwrap())
    }

    pub fn spawn_channel(
        &mut self,
        caller: &str,
        channel: &str,
        concept: &str,
        orchestrator: &str,
    ) -> Result<String> {
        self.spawn_channel_with_spec(
            caller,
            (channel, concept),
            orchestrator,
            ChannelSpec::default(),
        )
    }

    pub fn spawn_channel_with_spec(
        &mut self,
        caller: &str,
        (channel, concept): (&str, &str),
        orchestrator: &str,
        spec: ChannelSpec,
    ) -> Result<String> {
        let request = SpawnChannelRequest {
            channel: channel.into(),
            concept: concept.into(),
            orchestrator: orchestrator.into(),
            spec: Some(spec),
        };
        Ok(self
            .run_command(caller, Channels::spawn_channel, request)?
            .channel
            .unwrap()
            .id)
    }

    /// Adds a concept owned by `caller`, and expands it into a child channel for `orchestrator`.
    pub fn delegate_concept(
        &mut self,
        caller: &str,
        channel: &str,
        orchestrator: &str,
    ) -> Result<String> {
        self.add_concept(caller, channel, orchestrator, "").unwrap();
        self.spawn_channel(caller, channel, orchestrator, orchestrator)
    }

    pub fn finish_concept(
        &mut self,
        caller: &str,
        (channel, concept): (&str, &str),
        status: ConceptStatus,
        result: &str,
    ) -> Result<Concept> {
        let request = FinishConceptRequest {
            channel: channel.into(),
            concept: concept.into(),
            status: status.into(),
            result: result.into(),
            ..Default::default()
        };
        Ok(self
            .run_command(caller, Channels::finish_concept, request)?
            .concept
            .unwrap())
    }

    pub fn seal_channel(&mut self, caller: &str, channel: &str, result: &str) -> Result<Concept> {
        let request = FinishConceptRequest {
            channel: channel.into(),
            concept: "root".into(),
            result: result.into(),
            when_settled: true,
            ..Default::default()
        };
        Ok(self
            .run_command(caller, Channels::finish_concept, request)?
            .concept
            .unwrap())
    }

    /// Sends a heartbeat, and returns the number of open concepts that `caller` owns.
    pub fn send_heartbeat(&mut self, caller: &str, channel: &str) -> Result<u32> {
        let (channel, usage) = (channel.into(), None);
        let request = HeartbeatRequest { channel, usage };
        Ok(self
            .run_command(caller, Channels::handle_heartbeat, request)?
            .open_concepts)
    }

    /// Reports `input_tokens`, 1 output token, and a cost of twice `input_tokens`.
    pub fn report_usage(&mut self, caller: &str, channel: &str, input_tokens: u64) -> Result<()> {
        let usage = Some(Usage {
            input_tokens,
            output_tokens: 1,
            cost_micros: input_tokens.saturating_mul(2),
            ..Usage::default()
        });
        let channel = channel.into();
        self.run_command(
            caller,
            Channels::handle_heartbeat,
            HeartbeatRequest { channel, usage },
        )
        .map(drop)
    }

    /// Advances the clock until every agent except those in `live_agents` is presumed dead.
    pub fn time_out_agents_except(&mut self, live_agents: &[&str]) {
        self.0.advance_clock(TICK);
        for agent in live_agents {
            self.send_heartbeat(agent, "").unwrap();
        }
        self.0.advance_clock(LIVENESS_TIMEOUT - TICK);
    }

    pub fn reclaim_concepts(
        &mut self,
        caller: &str,
        link: (&str, &str),
        new_owner: &str,
    ) -> Result<Vec<Concept>> {
        let request = ReclaimRequest {
            channel: link.0.into(),
            concept: link.1.into(),
            new_owner: new_owner.into(),
        };
        Ok(self
            .run_command(caller, Channels::reclaim_concepts, request)?
            .concepts)
    }

    pub fn join_channel(
        &mut self,
        caller: &str,
        channel: &str,
        agent: &str,
        role: ChannelRole,
    ) -> Result<()> {
        let request = JoinChannelRequest {
            channel: channel.into(),
            agent: agent.into(),
            role: role.into(),
        };
        self.run_command(caller, Channels::join_channel, request)
            .map(drop)
    }

    pub fn pass_handoff(&mut self, caller: &str, channel: &str, new_holder: &str) -> Result<()> {
        let request = HandoffRequest {
            channel: channel.into(),
            to: new_holder.into(),
            note: "Your turn".into(),
        };
        self.run_command(caller, Channels::handle_handoff, request)
            .map(drop)
    }

    pub fn post_event(
        &mut self,
        caller: &str,
        channel: &str,
        kind: ChannelEventKind,
    ) -> Result<u64> {
        let request = PostEventRequest {
            channel: channel.into(),
            kind: kind.into(),
            text: "Hello".into(),
            ..Default::default()
        };
        Ok(self
            .run_command(caller, Channels::post_event, request)?
            .number)
    }

    pub fn post_comms(&mut self, caller: &str, channel: &str) -> Result<u64> {
        self.post_event(caller, channel, ChannelEventKind::Comms)
    }

    pub fn get_channel(&self, id: &str) -> Channel {
        let get_archived = || {
            self.0
                .get_archived(&archive::get_channel_key(&id.into()))
                .map(StoredMessage::into_inner)
        };
        self.0
            .state()
            .get_channel_view(&id.into())
            .or_else(get_archived)
            .unwrap()
    }

    pub fn get_concept(&self, channel: &str, id: &str) -> Concept {
        let mut concepts = self.get_channel(channel).concepts.into_iter();
        concepts.find(|concept| concept.id == id).unwrap()
    }

    #[track_caller]
    pub fn assert_ended(&self, (channel, id): (&str, &str), status: ConceptStatus, result: &str) {
        let concept = self.get_concept(channel, id);
        assert_eq!(
            (concept.status(), concept.result.as_str()),
            (status, result)
        );
    }

    /// Returns the ids of the reclaimable concepts of `channel`.
    pub fn list_reclaimable_ids(&self, channel: &str) -> Vec<String> {
        let concepts = self.get_channel(channel).concepts.into_iter();
        concepts
            .filter(|concept| concept.reclaimable)
            .map(|concept| concept.id)
            .collect()
    }

    pub fn list_events(&self, channel: &str) -> Vec<ChannelEvent> {
        let rows = self
            .0
            .scan_archive(&archive::get_events_prefix(&channel.into()));
        rows.into_iter()
            .map(|(_, StoredMessage(event))| event)
            .collect()
    }

    pub fn count_events(&self, channel: &str, change: ChannelChange) -> usize {
        self.list_events(channel)
            .iter()
            .filter(|event| event.change() == change)
            .count()
    }
}

/// Asserts that `result` is an error with `reason`, and returns its message.
#[track_caller]
pub fn assert_error<T: Debug>(result: Result<T>, reason: ErrorReason) -> String {
    let error = result.unwrap_err();
    assert_eq!(error.reason, reason, "{error}");
    error.message
}

#[track_caller]
pub fn assert_invalid_field<T: Debug>(result: Result<T>, field: &str) {
    let message = assert_error(result, InvalidRequest);
    assert!(message.starts_with(&format!("{field}: ")), "{message}");
}

/// Returns an empty spec modified by `configure`.
pub fn build_spec(configure: impl FnOnce(&mut ChannelSpec)) -> ChannelSpec {
    let mut spec = ChannelSpec::default();
    configure(&mut spec);
    spec
}

pub fn build_cadence_spec(seconds: u64) -> ChannelSpec {
    build_spec(|spec| spec.status_cadence = Duration::from_secs(seconds).try_into().ok())
}
