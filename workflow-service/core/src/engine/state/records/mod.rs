//! The types of the rows that a namespace keeps in memory. Field and variant names are the stored
//! format.

mod children;
mod dispatch_constraint;
mod host;
mod host_profile;
mod log_entry;
mod node;
mod progress;
mod run;
mod run_result;
mod signal;
mod text_layout;
mod triggers;
mod turns;
mod wait;
mod workflow;
mod workspace;

pub use self::{
    children::{
        ChildFailure, ChildGroup, ChildPlan, ChildRecord, ChildResult, ParentLink, RetainedChildren,
    },
    dispatch_constraint::{Binding, DispatchConstraint},
    host::{Heartbeat, Notice, NoticePayload, NoticeSubject},
    host_profile::{HostProfile, StepFilter},
    log_entry::{ActorName, RunEventKind, RunLog, RunLogEntry},
    node::{Assignment, IterationState, NodeRun, NodeState, Repair},
    progress::{AttemptProgress, ChunkId, OpenToolCall, RunUsage, TranscriptIndex},
    run::{BasePrompts, FinalRunState, LastRun, Phase, Run, SlotState, Task},
    run_result::{Failure, RunResult},
    signal::Signal,
    text_layout::{Splice, TextLayout, restore_text},
    triggers::{
        DeliveryPhase, DeliveryState, Endpoint, Notification, OutboxKey, ScheduleState,
        StoredSecret, TimedCount, WebhookState,
    },
    turns::{Assignee, Delegation, DelegationResult, LookupState, TurnEvent, Turns},
    wait::{Deferrals, Wait, WaitCause},
    workflow::{Migration, Settings},
    workspace::RunWorkspace,
};
