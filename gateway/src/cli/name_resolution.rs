//! Resolves names, titles and partial ids to ids, and suggests similar names when nothing matches.

use anyhow::{Error, Result};
use copse_client::{pages, workflow_file};
use copse_core::text::{format_suggestion, quote_text};
use copse_proto::v1::{
    Bot, ErrorReason, FindBotsRequest, FindBotsResponse, GetBotRequest, GetWorkflowRequest,
    ListBotsRequest, ListBotsResponse, ListWorkflowsRequest, Workflow,
};
use copse_workflow_core::word_boundary::is_word_character;
use tonic::{Code, Status};

use super::{connection::Clients, error::Hint, output::quote_shell_argument};

/// The number of recent runs or channels that are searched for a title or a partial id.
pub const MAX_SEARCHED_ITEMS: usize = 1000;
const MAX_CANDIDATES: usize = 5;
/// The minimum length of a query that is matched as a partial id. A shorter query could be a word
/// or a number from a title.
const MIN_PARTIAL_ID_LENGTH: usize = 6;

pub async fn resolve_bot(clients: &Clients, query: &str) -> Result<Bot> {
    let request = GetBotRequest { bot: query.into() };
    match clients.get_tree_client().get_bot(request).await {
        Ok(response) => Ok(response.into_inner().bot.unwrap_or_default()),
        Err(status)
            if status.code() == Code::PermissionDenied && get_token_bot_id(clients).is_some() =>
        {
            resolve_in_subtree(clients, query).await
        }
        Err(status) => Err(status.into()),
    }
}

/// Returns the id of the token's bot, or `None` if the token is not a bot token.
pub fn get_token_bot_id(clients: &Clients) -> Option<String> {
    let claims = clients.client_args.decode_claims()?;
    claims.get_caller_id().map(String::from)
}

/// Resolves `query` for a bot token, which may list its descendants but may not call `GetBot` on
/// another bot.
async fn resolve_in_subtree(clients: &Clients, query: &str) -> Result<Bot> {
    let subtree = list_visible_bots(clients, false).await?.bots;
    let normalized_query = query.trim().to_lowercase();
    let find_by_name = || {
        subtree
            .iter()
            .find(|bot| bot.name.to_lowercase() == normalized_query)
    };
    let matching_bot = subtree
        .iter()
        .find(|bot| bot.id == query)
        .or_else(find_by_name);
    matching_bot.cloned().ok_or_else(|| {
        let message = format!("no bot in this token's branch is {}", quote_text(query));
        let status = copse_core::Error::new(ErrorReason::BotNotFound, message).into();
        add_suggestions(status, query, subtree.iter().map(|bot| bot.name.as_str()))
    })
}

/// Returns every bot that the token may list. For a bot token, that is the bot's subtree.
pub async fn list_visible_bots(
    clients: &Clients,
    is_archived: bool,
) -> Result<ListBotsResponse, Status> {
    let Some(id) = get_token_bot_id(clients).filter(|_| !is_archived) else {
        let request = ListBotsRequest {
            archived: is_archived,
            ..Default::default()
        };
        return pages!(clients.get_tree_client(), list_bots, request, bots).await;
    };
    let request = GetBotRequest { bot: id };
    let token_bot = clients
        .get_tree_client()
        .get_bot(request)
        .await?
        .into_inner();
    let mut descendants = match pages!(
        clients.get_tree_client(),
        find_bots,
        FindBotsRequest::default(),
        bots
    )
    .await
    {
        // The tool policy denies `find_bots` to a bot outside every tree.
        Err(status) if copse_core::Error::get_reason(&status) == Some(ErrorReason::NotAMember) => {
            FindBotsResponse {
                revision: token_bot.revision,
                ..Default::default()
            }
        }
        result => result?,
    };
    descendants.bots.sort_by_key(|bot| {
        bot.created_at
            .map(|timestamp| (timestamp.seconds, timestamp.nanos))
    });
    Ok(ListBotsResponse {
        bots: token_bot.bot.into_iter().chain(descendants.bots).collect(),
        revision: descendants.revision,
        ..Default::default()
    })
}

pub async fn resolve_workflow(clients: &Clients, query: &str) -> Result<Workflow> {
    let request = GetWorkflowRequest {
        workflow: query.into(),
    };
    match clients.get_workflow_client().get_workflow(request).await {
        Ok(response) => Ok(response.into_inner().workflow.unwrap_or_default()),
        Err(status)
            if status.code() == Code::NotFound && workflow_file::is_file_argument(query) =>
        {
            let hint = format!(
                "Save the file with `copse workflow apply {}`, then give its workflow's id.",
                quote_shell_argument(query)
            );
            Err(Error::new(status).context(Hint(hint)))
        }
        Err(status) if status.code() == Code::NotFound => {
            let request = ListWorkflowsRequest::default();
            let result = pages!(
                clients.get_workflow_client(),
                list_workflows,
                request,
                workflows
            )
            .await;
            let workflows = result.unwrap_or_default().workflows;
            let names = workflows.iter().flat_map(|Workflow { id, name, .. }| {
                let id = Some(id.as_str()).filter(|id| !id.eq_ignore_ascii_case(name));
                id.into_iter().chain([name.as_str()])
            });
            Err(add_suggestions(status, query, names))
        }
        Err(status) => Err(status.into()),
    }
}

