//! A token's kind, with the holder, bot or attempt that it belongs to.

use copse_core::{Error, Identity, Result, Timestamp, text};
use copse_proto::v1::{IssueTokenRequest, TokenKind};
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::Holder;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Role {
    Owner {
        #[serde(rename = "sub")]
        holder: Holder,
    },
    Host {
        #[serde(rename = "sub")]
        holder: Holder,
    },
    Approver {
        #[serde(rename = "sub")]
        holder: Holder,
    },
    Viewer {
        #[serde(rename = "sub")]
        holder: Holder,
    },
    Bot {
        #[serde(rename = "sub")]
        id: SmolStr,
        /// The bot's creation time, which distinguishes it from a later bot with the same id.
        /// `None` for a channel agent, which is in no roster.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        #[serde(rename = "born")]
        created_at: Option<Timestamp>,
    },
    Service,
    /// One attempt at a step, which acts as `bot` while the attempt is in progress.
    Step {
        /// The attempt's `Step.token`.
        #[serde(rename = "step")]
        step_token: SmolStr,
        /// The step's `root_run_id`, which is empty unless `bot` is a registered bot.
        #[serde(rename = "run", default, skip_serializing_if = "SmolStr::is_empty")]
        root_run_id: SmolStr,
        /// A registered bot, or the step's run bot, which has no incarnation.
        #[serde(rename = "sub")]
        bot: Identity,
    },
}

impl Role {
    /// Returns the role that `request` specifies. The role of a registered bot is not handled here,
    /// because it needs a roster lookup.
    pub fn from_request(request: &IssueTokenRequest) -> Result<Self> {
        Self::check_fields(request)?;
        let holder = Holder::parse_or_generate(&request.holder)?;
        Ok(match request.kind() {
            TokenKind::Owner => Self::Owner { holder },
            TokenKind::Host => Self::Host { holder },
            TokenKind::Approver => Self::Approver { holder },
            TokenKind::Viewer => Self::Viewer { holder },
            TokenKind::Bot => Self::Bot {
                id: text::validate_id("agent", &request.agent)?.into(),
                created_at: None,
            },
            TokenKind::Service => Self::Service,
            TokenKind::Unspecified => return Err(Error::invalid_field("kind", "must be given")),
        })
    }

    /// Rejects fields that are invalid for the request's `kind`.
    pub fn check_fields(request: &IssueTokenRequest) -> Result<()> {
        let is_bot = request.kind() == TokenKind::Bot;
        let ids = [&request.bot, &request.agent]
            .into_iter()
            .filter(|id| !id.is_empty());
        if ids.count() != usize::from(is_bot) {
            let description = "a bot token needs either bot or agent, and other kinds take neither";
            return Err(Error::invalid_field("bot", description));
        }
        if is_bot && (request.all_namespaces || !request.holder.is_empty()) {
            let description = "a bot token takes neither holder nor all_namespaces";
            return Err(Error::invalid_field("kind", description));
        }
        Ok(())
    }

    pub fn get_holder(&self) -> Option<&Holder> {
        match self {
            Self::Owner { holder }
            | Self::Host { holder }
            | Self::Approver { holder }
            | Self::Viewer { holder } => Some(holder),
            Self::Bot { .. } | Self::Service | Self::Step { .. } => None,
        }
    }

    /// Returns the token's `kind` claim.
    pub fn get_kind_name(&self) -> &'static str {
        match self {
            Self::Owner { .. } => "owner",
            Self::Host { .. } => "host",
            Self::Approver { .. } => "approver",
            Self::Viewer { .. } => "viewer",
            Self::Bot { .. } => "bot",
            Self::Service => "service",
            Self::Step { .. } => "step",
        }
    }

    pub fn get_description(&self) -> &'static str {
        match self {
            Self::Owner { .. } => "an owner token",
            Self::Host { .. } => "a host token",
            Self::Approver { .. } => "an approver token",
            Self::Viewer { .. } => "a viewer token",
            Self::Bot {
                created_at: Some(_),
                ..
            } => "a bot token",
            Self::Bot {
                created_at: None, ..
            } => "a channel agent's token",
            Self::Service => "a service token",
            Self::Step { .. } => "a step's credential",
        }
    }
}
