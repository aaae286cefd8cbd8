//! Handles `Poll`, with which a host requests steps and notices.

use std::{collections::BTreeSet, time::Duration};

use copse_core::{Error, Result, limit, pagination, parse_duration, text};
use copse_proto::v1;
use prost::Message;

use crate::{
    engine::{Cx, Engine, state::records::StepFilter},
    ids::{HostId, RunId, WorkspaceRootId},
    requirements::{Capabilities, MAX_AGENT_NAME_CHARS, MAX_HOST_LABEL_CHARS},
};

const MAX_STEPS: u32 = 256;
/// An upper bound on `Step.credential`, which is set after the commit.
const MAX_CREDENTIAL_BYTES: usize = 2048;
const MAX_WORKFLOWS: usize = 256;
const MAX_LABELS: usize = 64;
const MAX_AGENTS: usize = 64;
const DEFAULT_WAIT: Duration = Duration::from_secs(20);
const MAX_WAIT: Duration = Duration::from_mins(1);
const MIN_HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_HEARTBEAT_TIMEOUT: Duration = Duration::from_hours(1);

/// A validated `PollRequest`.
#[derive(Clone, Debug)]
pub struct Poll {
    pub host: HostId,
    pub wait: Duration,
    pub heartbeat_timeout: Option<Duration>,
    needs_confirmation: bool,
    /// Whether the poll is part of a request with reports. Rejecting such a poll would roll the
    /// reports back.
    pub(super) has_reports: bool,
    pub(super) filter: StepFilter,
    pub(super) run: Option<RunId>,
    pub(super) max_steps: usize,
}

impl Poll {
    pub fn parse(request: v1::PollRequest) -> Result<Self> {
        limit::check_range("max_steps", Some(request.max_steps), 0..=MAX_STEPS)?;
        limit::check_entry_count("workflows", request.workflows.len(), MAX_WORKFLOWS)?;
        let run = (!request.run.is_empty()).then(|| text::validate_id("run", &request.run));
        if run.is_some() && !request.workflows.is_empty() {
            return Err(Error::invalid_field(
                "run",
                "cannot be given with workflows",
            ));
        }
        let workspace_root_id = (!request.workspace_root_id.is_empty())
            .then(|| text::validate_id("workspace_root_id", &request.workspace_root_id));
        let wait = parse_duration("wait", request.wait, Duration::ZERO, MAX_WAIT)?;
        let heartbeat_timeout = parse_duration(
            "heartbeat_timeout",
            request.heartbeat_timeout,
            MIN_HEARTBEAT_TIMEOUT,
            MAX_HEARTBEAT_TIMEOUT,
        )?;
        // A waiting poll does not count as contact, so it must return before the heartbeat times
        // out.
        let max_wait = heartbeat_timeout.map_or(MAX_WAIT, |timeout| timeout / 2);
        Ok(Self {
            host: text::validate_id("host_id", &request.host_id)?.into(),
            wait: wait.unwrap_or(DEFAULT_WAIT).min(max_wait),
            heartbeat_timeout,
            needs_confirmation: request.confirm,
            has_reports: false,
            filter: StepFilter {
                workspace_root_id: workspace_root_id.transpose()?.map(WorkspaceRootId::new),
                capabilities: Capabilities {
                    labels: parse_names(
                        "labels",
                        &request.labels,
                        MAX_LABELS,
                        MAX_HOST_LABEL_CHARS,
                    )?,
                    agents: parse_names(
                        "agents",
                        &request.agents,
                        MAX_AGENTS,
                        MAX_AGENT_NAME_CHARS,
                    )?,
                    lacks_default_agent: request.no_default_agent,
                    allows_commands: request.allow_commands,
                },
                workflows: request.workflows,
                is_reserved_only: run.is_some(),
            },
            run: run.transpose()?.map(RunId::new),
            max_steps: if request.notices_only {
                0
            } else {
                request.max_steps.max(1) as usize
            },
        })
    }
}

fn parse_names(
    field: &str,
    names: &[String],
    max_count: usize,
    max_chars: usize,
) -> Result<BTreeSet<String>> {
    limit::check_entry_count(field, names.len(), max_count)?;
    let parse_name = |name: &String| text::validate_name(field, name, max_chars).map(String::from);
    names.iter().map(parse_name).collect()
}

impl Engine {
    /// Returns whether `poll` can stop waiting: there is a step or a new notice, or none of its
    /// workflows exists.
    pub fn is_poll_ready(&self, poll: &Poll) -> bool {
        (poll.max_steps > 0 && self.find_next_step(poll).is_some())
            || self.find_unservable_step(poll).is_some()
            || self.has_undelivered_notices(poll)
            || self.check_workflows(poll).is_err()
    }

    pub fn handle_poll(&mut self, cx: &mut Cx, poll: &Poll) -> Result<v1::PollResponse> {
        // A host that polls a deleted workflow must still receive its withdrawals.
        if !poll.has_reports && !self.has_undelivered_notices(poll) {
            self.check_workflows(poll)?;
        }
        let is_unknown = |name: &&String| self.find_workflow(name).is_none();
        let mut response = v1::PollResponse {
            unknown_workflows: poll
                .filter
                .workflows
                .iter()
                .filter(is_unknown)
                .cloned()
                .collect(),
            ..v1::PollResponse::default()
        };
        self.record_heartbeat(cx, &poll.host, poll.heartbeat_timeout)?;
        self.record_host_profile(cx, poll);
        self.fail_unservable_steps(cx, poll);
        self.append_notices(cx, &poll.host, &mut response);
        let (notice_bytes, mut step_bytes) = (response.encoded_len(), 0);
        while let Some(step) = self.find_next_step(poll).cloned()
            && response.steps.len() < poll.max_steps
            && step_bytes < pagination::TARGET_PAGE_BYTES
            && !self.is_stop_pending(&step.run)
        {
            if self.requeue_for_workspace(cx, &step.run, poll) {
                continue;
            }
            // `max_bytes` defers a step that would exceed `MAX_PAGE_BYTES` together with earlier
            // steps, so that its values are not omitted from the response.
            let max_bytes = if response.steps.is_empty() {
                usize::MAX
            } else {
                let credential_bytes = response.steps.len() * MAX_CREDENTIAL_BYTES;
                pagination::MAX_PAGE_BYTES
                    .saturating_sub(notice_bytes + step_bytes + credential_bytes)
            };
            let Some(step) = self.deliver_step(
                cx,
                &step,
                &poll.host,
                poll.filter.workspace_root_id.as_ref(),
                poll.needs_confirmation,
                max_bytes,
            ) else {
                break;
            };
            step_bytes += step.encoded_len();
            response.steps.push(step);
        }
        response.revision = cx.get_revision();
        Ok(response)
    }

    fn has_undelivered_notices(&self, poll: &Poll) -> bool {
        self.indexes().undelivered_notices.count(&poll.host) > 0
    }

    /// Rejects a poll for steps if none of its workflows exists.
    fn check_workflows(&self, poll: &Poll) -> Result<()> {
        let workflow_exists = |name: &String| self.find_workflow(name).is_some();
        match poll.filter.workflows.first() {
            Some(first_workflow)
                if poll.max_steps > 0 && !poll.filter.workflows.iter().any(workflow_exists) =>
            {
                self.get_workflow(first_workflow).map(drop)
            }
            _ => Ok(()),
        }
    }
}
