//! The form handlers of the Tree view and the bot page.

use axum::{Form, Router, routing::post};
use copse_core::Error;
use copse_proto::v1::{
    Bot, BotPlace, CreateChildRequest, DismissReorgRequest, ErrorReason, MoveBotRequest,
    RemoveBotRequest, RestoreBotRequest, TidyRequest, UndoReorgRequest, UndoReorgResponse,
    UpdateBotRequest,
};
use serde::Deserialize;

use super::bot_components;
use crate::{ActionResponse, RequestContext, Result, format};

const MAX_KEPT_ACTIONS_SHOWN: usize = 50;

pub fn build_router() -> Router {
    Router::new()
        .route("/bot/create", post(handle_create))
        .route("/bot/rename", post(handle_rename))
        .route("/bot/move", post(handle_move))
        .route("/bot/remove", post(handle_remove))
        .route("/bot/restore", post(handle_restore_bot))
        .route("/tree/tidy", post(handle_tidy))
        .route("/tree/undo", post(handle_undo_reorg))
        .route("/tree/dismiss", post(handle_dismiss_reorg))
}

#[derive(Deserialize)]
struct CreateForm {
    name: String,
    role: String,
    parent: String,
}

#[derive(Deserialize)]
struct BotForm {
    bot: String,
    name: Option<String>,
}

#[derive(Deserialize)]
struct MoveForm {
    bot: String,
    parent: String,
}

#[derive(Deserialize)]
struct ReorgForm {
    id: String,
}

async fn handle_create(
    context: RequestContext,
    Form(form): Form<CreateForm>,
) -> Result<ActionResponse> {
    let request = CreateChildRequest {
        name: form.name,
        role: form.role,
        parent: form.parent.trim().into(),
        ..Default::default()
    };
    let response = context
        .get_tree_client()
        .create_child(request)
        .await?
        .into_inner();
    let verb = if response.reused {
        "Nothing was created, because this role belongs to"
    } else {
        "Created"
    };
    Ok(report_placement(verb, response.bot))
}

async fn handle_rename(
    context: RequestContext,
    Form(BotForm { bot, name }): Form<BotForm>,
) -> Result<ActionResponse> {
    let request = UpdateBotRequest {
        bot,
        name,
        ..Default::default()
    };
    let response = context
        .get_tree_client()
        .update_bot(request)
        .await?
        .into_inner();
    let bot = response.bot.unwrap_or_default();
    // Navigate by id, because the current URL may contain the old name.
    Ok(
        ActionResponse::navigate_to(bot_components::build_bot_url(&bot.id))
            .with_notice(format!("Renamed to {}.", bot.name)),
    )
}

async fn handle_move(
    context: RequestContext,
    Form(MoveForm { bot, parent }): Form<MoveForm>,
) -> Result<ActionResponse> {
    let parent = parent.trim().into();
    let response = context
        .get_tree_client()
        .move_bot(MoveBotRequest { bot, parent })
        .await?;
    Ok(report_placement("Moved", response.into_inner().bot))
}

async fn handle_remove(
    context: RequestContext,
    Form(BotForm { bot, .. }): Form<BotForm>,
) -> Result<ActionResponse> {
    context
        .get_tree_client()
        .remove_bot(RemoveBotRequest { bot })
        .await?;
    Ok(ActionResponse::navigate_to("/").with_notice("The bot was removed."))
}

async fn handle_restore_bot(
    context: RequestContext,
    Form(BotForm { bot, name }): Form<BotForm>,
) -> Result<ActionResponse> {
    let has_new_name = name.is_some();
    match context
        .get_tree_client()
        .restore_bot(RestoreBotRequest { bot, name })
        .await
    {
        Ok(response) => Ok(report_placement("Restored", response.into_inner().bot)),
        Err(status)
            if !has_new_name && Error::get_reason(&status) == Some(ErrorReason::NameTaken) =>
        {
            let message =
                "another bot has taken its name; open its page to restore it under a new one";
            Err(Error::new(ErrorReason::NameTaken, message).into())
        }
        Err(status) => Err(status.into()),
    }
}

fn report_placement(verb: &str, bot: Option<Bot>) -> ActionResponse {
    let bot = bot.unwrap_or_default();
    let position = match bot.place() {
        BotPlace::Child => format!("under {}", bot_components::format_ancestors(&bot)),
        BotPlace::Root => "at the top of its tree".into(),
        _ => "outside the tree".into(),
    };
    ActionResponse::refresh_page().with_notice(format!("{verb} {}, {position}.", bot.name))
}

async fn handle_tidy(context: RequestContext) -> Result<ActionResponse> {
    let response = context
        .get_tree_client()
        .tidy(TidyRequest::default())
        .await?;
    Ok(
        ActionResponse::refresh_page().with_notice(match response.into_inner().reorg {
            Some(reorg) => format!(
                "The tidy made {}.",
                format::format_count(reorg.action_count, "change")
            ),
            None => "There was nothing to tidy.".into(),
        }),
    )
}

async fn handle_undo_reorg(
    context: RequestContext,
    Form(ReorgForm { id }): Form<ReorgForm>,
) -> Result<ActionResponse> {
    let response = context
        .get_tree_client()
        .undo_reorg(UndoReorgRequest { id })
        .await?;
    Ok(ActionResponse::refresh_page().with_notice(describe_undo_result(response.get_ref())))
}

fn describe_undo_result(response: &UndoReorgResponse) -> String {
    if response.kept_count == 0 {
        return "The reorganization was undone.".into();
    }
    let change_count_text = format::format_count(response.kept_count, "change");
    let mut lines = vec![format!("{change_count_text} could not be undone:")];
    for kept_action in response.kept.iter().take(MAX_KEPT_ACTIONS_SHOWN) {
        let action = kept_action
            .action
            .as_ref()
            .map_or("", |action| &action.description);
        lines.push(format!("• {action}: {}", kept_action.reason));
    }
    let omitted_count = (response.kept_count as usize).saturating_sub(lines.len() - 1);
    lines.extend(
        (omitted_count > 0).then(|| format!("and {} more", format::format_number(omitted_count))),
    );
    lines.join("\n")
}

async fn handle_dismiss_reorg(
    context: RequestContext,
    Form(ReorgForm { id }): Form<ReorgForm>,
) -> Result<ActionResponse> {
    context
        .get_tree_client()
        .dismiss_reorg(DismissReorgRequest { id })
        .await?;
    Ok(ActionResponse::refresh_page())
}
