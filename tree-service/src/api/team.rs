//! The handler of `ApplyTeam`.

use std::collections::HashMap;

use copse_core::{Error, Result, case_fold::fold_case, limit};
use copse_proto::v1::{ApplyTeamRequest, ApplyTeamResponse};
use copse_tree_core::roster::TeamBot;
use tonic::{Request, Response};

use super::{Api, RpcResult, parse};

const MAX_TEAM_BOTS: usize = 10_000;

pub async fn apply_team(
    api: &Api,
    request: Request<ApplyTeamRequest>,
) -> RpcResult<ApplyTeamResponse> {
    let (call, request) = (copse_server::parse_call(&request)?, request.get_ref());
    let (caller, bots) = (parse::parse_caller(&call), parse_bots(request)?);
    let (is_placed_by_role, is_dry_run) = (request.place_by_role, request.dry_run);
    let write_future = api.store.write(&call, move |roster, cx| {
        let previous_revision = cx.get_revision();
        if is_dry_run {
            cx.discard_changes();
        }
        let diff = roster.run_transaction(cx, |transaction| {
            if is_placed_by_role {
                transaction.import_bots(&caller, &bots)?;
            } else {
                transaction.declare_team(&caller, &bots)?;
            }
            Ok(transaction.build_team_diff())
        })?;
        let revision = if is_dry_run {
            previous_revision
        } else {
            cx.get_revision()
        };
        Ok(ApplyTeamResponse { revision, ..diff })
    });
    Ok(Response::new(write_future.await?))
}

fn parse_bots(request: &ApplyTeamRequest) -> Result<Vec<TeamBot>> {
    if request.bots.is_empty() {
        return Err(Error::invalid_field("bots", "must hold at least 1"));
    }
    limit::check_entry_count("bots", request.bots.len(), MAX_TEAM_BOTS)?;
    let mut index_by_name = HashMap::new();
    parse::parse_each("bots", request.bots.iter().enumerate(), |(index, bot)| {
        let name = parse::parse_name("name", &bot.name)?;
        let parent_index = if index > 0 && !request.place_by_role {
            let parent_index = index_by_name.get(&fold_case(&bot.parent)).copied();
            let description = "must be the name of an earlier bot of the request";
            Some(parent_index.ok_or_else(|| Error::invalid_field("parent", description))?)
        } else if bot.parent.is_empty() {
            None
        } else {
            let description = "must be empty for the root, and with place_by_role";
            return Err(Error::invalid_field("parent", description));
        };
        if index_by_name.insert(fold_case(&name), index).is_some() {
            let description = format!("an earlier bot is also named {name:?}; choose another");
            return Err(Error::invalid_field("name", description));
        }
        Ok(TeamBot {
            name,
            role: parse::parse_optional(&bot.role, parse::parse_role)?,
            prompt: parse::parse_optional(&bot.prompt, parse::parse_prompt)?,
            model: parse::parse_optional(&bot.model, parse::parse_model)?,
            parent_index,
        })
    })
}
