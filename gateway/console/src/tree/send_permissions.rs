//! Renders a bot's send permissions and their reasons. Every verdict comes from the policy service.

use std::collections::BTreeMap;

use copse_proto::v1::{
    BatchCheckSendRequest, Bot, CheckSendRequest, CheckSendResponse, GetBotRequest, SendReason,
    Verdict,
};
use maud::{Markup, html};
use tonic::Code;

use super::bot_components;
use crate::{
    RequestContext, Result,
    components::{self, StatusColor},
    format,
};

/// The maximum number of requests that `BatchCheckSend` accepts.
const MAX_BATCH_SIZE: usize = 10_000;
const MAX_NAMES_SHOWN: usize = 9;

pub async fn render_card(
    context: &RequestContext,
    bot: &Bot,
    all_bots: &[Bot],
    other_bot: &str,
) -> Result<Markup> {
    let other_bots: Vec<_> = all_bots.iter().filter(|other| other.id != bot.id).collect();
    let responses = check_sends(
        context,
        other_bots.iter().map(|other| (&*bot.id, &*other.id)),
    )
    .await?;
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (other, response) in other_bots.into_iter().zip(responses) {
        let group = groups.entry((response.verdict(), response.reason()));
        group.or_default().push(other);
    }
    let pair_verdicts = match other_bot.trim() {
        "" => html! {},
        id_or_name => render_both_directions(context, bot, id_or_name).await?,
    };
    let field = html! {
        input name="with" value=(other_bot) list="bot-names" autocomplete="off"
            placeholder="A name, or a remote @handle";
    };
    Ok(html! {
        section #reach.card.stack {
            h2 { "Whom it may message, and why" }
            @if groups.is_empty() { p.muted { "There is no other bot." } }
            ul #verdicts.verdicts {
                @for ((verdict, reason), bots) in groups { (render_verdict(verdict, render_names(&bots), describe_reason(reason))) }
            }
            form action="/bot" data-patch {
                (components::render_hidden_input("id", &bot.id))
                (components::render_field("Check with another bot", "", field))
            }
            #pair role="status" { (pair_verdicts) }
        }
    })
}

async fn render_both_directions(
    context: &RequestContext,
    bot: &Bot,
    id_or_name: &str,
) -> Result<Markup> {
    let result = context
        .get_tree_client()
        .get_bot(GetBotRequest {
            bot: id_or_name.into(),
        })
        .await;
    let other = match result {
        Ok(response) => response.into_inner().bot.unwrap_or_default(),
        Err(status) if ![Code::NotFound, Code::InvalidArgument].contains(&status.code()) => {
            return Err(status.into());
        }
        Err(status)
            if status.code() == Code::NotFound
                && id_or_name.starts_with('@')
                && id_or_name != "@" =>
        {
            Bot {
                id: id_or_name.into(),
                name: id_or_name.into(),
                ..Default::default()
            }
        }
        Err(_) => return Ok(html! { p.muted { "No bot has this name or id." } }),
    };
    let directions = [(bot, &other), (&other, bot)];
    let responses = check_sends(
        context,
        directions
            .iter()
            .map(|(sender, target)| (&*sender.id, &*target.id)),
    )
    .await?;
    Ok(html! {
        ul.verdicts {
            @for ((sender, target), response) in directions.iter().zip(responses) {
                @let participants = html! { bdi { (sender.name) } " to " bdi { (target.name) } };
                @let explanation = html! {
                    (describe_reason(response.reason()))
                    @if !response.explanation.is_empty() { " The sender is told: " q { (response.explanation) } }
                };
                (render_verdict(response.verdict(), participants, explanation))
            }
        }
    })
}

async fn check_sends<'a>(
    context: &RequestContext,
    pairs: impl Iterator<Item = (&'a str, &'a str)>,
) -> Result<Vec<CheckSendResponse>> {
    let requests: Vec<_> = pairs
        .map(|(sender, target)| CheckSendRequest {
            sender: sender.into(),
            target: target.into(),
            ..Default::default()
        })
        .collect();
    let mut responses = Vec::new();
    for requests in requests.chunks(MAX_BATCH_SIZE).map(Vec::from) {
        let batch_request = BatchCheckSendRequest { requests };
        responses.extend(
            context
                .get_policy_client()
                .batch_check_send(batch_request)
                .await?
                .into_inner()
                .responses,
        );
    }
    Ok(responses)
}

fn render_verdict(
    verdict: Verdict,
    participants: Markup,
    explanation: impl maud::Render,
) -> Markup {
    let tag = match verdict {
        Verdict::Allow => components::render_tag(StatusColor::Success, "allowed"),
        Verdict::Abstain => components::render_tag(StatusColor::Neutral, "host decides"),
        _ => components::render_tag(StatusColor::Danger, "denied"),
    };
    html! { li { (tag) div { p { (participants) } small.muted { (explanation) } } } }
}

fn render_names(bots: &[&Bot]) -> Markup {
    html! {
        @for (index, bot) in bots.iter().take(MAX_NAMES_SHOWN).enumerate() {
            @if index > 0 { ", " }
            (bot_components::render_link(bot))
        }
        @if bots.len() > MAX_NAMES_SHOWN { " and " (format::format_number(bots.len() - MAX_NAMES_SHOWN)) " more" }
    }
}

fn describe_reason(reason: SendReason) -> &'static str {
    match reason {
        SendReason::ParentAndChild => "A parent and its direct child may message each other.",
        SendReason::NotAdjacent => {
            "In one tree, a message goes only between a parent and its child."
        }
        SendReason::OutsiderToRoot => "A bot outside every tree may message a root.",
        SendReason::CrossesTree => "No message leaves a tree, or enters one below its root.",
        SendReason::BothGranted => "Both are granted, so the tree has no opinion.",
        SendReason::NeitherIsMember => "Neither is in a tree, so the tree has no opinion.",
        SendReason::NotGranted => "A remote bot reaches a tree's bot only if that one is granted.",
        SendReason::RemoteOrOwner => "The tree has no opinion on this exchange with a remote bot.",
        SendReason::RunBot => "Only the Main or a root may message a workflow's bot.",
        SendReason::HostNotice => "It is the host's own notice.",
        SendReason::UnknownBot | SendReason::Unspecified => "One of the two is not registered.",
    }
}
