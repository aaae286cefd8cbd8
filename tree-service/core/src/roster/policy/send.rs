//! The send policy. A check costs two hash lookups and some comparisons: it does not allocate or
//! traverse the tree.

use copse_proto::v1::{SendKind, SendReason, Verdict};

use crate::roster::{
    state::{Bot, BotId, Roster, TreePosition},
    tool_names::MESSAGE_TOOL,
};

/// The sender or target of a message, or the caller of a tool, parsed from its id.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Principal<'a> {
    Owner,
    Remote,
    RunBot { run: &'a str, node: &'a str },
    Local(&'a str),
}

impl<'a> Principal<'a> {
    #[inline]
    pub fn parse(id: &'a str) -> Self {
        if id == "owner" {
            Self::Owner
        } else if id.starts_with('@') {
            Self::Remote
        } else if let Some(run_and_node) = id.strip_prefix("run:") {
            let (run, node) = run_and_node.split_once(':').unwrap_or((run_and_node, ""));
            Self::RunBot { run, node }
        } else {
            Self::Local(id)
        }
    }
}

#[derive(Clone, Copy)]
pub struct SendRequest<'a> {
    pub sender: Principal<'a>,
    pub target: Principal<'a>,
    pub kind: SendKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SendDecision {
    pub verdict: Verdict,
    pub reason: SendReason,
    pub bypass_social: bool,
    /// The denial message, or empty if the send is not denied. It contains no bot name, because the
    /// sender may not be authorized to read any.
    pub explanation: &'static str,
}

/// A principal that has been verified to exist.
#[derive(Clone, Copy)]
enum ResolvedPrincipal<'a> {
    Owner,
    Remote,
    RunBot,
    Bot(&'a Bot),
}

impl Roster {
    /// Decides whether a message may be sent. The match arms follow the rows of the table in
    /// `docs/policy.md`; the first match applies.
    #[inline]
    pub fn check_send(&self, request: SendRequest) -> SendDecision {
        use ResolvedPrincipal::{Bot, Owner, Remote, RunBot};
        match (
            self.resolve_principal(request.sender),
            self.resolve_principal(request.target),
        ) {
            (None, _) => build_deny_decision(
                SendReason::UnknownBot,
                "The sender is not a registered bot, or its run has ended.",
            ),
            (_, None) => build_deny_decision(
                SendReason::UnknownBot,
                "No bot has the target's id. Use the id, not the name.",
            ),
            (Some(Bot(sender)), Some(RunBot)) if sender.is_main || sender.is_root() => {
                build_allow_decision(SendReason::RunBot)
            }
            (Some(RunBot), _) => build_deny_decision(
                SendReason::RunBot,
                "A run bot sends no messages. Put this in your step's reply.",
            ),
            (_, Some(RunBot)) => build_deny_decision(
                SendReason::RunBot,
                "The target is working on a workflow step. Wait for the run's result.",
            ),
            (Some(Remote), Some(Bot(target)))
                if !target.profile.is_granted && self.find_tree_root_id(target).is_some() =>
            {
                build_deny_decision(
                    SendReason::NotGranted,
                    "The target is not shared. Ask its owner for a grant.",
                )
            }
            (Some(Remote | Owner), _) | (_, Some(Remote | Owner)) => {
                build_abstain_decision(SendReason::RemoteOrOwner)
            }
            _ if matches!(request.kind, SendKind::Stopped | SendKind::Report) => {
                build_abstain_decision(SendReason::HostNotice)
            }
            (Some(Bot(sender)), Some(Bot(target))) => self.check_send_between_bots(sender, target),
        }
    }

