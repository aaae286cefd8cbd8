//! The handlers of `FindBots`, `CreateChild`, `BatchCreateChildren` and `CreateTeam`.

use copse_core::{Error, Result, case_fold::fold_case, limit, text};
use copse_proto::v1::{
    self, BatchCreateChildrenRequest, BatchCreateChildrenResponse, CreateChildRequest,
    CreateChildResponse, CreateTeamRequest, CreateTeamResponse, FindBotsRequest, FindBotsResponse,
};
use copse_runtime::auth::Claims;
use copse_tree_core::roster::{Allocation, BotId, Caller, NewChild, NewTeam, Profile, Roster};
use smol_str::SmolStr;
use tonic::{Request, Response};

use super::{
    Api, RpcResult,
    bot_authorization::{check_child, redact_private_fields},
    parse,
};

const MAX_BOTS_PER_REQUEST: usize = 100;
const LEAD_SUFFIX: &str = " Lead";

pub async fn find_bots(
    api: &Api,
    request: Request<FindBotsRequest>,
) -> RpcResult<FindBotsResponse> {
    let (call, request) = (copse_server::parse_call(&request)?, request.get_ref());
    let query = text::check_length("query", request.query.trim(), Profile::MAX_ROLE_CHARS)?;
    let parent = parse::parse_optional_reference("parent", &request.parent)?;
    let page = parse::parse_page(request.page_size, &request.page_token)?;
    let roster = api.store.read(&call.namespace).await?;
    let mut matches =
        roster.find_bots(&parse::parse_caller(&call), parent.as_deref(), query, page)?;
    redact_private_fields(&call, &mut matches.page.bots);
    Ok(Response::new(FindBotsResponse {
        bots: matches.page.bots,
        total: matches.match_count as u32,
        next_page_token: matches
            .page
            .next
            .map(|next_start| next_start.to_string())
            .unwrap_or_default(),
        revision: roster.get_revision(),
    }))
}

/// Returns the top-level run of the step whose credential authorized `request`.
fn get_root_run_id<T>(request: &Request<T>) -> Option<SmolStr> {
    Claims::from_request(request)?.get_root_run_id()
}

pub async fn create_child(
    api: &Api,
    request: Request<CreateChildRequest>,
) -> RpcResult<CreateChildResponse> {
    let call = copse_server::parse_call(&request)?;
    let (caller, child) = (
        parse::parse_caller(&call),
        parse::parse_new_child(request.get_ref())?,
    );
    check_child(&call, &child)?;
    let root_run_id = get_root_run_id(&request);
    let write_future = api.store.write(&call, move |roster, cx| {
        let allocation = roster.run_creation(cx, root_run_id.as_deref(), |transaction| {
            transaction.create_child(&caller, &child)
        })?;
        Ok(CreateChildResponse {
            bot: Some(roster.build_view_for_caller(&caller, &allocation.id)),
            reused: allocation.is_reused,
            notice: format_role_notice(roster, &allocation.id, &child),
            revision: cx.get_revision(),
        })
    });
    let mut response: CreateChildResponse = write_future.await?;
    redact_private_fields(&call, &mut response.bot);
    Ok(Response::new(response))
}

pub async fn batch_create_children(
    api: &Api,
    request: Request<BatchCreateChildrenRequest>,
) -> RpcResult<BatchCreateChildrenResponse> {
    let (call, requests) = (
        copse_server::parse_call(&request)?,
        &request.get_ref().requests,
    );
    check_count("requests", requests.len(), 1)?;
    let children = parse::parse_each("requests", requests, parse::parse_new_child)?;
    children
        .iter()
        .try_for_each(|child| check_child(&call, child))?;
    let caller = parse::parse_caller(&call);
    let root_run_id = get_root_run_id(&request);
    let write_future = api.store.write(&call, move |roster, cx| {
        let burst = roster.run_creation(cx, root_run_id.as_deref(), |transaction| {
            transaction.create_burst(&caller, &children)
        })?;
        let leads = burst.new_leads.iter();
        Ok(BatchCreateChildrenResponse {
            responses: build_allocations(roster, &caller, &children, burst.outcomes),
            leads: leads
                .map(|id| roster.build_view_for_caller(&caller, id))
                .collect(),
            revision: cx.get_revision(),
            omitted: Vec::new(),
        })
    });
    let mut response: BatchCreateChildrenResponse = write_future.await?;
    let requested_bots = response.responses.iter_mut().flat_map(|item| &mut item.bot);
    redact_private_fields(&call, requested_bots.chain(&mut response.leads));
    Ok(Response::new(response))
}

