//! The handlers of `RecordActivity` and `GetUsage`.

use copse_core::{Error, Result, limit, text};
use copse_proto::v1::{
    Activity, GetUsageRequest, GetUsageResponse, RecordActivityRequest, RecordActivityResponse,
    activity::Kind,
};
use copse_runtime::STEP_TURNS_HEADER;
use copse_tree_core::roster::{ActivityKind, ActivityReport};
use smol_str::SmolStr;
use tonic::{Request, Response};

use super::{Api, RpcResult, parse};

const MAX_EVENTS: usize = 10_000;

pub async fn record_activity(
    api: &Api,
    request: Request<RecordActivityRequest>,
) -> RpcResult<RecordActivityResponse> {
    let (call, events) = (
        copse_server::parse_call(&request)?,
        &request.get_ref().events,
    );
    limit::check_batch_size("events", events.len(), MAX_EVENTS)?;
    let call = call.with_short_commands().with_quota_exemption();
    let has_step_turns = request.metadata().contains_key(STEP_TURNS_HEADER);
    let reports = parse::parse_each("events", events, |event| {
        parse_report(event, has_step_turns)
    })?;
    let keys_to_read = reports
        .iter()
        .filter_map(ActivityReport::get_archive_key)
        .collect();
    let write_future = api
        .store
        .write_with_prefetch(&call, keys_to_read, move |roster, cx| {
            let unknown_ids = roster
                .run_transaction(cx, |transaction| Ok(transaction.record_activity(&reports)))?;
            Ok(RecordActivityResponse {
                unknown_bot_ids: unknown_ids.iter().map(String::from).collect(),
                revision: cx.get_revision(),
                omitted: Vec::new(),
            })
        });
    Ok(Response::new(write_future.await?))
}

pub async fn get_usage(
    api: &Api,
    request: Request<GetUsageRequest>,
) -> RpcResult<GetUsageResponse> {
    let (call, request) = (copse_server::parse_call(&request)?, request.get_ref());
    let bot = parse::parse_optional_reference("bot", &request.bot)?;
    let page = parse::parse_page(request.page_size, &request.page_token)?;
    let roster = api.store.read(&call.namespace).await?;
    Ok(Response::new(GetUsageResponse {
        revision: roster.get_revision(),
        ..roster.get_usage(&parse::parse_caller(&call), bot.as_deref(), page)?
    }))
}

fn parse_report(event: &Activity, is_step_turn: bool) -> Result<ActivityReport> {
    let kind = match &event.kind {
        Some(Kind::TurnStart(start)) => {
            ActivityKind::Start(parse_turn_id("turn_start.turn_id", &start.turn_id)?)
        }
        Some(Kind::TurnEnd(end)) => {
            let usage = end.usage.unwrap_or_default().into();
            let turn_id = parse_turn_id("turn_end.turn_id", &end.turn_id)?;
            if is_step_turn {
                ActivityKind::StepEnd(turn_id, usage)
            } else {
                ActivityKind::End(turn_id, usage)
            }
        }
        Some(Kind::Tool(tool)) => ActivityKind::Tool(parse::parse_tool_name("tool", tool)?.into()),
        None => {
            return Err(Error::invalid_field(
                "",
                "must set turn_start, turn_end or tool",
            ));
        }
    };
    let bot = text::validate_id("bot_id", &event.bot_id)?.into();
    Ok(ActivityReport { bot, kind })
}

fn parse_turn_id(field: &str, id: &str) -> Result<Option<SmolStr>> {
    let turn_id = (!id.is_empty()).then(|| text::validate_id(field, id).map(SmolStr::new));
    turn_id.transpose()
}