    /// Returns the explanation if `sender` may not specify `target` in a channel write. Only a
    /// registered bot, archived or not, is protected as a target, and a bot may always specify
    /// itself.
    pub fn get_channel_denial(&self, sender: &str, target: &str) -> Option<String> {
        let target = self.bots().get(target)?;
        match Principal::parse(sender) {
            Principal::Local(sender) if sender != target.id.as_str() => {
                let decision = self.check_send_between_bots(self.bots().get(sender)?, target);
                (decision.verdict == Verdict::Deny).then(|| decision.explanation.into())
            }
            run_bot @ Principal::RunBot { .. } => {
                let decision = self.check_tool(run_bot, MESSAGE_TOOL);
                (decision.verdict == Verdict::Deny).then_some(decision.explanation)
            }
            _ => None,
        }
    }

    pub fn has_principal(&self, principal: Principal) -> bool {
        self.resolve_principal(principal).is_some()
    }

    #[inline]
    fn check_send_between_bots(&self, sender: &Bot, target: &Bot) -> SendDecision {
        if sender.get_parent() == Some(&target.id)
            || target.get_parent() == Some(&sender.id)
            || self.may_reply_to_former_parent(sender, target)
        {
            return SendDecision {
                bypass_social: self.settings().bypass_social,
                ..build_allow_decision(SendReason::ParentAndChild)
            };
        }
        match (
            self.find_tree_root_id(sender),
            self.find_tree_root_id(target),
        ) {
            _ if sender.serial == target.serial => {
                build_deny_decision(SendReason::NotAdjacent, "A bot cannot message itself.")
            }
            (Some(sender_root_id), Some(target_root_id)) if sender_root_id == target_root_id => {
                build_deny_decision(
                    SendReason::NotAdjacent,
                    "Message only your parent or a direct child, who can pass it on.",
                )
            }
            (None, None) => build_abstain_decision(SendReason::NeitherIsMember),
            _ if sender.profile.is_granted && target.profile.is_granted => {
                build_abstain_decision(SendReason::BothGranted)
            }
            (None, _) if target.is_root() => build_allow_decision(SendReason::OutsiderToRoot),
            (None, _) => build_deny_decision(
                SendReason::CrossesTree,
                "The target is inside a tree. Message the root instead.",
            ),
            (Some(_), _) => build_deny_decision(
                SendReason::CrossesTree,
                "The target is outside your tree. Message only your parent or a direct child.",
            ),
        }
    }

    #[inline]
    fn resolve_principal(&self, principal: Principal) -> Option<ResolvedPrincipal<'_>> {
        match principal {
            Principal::Local(id) => self.bots().get(id).map(|bot| ResolvedPrincipal::Bot(bot)),
            Principal::RunBot { run, node } => self
                .is_leased(run, node)
                .then_some(ResolvedPrincipal::RunBot),
            Principal::Owner => Some(ResolvedPrincipal::Owner),
            Principal::Remote => Some(ResolvedPrincipal::Remote),
        }
    }

    /// Returns the id of the topmost bot of the tree that contains `bot`. A waiting branch counts
    /// as a tree, unless it is a single bot, which would then have no permitted target.
    #[inline]
    pub(crate) fn find_tree_root_id<'a>(&self, bot: &'a Bot) -> Option<&'a BotId> {
        match bot.position {
            TreePosition::Standalone | TreePosition::Archived(_) => None,
            TreePosition::Waiting if self.index().count_children(&bot.id) == 0 => None,
            TreePosition::Waiting | TreePosition::Root(_) | TreePosition::Child { .. } => {
                Some(bot.get_topmost_ancestor())
            }
        }
    }
}

fn build_abstain_decision(reason: SendReason) -> SendDecision {
    SendDecision {
        verdict: Verdict::Abstain,
        reason,
        bypass_social: false,
        explanation: "",
    }
}

fn build_allow_decision(reason: SendReason) -> SendDecision {
    SendDecision {
        verdict: Verdict::Allow,
        ..build_abstain_decision(reason)
    }
}

fn build_deny_decision(reason: SendReason, explanation: &'static str) -> SendDecision {
    SendDecision {
        verdict: Verdict::Deny,
        explanation,
        ..build_abstain_decision(reason)
    }
}