/// Converts `status` to an error whose hint lists the `names` that contain `query`, or else the
/// most similar name.
pub fn add_suggestions<'a>(
    status: Status,
    query: &str,
    names: impl Iterator<Item = &'a str>,
) -> Error {
    match format_suggestion(query, names) {
        Some(suggestion) => Error::new(status).context(Hint(suggestion)),
        None => status.into(),
    }
}

/// A run, channel or reorganization to match against a query, by id prefix, id suffix or title.
pub struct Candidate<'a> {
    pub id: &'a str,
    pub title: &'a str,
    /// The item's state, which distinguishes candidates that have the same `title`.
    pub state: String,
    pub is_open: bool,
}

/// Returns the id of the item that matches `query`. Fails unless exactly one of `items` matches.
pub fn resolve_id(
    query: &str,
    items: &[Candidate],
    reason: ErrorReason,
    noun: &str,
) -> Result<String> {
    let quoted_query = quote_text(query);
    match &find_matches(query, items)[..] {
        [candidate] => Ok(candidate.id.into()),
        [] => {
            let message =
                format!("no recent {noun} has {quoted_query} in its title, or at an end of its id");
            let status = copse_core::Error::new(reason, message).into();
            Err(add_suggestions(
                status,
                query,
                items.iter().map(|item| item.title),
            ))
        }
        matching_items => {
            let mut hint = String::from("Give the id of one:");
            for item in matching_items.iter().take(MAX_CANDIDATES) {
                hint += &format!(
                    "\n  {}  {}  ({})",
                    item.id,
                    quote_text(item.title),
                    item.state
                );
            }
            let message = format!(
                "{quoted_query} could be any of {} {noun}s",
                matching_items.len()
            );
            Err(Error::new(Status::invalid_argument(message)).context(Hint(hint)))
        }
    }
}

/// Returns the `items` that match `query`. An exact id or title takes precedence over a partial
/// match. If all matches have the same title, open items take precedence.
fn find_matches<'a>(query: &str, items: &'a [Candidate<'a>]) -> Vec<&'a Candidate<'a>> {
    let normalized_query = query.trim().to_lowercase();
    let normalize_title = |item: &Candidate| item.title.trim().to_lowercase();
    let is_exact_match = |item: &&Candidate| {
        item.id == normalized_query || normalize_title(item) == normalized_query
    };
    let is_partial_match = |item: &&Candidate| {
        let is_prefix_or_suffix =
            item.id.starts_with(&normalized_query) || item.id.ends_with(&normalized_query);
        (is_prefix_or_suffix && normalized_query.len() >= MIN_PARTIAL_ID_LENGTH)
            || has_words(&normalize_title(item), &normalized_query)
    };
    if normalized_query.is_empty() {
        return Vec::new();
    }
    let mut matching_items: Vec<_> = items.iter().filter(is_exact_match).collect();
    if matching_items.is_empty() {
        matching_items.extend(items.iter().filter(is_partial_match));
    }
    let has_same_titles = matching_items
        .iter()
        .all(|item| normalize_title(item) == normalize_title(matching_items[0]));
    if has_same_titles && matching_items.iter().any(|item| item.is_open) {
        matching_items.retain(|item| item.is_open);
    }
    matching_items
}

/// Returns whether `title` contains `words` at word boundaries. For example, `issue 12` does not
/// contain `issue 1`. In a writing system without spaces, every position is a boundary.
fn has_words(title: &str, words: &str) -> bool {
    let is_inside_word = |offset| {
        title[..offset].ends_with(is_word_character)
            && title[offset..].starts_with(is_word_character)
    };
    title
        .match_indices(words)
        .any(|(offset, _)| !is_inside_word(offset) && !is_inside_word(offset + words.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn query_matches_only_whole_words_and_long_id_prefixes_or_suffixes() {
        let items = [
            ("aaaaaa-000001", "Fix issue 12", false),
            ("aaaaaa-000002", "Fix issue 12", true),
            ("bbbbbb-000345", "Fix", false),
            ("cccccc-000004", "写本周的周报", false),
            ("dddddd-000005", "Close issue 7", false),
            ("eeeeee-000006", "Тестирование naïve", true),
        ];
        let items = items.map(|(id, title, is_open)| Candidate {
            id,
            title,
            state: String::new(),
            is_open,
        });
        for (query, expected_indexes) in [
            ("ISSUE 12", &[1][..]),
            ("issue 1", &[]),
            ("issue", &[0, 1, 4]),
            (" fix ", &[2]),
            ("周报", &[3]),
            ("000001", &[0]),
            ("bbbbbb", &[2]),
            ("345", &[]),
            ("тест", &[]),
            ("na", &[]),
            ("тестирование", &[5]),
            ("", &[]),
        ] {
            let actual_ids: Vec<_> = find_matches(query, &items)
                .iter()
                .map(|item| item.id)
                .collect();
            let expected: Vec<_> = expected_indexes
                .iter()
                .map(|&index| items[index].id)
                .collect();
            assert_eq!(actual_ids, expected, "{query:?}");
        }
    }
}