pub async fn create_team(
    api: &Api,
    request: Request<CreateTeamRequest>,
) -> RpcResult<CreateTeamResponse> {
    let call = copse_server::parse_call(&request)?;
    let (caller, team) = (parse::parse_caller(&call), parse_team(request.get_ref())?);
    let root_run_id = get_root_run_id(&request);
    let write_future = api.store.write(&call, move |roster, cx| {
        let team_allocation = roster.run_creation(cx, root_run_id.as_deref(), |transaction| {
            transaction.create_team(&caller, &team)
        })?;
        Ok(CreateTeamResponse {
            lead_reused: team_allocation
                .lead
                .as_ref()
                .is_some_and(|lead| lead.is_reused),
            lead: team_allocation
                .lead
                .map(|lead| roster.build_view_for_caller(&caller, &lead.id)),
            members: build_allocations(roster, &caller, &team.members, team_allocation.members),
            revision: cx.get_revision(),
            omitted: Vec::new(),
        })
    });
    let mut response: CreateTeamResponse = write_future.await?;
    let members = response
        .members
        .iter_mut()
        .flat_map(|member| &mut member.bot);
    redact_private_fields(&call, members.chain(&mut response.lead));
    Ok(Response::new(response))
}

fn parse_team(request: &CreateTeamRequest) -> Result<NewTeam> {
    let name = text::validate_name("team", &request.team, Profile::MAX_NAME_CHARS)?;
    // Strip a lead suffix from `name`, so that "FlyBot Lead" creates the team "FlyBot" and not a
    // lead named "FlyBot Lead Lead".
    let name = match name.rsplit_once(char::is_whitespace) {
        Some((team, last_word)) if fold_case(last_word) == fold_case(LEAD_SUFFIX) => team,
        _ => name,
    };
    let name = text::validate_name("team", name, Profile::MAX_NAME_CHARS - LEAD_SUFFIX.len())?;
    check_count("members", request.members.len(), 2)?;
    let mut names = vec![fold_case(&format!("{name}{LEAD_SUFFIX}"))];
    let members = parse::parse_each("members", &request.members, |line| {
        let member = parse_member(line)?;
        let folded_name = fold_case(&member.name);
        if names.contains(&folded_name) {
            let description = "has the name of the lead or of an earlier member; choose another";
            return Err(Error::invalid_field("", description));
        }
        names.push(folded_name);
        Ok(member)
    })?;
    Ok(NewTeam {
        name: name.into(),
        members,
        parent: parse::parse_optional_reference("parent", &request.parent)?,
    })
}

fn parse_member(line: &str) -> Result<NewChild> {
    let (name, role) = line.split_once([':', '：']).ok_or_else(|| {
        Error::invalid_field(
            "",
            "must be \"Name: role\", as in \"Tester: runs the tests\"",
        )
    })?;
    parse::parse_new_child(&CreateChildRequest {
        name: name.into(),
        role: role.into(),
        ..CreateChildRequest::default()
    })
}

fn check_count(field: &str, count: usize, min_count: usize) -> Result<()> {
    if count < min_count {
        return Err(Error::invalid_field(
            field,
            format!("must hold at least {min_count}"),
        ));
    }
    limit::check_entry_count(field, count, MAX_BOTS_PER_REQUEST)
}

/// Returns a notice if the bot `id` was reused for `child` but has another role text, and otherwise
/// an empty string.
fn format_role_notice(roster: &Roster, id: &BotId, child: &NewChild) -> String {
    let profile = &roster.expect_bot(id).profile;
    if profile.role == child.role {
        return String::new();
    }
    format!(
        "{:?} keeps its role, {}; the requested role was not stored",
        profile.name,
        text::quote_text(&profile.role)
    )
}

fn build_allocations(
    roster: &Roster,
    caller: &Caller,
    children: &[NewChild],
    outcomes: Vec<Result<Allocation>>,
) -> Vec<v1::Allocation> {
    let to_allocation = |(child, outcome): (&NewChild, Result<Allocation>)| {
        let mut response = v1::Allocation {
            name: child.name.as_str().into(),
            ..v1::Allocation::default()
        };
        match outcome {
            Ok(Allocation {
                id,
                is_reused: reused,
            }) => {
                response.notice = format_role_notice(roster, &id, child);
                (response.bot, response.reused) =
                    (Some(roster.build_view_for_caller(caller, &id)), reused);
            }
            Err(error) => {
                (response.error_reason, response.error_message) =
                    (error.reason.into(), error.message);
            }
        }
        response
    };
    children.iter().zip(outcomes).map(to_allocation).collect()
}
