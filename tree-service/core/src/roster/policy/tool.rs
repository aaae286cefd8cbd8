//! The tool policy: which principals may use the tree's tools, and which connectors a run bot may
//! use.

use copse_core::{Error, Result, agent_tools};
use copse_proto::v1::{AccessLevel, ErrorReason, ToolReason, Verdict};

use super::send::Principal;
use crate::roster::{
    state::{Bot, BotId, Lease, LeasedBot, Roster},
    tool_names::{
        CONNECTOR_PREFIX, is_served_tool, matches_builtin_tool, strip_builtin_connector,
        strip_segment,
    },
};

const CREATE_TOOLS: [&str; 3] = ["create_child_bot", "create_child_bots", "create_team"];
const READ_TOOLS: [&str; 2] = ["find_bots", "list_children"];
/// A run bot has no children, so it is never offered this tool.
const DELEGATE_TOOL: &str = "delegate_task";
const ROOT_TOOL: &str = "move_bot";
/// The tool with which a step gives its result. `run_bot_denied_tools` cannot deny it.
const STEP_TOOL: &str = "submit_outputs";

#[derive(Debug, PartialEq)]
pub struct ToolDecision {
    pub verdict: Verdict,
    pub reason: ToolReason,
    /// The denial message, or empty if the tool is not denied.
    pub explanation: String,
    /// The reason with which the tool's RPC fails. `Unspecified` unless denied.
    pub error_reason: ErrorReason,
}

impl ToolDecision {
    fn with_error_reason(self, error_reason: ErrorReason) -> Self {
        Self {
            error_reason,
            ..self
        }
    }
}

impl Roster {
    /// Decides whether `principal` may use `tool`. The steps follow the rows of the table in
    /// `docs/policy.md`; the first match applies.
    pub fn check_tool(&self, principal: Principal, tool: &str) -> ToolDecision {
        let decision = match principal {
            Principal::Owner => Some(build_abstain_decision()),
            Principal::Remote => Some(
                self.check_tree_tool(None, tool)
                    .unwrap_or_else(build_abstain_decision),
            ),
            Principal::Local(id) => self.bots().get(id).map(|bot| {
                self.check_tree_tool(Some(bot), tool)
                    .or_else(|| self.check_bot_connector(bot, tool))
                    .unwrap_or_else(build_abstain_decision)
            }),
            Principal::RunBot { run, node } => self.leases().get(run).and_then(|lease| {
                Some(self.check_run_bot_tool(lease, lease.find_bot(node)?, tool))
            }),
        };
        decision.unwrap_or_else(|| {
            let explanation = "No bot has this id, or its run has ended. Use the id, not the name.";
            let denial = build_deny_decision(ToolReason::UnknownBot, explanation);
            match principal {
                Principal::Local(_) => denial.with_error_reason(ErrorReason::BotNotFound),
                _ => denial,
            }
        })
    }

    /// Returns the denial message if `principal` may not use `tool`, whose RPC has the access level
    /// `level`. Channels accept any id as an agent, so their tools do not require a registered bot.
    pub fn get_builtin_tool_denial(
        &self,
        principal: Principal,
        tool: &str,
        level: AccessLevel,
    ) -> Option<String> {
        if level == AccessLevel::Step
            || (level == AccessLevel::Agent && matches!(principal, Principal::Local(_)))
        {
            return None;
        }
        let decision = self.check_tool(principal, tool);
        (decision.verdict == Verdict::Deny).then_some(decision.explanation)
    }

    /// Fails if `caller` is denied `move_bot`, because changing the Main also moves bots.
    /// `RegisterBot` calls this, since the access layer does not read its `main` field.
    pub fn check_main_change(&self, caller: Principal, new_main: Option<&BotId>) -> Result<()> {
        let is_main = new_main.is_some() && new_main == self.index().main_id.as_ref();
        let decision = self.check_tool(caller, ROOT_TOOL);
        if is_main || decision.verdict != Verdict::Deny {
            return Ok(());
        }
        let message = format!(
            "{} Setting `main` has the effect of the tool {ROOT_TOOL}.",
            decision.explanation
        );
        Err(Error::new(decision.error_reason, message))
    }

    /// Returns the connectors of `lease` that are currently denied because of a bot in `capped_by`.
    pub fn list_withheld_connectors(&self, lease: &Lease) -> Vec<String> {
        let mut disabled_connectors: Vec<_> = lease
            .list_connectors()
            .filter(|connector_name| {
                self.check_connector_limits(lease, |disabled_name| {
                    disabled_name.eq_ignore_ascii_case(connector_name)
                })
                .is_some()
            })
            .map(String::from)
            .collect();
        disabled_connectors.sort_unstable();
        disabled_connectors.dedup();
        disabled_connectors
    }

