//! `copse bot create`: creates a bot, or reports the existing one that has its role.

use anyhow::{Error, Result};
use copse_core::{case_fold::fold_case, text::quote_text};
use copse_proto::v1::{CreateChildRequest, ErrorReason};
use tonic::Status;

use super::view;
use crate::cli::{
    connection::Clients,
    error::Hint,
    output::{Page, quote_shell_argument},
};

/// Fails if a bot with the requested name has another role text, because the user probably meant to
/// change that role, and `CreateChild` never does.
pub async fn create_bot(clients: &Clients, request: CreateChildRequest) -> Result<()> {
    let format_update_hint = |name: &str| {
        let [name, role] = [name, request.role.as_str()].map(quote_shell_argument);
        format!("`copse bot update {name} --role {role}` changes the existing bot's role.")
    };
    let response = match clients
        .get_tree_client()
        .create_child(request.clone())
        .await
    {
        Ok(response) => response.into_inner(),
        Err(status) if copse_core::Error::get_reason(&status) == Some(ErrorReason::NameTaken) => {
            return Err(Error::new(status).context(Hint(format_update_hint(&request.name))));
        }
        Err(status) => return Err(status.into()),
    };
    let bot = response.bot.clone().unwrap_or_default();
    let has_other_role = !response.notice.is_empty();
    if has_other_role && fold_case(&bot.name) == fold_case(&request.name) {
        let message = format!(
            "{:?} already exists with the role {}, so nothing changed",
            bot.name,
            quote_text(&bot.role)
        );
        let status = Status::from(copse_core::Error::new(ErrorReason::NameTaken, message));
        return Err(Error::new(status).context(Hint(format_update_hint(&bot.name))));
    }
    clients.print_response(&response, |response| {
        Page::from_line(view::format_allocation(
            &response.bot,
            response.reused,
            &response.notice,
        ))
        .with_hint_if(has_other_role, format_update_hint(&bot.name))
    })
}
