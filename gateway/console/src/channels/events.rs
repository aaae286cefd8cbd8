//! Loads and renders the most recent events of a channel's log.

use copse_client::{BotNames, pages};
use copse_proto::v1::{Channel, ChannelChange, ChannelEvent, ConceptStatus, ListEventsRequest};
use maud::{Markup, html};

use crate::{RequestContext, Result, components::StatusColor, format};

/// The first displayed event number is aligned to a multiple of this value, so that the log's lines
/// rarely shift during a refresh.
const LOG_START_ALIGNMENT: u64 = 50;

pub async fn load_recent_events(
    context: &RequestContext,
    channel: &Channel,
) -> Result<Vec<ChannelEvent>> {
    let start_number =
        (channel.event_count / LOG_START_ALIGNMENT).saturating_sub(1) * LOG_START_ALIGNMENT;
    let request = ListEventsRequest {
        channel: channel.id.clone(),
        after: start_number,
        ..Default::default()
    };
    let max_events = (channel.event_count - start_number) as usize;
    let response = pages!(
        context.get_channel_client(),
        list_events,
        request,
        events,
        max_events
    )
    .await?;
    Ok(response.events)
}

pub fn render_log(channel: &Channel, events: &[ChannelEvent], names: &BotNames) -> Markup {
    html! {
        .log id={"log-" (channel.id)} role="log" aria-label="Log" tabindex="0" data-follow {
            @if events.first().is_some_and(|event| event.number > 1) {
                small.muted { "For earlier lines: " code { "copse channel log " (channel.id) } }
            }
            @for event in events {
                @let (description, color) = describe_event(event, names);
                p.(color.to_css_class()) id={"event-" (event.number)} {
                    time datetime=(event.at.unwrap_or_default().to_string()) {
                        (format::format_elapsed(channel.opened_at, event.at))
                    }
                    " "
                    span {
                        (description)
                        @if event.text.is_empty() { "." } @else { ": " (format::truncate_text(&event.text)) }
                    }
                }
            }
        }
    }
}

fn describe_event(event: &ChannelEvent, names: &BotNames) -> (String, StatusColor) {
    use ChannelChange as Change;
    let (agent, subject) = (names.get_name(&event.agent), names.get_name(&event.subject));
    let (concept, status) = event
        .concept
        .as_ref()
        .map_or(("", ConceptStatus::Unspecified), |concept| {
            (&concept.id, concept.status())
        });
    let description = match event.change() {
        Change::Opened => format!("{agent} opened the channel"),
        Change::Joined => format!("{subject} joined"),
        Change::Added => format!("{agent} added {concept}"),
        Change::Started => format!("{agent} started {concept}"),
        Change::Expanded => format!("{agent} expanded {concept}, for {subject} to orchestrate"),
        Change::Finished | Change::RolledUp => {
            format!("{concept} is {}", format::format_variant(status))
        }
        Change::Sealed => format!("{agent} sealed the plan"),
        Change::Marked => format!("{concept} became reclaimable"),
        Change::Cleared => format!("{concept} is reclaimable no longer"),
        Change::Reclaimed => format!("{agent} reclaimed {concept} from {subject}"),
        Change::HandedOff => format!("{agent} passed the handoff to {subject}"),
        Change::Closed => "The channel closed".into(),
        Change::Unspecified if subject.is_empty() => agent.into(),
        Change::Unspecified => format!("{agent} to {subject}"),
    };
    let color = match (event.change(), status) {
        (Change::Finished | Change::RolledUp, ConceptStatus::Done) => StatusColor::Success,
        (Change::Finished | Change::RolledUp | Change::Reclaimed, _) => StatusColor::Warning,
        (Change::Marked, _) => StatusColor::Danger,
        (Change::Started | Change::Expanded, _) => StatusColor::Active,
        _ => StatusColor::Neutral,
    };
    (description, color)
}