    /// Returns the decision for `tool`, or `None` if it is not a tree tool. `bot` is `None` unless
    /// the principal is a local bot, since only local bots can be in a tree.
    fn check_tree_tool(&self, bot: Option<&Bot>, tool: &str) -> Option<ToolDecision> {
        if matches_builtin_tool(tool, ROOT_TOOL) {
            return Some(if bot.is_some_and(Bot::is_root) {
                build_allow_decision(ToolReason::RootTool)
            } else {
                build_deny_decision(
                    ToolReason::RootTool,
                    "Only a root moves bots. Ask your parent.",
                )
            });
        }
        let is_create_tool = CREATE_TOOLS
            .iter()
            .any(|name| matches_builtin_tool(tool, name));
        if !is_create_tool
            && !READ_TOOLS
                .iter()
                .any(|name| matches_builtin_tool(tool, name))
        {
            return None;
        }
        let (error_reason, explanation) = match bot.filter(|bot| bot.get_root().is_some()) {
            None => (
                ErrorReason::NotAMember,
                "Only a bot in a tree has this tool. Ask the root.",
            ),
            Some(bot) if is_create_tool && bot.get_level() >= self.settings().max_depth => (
                ErrorReason::TooDeep,
                "You are at the deepest level, and cannot create bots. Do the work yourself.",
            ),
            Some(_) => return Some(build_allow_decision(ToolReason::MemberTool)),
        };
        Some(
            build_deny_decision(ToolReason::MemberTool, explanation)
                .with_error_reason(error_reason),
        )
    }

    /// Returns a denial if the connector of `tool` is disabled for `bot`. A bot with no setting for
    /// it has its nearest ancestor's, so that delegating to a new child does not lift a limit.
    fn check_bot_connector(&self, bot: &Bot, tool: &str) -> Option<ToolDecision> {
        let path = strip_segment(CONNECTOR_PREFIX, tool).filter(|_| !is_served_tool(tool))?;
        let (connector, is_enabled) = self.iter_self_and_ancestors(bot).find_map(|ancestor| {
            let flags = ancestor.profile.connectors.iter();
            flags
                .filter(|(connector, _)| strip_segment(connector, path).is_some())
                .min_by_key(|(_, is_enabled)| **is_enabled)
        })?;
        let explanation =
            format!("The connector {connector} is turned off for you. Go on without it.");
        (!is_enabled).then(|| build_deny_decision(ToolReason::ConnectorTurnedOff, explanation))
    }

    fn check_run_bot_tool(&self, lease: &Lease, bot: &LeasedBot, tool: &str) -> ToolDecision {
        if matches_builtin_tool(tool, STEP_TOOL) {
            return build_abstain_decision();
        }
        let denied_tools = &self.settings().run_bot_denied_tools;
        let equivalent_tool = agent_tools::get_equivalent_tool(tool);
        if matches_builtin_tool(tool, DELEGATE_TOOL)
            || denied_tools.iter().any(|denied_tool| {
                let name = strip_builtin_connector(denied_tool);
                matches_builtin_tool(tool, name)
                    || equivalent_tool.is_some_and(|tool| matches_builtin_tool(tool, name))
            })
        {
            let explanation =
                "A run bot works only on its own step. Put this in your step's reply.";
            return build_deny_decision(ToolReason::DeniedToRunBots, explanation);
        }
        if let Some(decision) = self.check_tree_tool(None, tool) {
            return decision;
        }
        let Some(path) = strip_segment(CONNECTOR_PREFIX, tool).filter(|_| !is_served_tool(tool))
        else {
            return build_abstain_decision();
        };
        let matches_tool = |connector: &str| strip_segment(connector, path).is_some();
        if !bot
            .connectors
            .iter()
            .any(|connector_name| matches_tool(connector_name))
        {
            let explanation =
                "This step's node does not name the tool's connector. Go on without it.";
            return build_deny_decision(ToolReason::ConnectorNotNamed, explanation);
        }
        self.check_connector_limits(lease, matches_tool)
            .unwrap_or_else(|| build_allow_decision(ToolReason::ConnectorNamed))
    }

    /// Returns a denial if the run's caller or author has been removed, or has disabled a connector
    /// for which `matches_connector` is true.
    fn check_connector_limits(
        &self,
        lease: &Lease,
        matches_connector: impl Fn(&str) -> bool,
    ) -> Option<ToolDecision> {
        lease.capped_by.iter().find_map(|id| {
            let Some(bot) = self.get_bot_by_identity(id) else {
                let explanation = format!(
                    "The bot \"{id}\", which started this run or wrote its workflow, was removed, so \
                     no connector is allowed. The owner can take the workflow over with `copse \
                     workflow apply --force`, or start the run again."
                );
                return Some(build_deny_decision(ToolReason::CeilingRemoved, explanation));
            };
            let mut connector_flags = bot.profile.connectors.iter();
            let (connector, _) = connector_flags.find(|&(connector, is_enabled)| !is_enabled && matches_connector(connector))?;
            let explanation = format!(
                "The connector {connector} is turned off for {}.",
                bot.get_name()
            );
            Some(build_deny_decision(ToolReason::ConnectorTurnedOff, explanation))
        })
    }
}

fn build_abstain_decision() -> ToolDecision {
    ToolDecision {
        verdict: Verdict::Abstain,
        ..build_allow_decision(ToolReason::OtherTool)
    }
}

fn build_allow_decision(reason: ToolReason) -> ToolDecision {
    ToolDecision {
        verdict: Verdict::Allow,
        reason,
        explanation: String::new(),
        error_reason: ErrorReason::Unspecified,
    }
}

fn build_deny_decision(reason: ToolReason, explanation: impl Into<String>) -> ToolDecision {
    ToolDecision {
        verdict: Verdict::Deny,
        reason,
        explanation: explanation.into(),
        error_reason: ErrorReason::NotPermitted,
    }
}
