//! `copse check`: calls the policy service, and prints the verdict and the rule that determined it.

use anyhow::Result;
use clap::{Args, ValueEnum};
use copse_client::format;
use copse_core::text::quote_text;
use copse_proto::v1::*;

use super::{
    bot::view,
    connection::Clients,
    error::ExitStatus,
    name_resolution,
    output::{FAILURE, Page, SUCCESS, Text, WAITING, apply_style},
};

#[derive(Args)]
pub struct CheckArgs {
    /// A bot's name or id, `owner` for the person, or `@handle` for a remote bot
    sender: String,

    /// Whom it would message, in the same forms
    #[arg(required_unless_present = "tool")]
    target: Option<String>,

    /// Check a tool instead of a send
    #[arg(long, conflicts_with_all = ["target", "kind"])]
    tool: Option<String>,

    /// What is sent
    #[arg(long, value_enum, default_value_t = Kind::Message, ignore_case = true)]
    kind: Kind,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    Message,
    Stopped,
    Report,
}

/// The sender or the target of a check.
struct Principal {
    id: String,
    name: String,
    position: String,
}

pub async fn run_command(args: CheckArgs, clients: &Clients) -> Result<ExitStatus> {
    let sender = resolve_principal(clients, args.sender).await?;
    let verdict = match args.tool {
        Some(tool) => check_tool(clients, sender, tool).await?,
        None => {
            let target = resolve_principal(clients, args.target.unwrap_or_default()).await?;
            check_send(clients, sender, target, args.kind).await?
        }
    };
    Ok(match verdict {
        Verdict::Allow => ExitStatus::Success,
        Verdict::Abstain => ExitStatus::Abstained,
        Verdict::Deny | Verdict::Unspecified => ExitStatus::Denied,
    })
}

async fn check_send(
    clients: &Clients,
    sender: Principal,
    target: Principal,
    kind: Kind,
) -> Result<Verdict> {
    let kind = match kind {
        Kind::Message => SendKind::Message,
        Kind::Stopped => SendKind::Stopped,
        Kind::Report => SendKind::Report,
    };
    let request = CheckSendRequest {
        sender: sender.id,
        target: target.id,
        kind: kind.into(),
        at_least_revision: None,
    };
    let response = clients
        .get_policy_client()
        .check_send(request)
        .await?
        .into_inner();
    clients.print_response(&response, |response| {
        let social_checks = if response.bypass_social {
            "skipped"
        } else {
            ""
        };
        Page::from_line(format_verdict(
            response.verdict(),
            &sender.name,
            &format!("message {}", target.name),
        ))
        .with_fields([
            ("rule", format::format_variant(response.reason()).into()),
            ("sender", sender.position.into()),
            ("target", target.position.into()),
            ("social checks", social_checks.into()),
            ("sender is told", Text::from(&response.explanation)),
        ])
    })?;
    Ok(response.verdict())
}

async fn check_tool(clients: &Clients, bot: Principal, tool: String) -> Result<Verdict> {
    let action = format!("use {tool}");
    let request = CheckToolRequest { bot: bot.id, tool };
    let response = clients
        .get_policy_client()
        .check_tool(request)
        .await?
        .into_inner();
    clients.print_response(&response, |response| {
        Page::from_line(format_verdict(response.verdict(), &bot.name, &action)).with_fields([
            ("rule", format::format_variant(response.reason()).into()),
            ("bot", bot.position.into()),
            ("bot is told", Text::from(&response.explanation)),
        ])
    })?;
    Ok(response.verdict())
}

fn format_verdict(verdict: Verdict, subject: &str, action: &str) -> Text {
    match verdict {
        Verdict::Allow => apply_style("allow", SUCCESS) + format!(": {subject} may {action}"),
        Verdict::Abstain => {
            apply_style("abstain", WAITING)
                + format!(": the host decides whether {subject} may {action}")
        }
        _ => apply_style("deny", FAILURE) + format!(": {subject} may not {action}"),
    }
}

/// Resolves `argument` to an id. The policy service accepts only ids, and would deny a mistyped
/// name as an unknown bot.
async fn resolve_principal(clients: &Clients, argument: String) -> Result<Principal> {
    if argument == "owner" || argument.starts_with('@') || argument.starts_with("run:") {
        return Ok(Principal::from_argument(argument, String::new()));
    }
    let bot = match (
        name_resolution::resolve_bot(clients, &argument).await,
        name_resolution::get_token_bot_id(clients),
    ) {
        (Ok(bot), _) => bot,
        (Err(_), Some(token_bot_id)) => {
            return Ok(Principal::resolve_outside_subtree(
                name_resolution::resolve_bot(clients, &token_bot_id).await?,
                argument,
            ));
        }
        (Err(error), None) => return Err(error),
    };
    let position = match bot.place() {
        BotPlace::Root | BotPlace::Child => view::format_path(&bot),
        bot_place => format!(
            "{} ({})",
            view::format_path(&bot),
            format::format_variant(bot_place)
        ),
    };
    Ok(Principal {
        id: bot.id,
        name: bot.name,
        position,
    })
}

impl Principal {
    fn from_argument(argument: String, position: String) -> Self {
        Self {
            id: argument.clone(),
            name: argument,
            position,
        }
    }

    /// Resolves `argument` outside the subtree of `token_bot`. Only the name of its parent can be
    /// resolved, so any other `argument` is treated as an id.
    fn resolve_outside_subtree(token_bot: Bot, argument: String) -> Self {
        let ancestors = token_bot
            .path
            .split_last()
            .map_or(&[][..], |(_, ancestors)| ancestors);
        match ancestors.last() {
            Some(name)
                if token_bot.parent_id == argument
                    || name.to_lowercase() == argument.to_lowercase() =>
            {
                Self {
                    name: name.clone(),
                    position: ancestors.join(" › "),
                    id: token_bot.parent_id,
                }
            }
            _ => {
                let reason = "a bot's token sees only its branch";
                let position = format!("{} is taken as an id: {reason}", quote_text(&argument));
                Self::from_argument(argument, position)
            }
        }
    }
}
