//! `copse token revoke` and `copse token revocations`.

use std::{path::Path, time::Duration};

use anyhow::Result;
use clap::{ArgGroup, Args, Subcommand};
use copse_client::pages;
use copse_proto::v1::{ListRevocationsRequest, Revocation, RevokeTokenRequest};
use copse_runtime::auth::{Claims, Holder, Role, Secret};
use copse_server::auth::KeyArgs;
use prost_types::Timestamp;

use crate::cli::{
    connection::{Clients, Limit},
    error::{self, ExitStatus},
    examples, input,
    output::{DIM, Page, Text, apply_style},
    with_connection::WithConnection,
};

/// The holder and the lifetime of the owner token with which a command that has the key calls.
const KEY_HOLDER: &str = "signing-key";
const KEY_TOKEN_LIFETIME: Duration = Duration::from_mins(10);

#[derive(Subcommand)]
pub enum Command {
    /// Revoke one token or a holder's tokens, and every token that was issued from them
    #[command(after_help = examples![
        "copse token revoke --holder ci",
        "copse token revoke --holder sso:ada@example.com --key-file copse.key",
        "copse token revoke 5f2b8c0d9e4a71366d0c1b2a",
    ])]
    Revoke(WithConnection<RevokeArgs>),
    /// List the revoked tokens and holders
    #[command(after_help = examples!["copse token revocations"])]
    Revocations(WithConnection<Limit>),
}

#[derive(Args)]
#[command(group = ArgGroup::new("target").required(true).args(["revoked_token", "holder"]))]
pub struct RevokeArgs {
    /// The token to revoke, its id, or - to read either from standard input
    #[arg(value_name = "TOKEN")]
    revoked_token: Option<Secret>,

    /// Revoke every token that has been signed for this holder or bot id until now
    #[arg(long, value_name = "NAME")]
    holder: Option<String>,

    /// Revoke only the tokens that are for --namespace alone
    #[arg(long)]
    namespace_only: bool,
}

pub async fn run_command(command: Command, keys: &KeyArgs) -> ExitStatus {
    match command {
        Command::Revoke(command) => run_as_owner(command, keys, revoke_tokens).await,
        Command::Revocations(command) => run_as_owner(command, keys, list_revocations).await,
    }
}

/// Runs `action` with an owner token for all namespaces if `keys` has a key, and otherwise with the
/// token in the flags.
async fn run_as_owner<A: Args>(
    mut command: WithConnection<A>,
    keys: &KeyArgs,
    action: impl AsyncFnOnce(A, &Clients) -> Result<()>,
) -> ExitStatus {
    if keys.is_configured() {
        match sign_owner_token(keys).await {
            Ok(token) => command.shared.client = command.shared.client.with_token(token),
            Err(cause) => {
                return error::report_result(Err::<(), _>(cause), None, command.shared.json);
            }
        }
    }
    command.run(action).await
}

async fn sign_owner_token(keys: &KeyArgs) -> Result<String> {
    let holder = Holder::parse_or_generate(KEY_HOLDER)?;
    let claims = Claims::new(Role::Owner { holder }, None, KEY_TOKEN_LIFETIME);
    Ok(keys.load().await?.sign_token(&claims)?)
}

async fn revoke_tokens(args: RevokeArgs, clients: &Clients) -> Result<()> {
    let mut request = RevokeTokenRequest {
        holder: args.holder.unwrap_or_default(),
        namespace_only: args.namespace_only,
        ..Default::default()
    };
    let token_or_id = match args.revoked_token.as_ref().map(Secret::expose) {
        Some("-") => input::read_secret(Path::new("-"))?,
        argument => argument.unwrap_or_default().into(),
    };
    if token_or_id.contains('.') {
        request.token = token_or_id;
    } else {
        request.token_id = token_or_id;
    }
    let response = clients.get_tree_client().revoke_token(request).await?;
    clients.print_response(response.get_ref(), |response| {
        let Revocation { holder, token_id, namespace, .. } = response.revocation.clone().unwrap_or_default();
        let target = if token_id.is_empty() {
            format!("every token of {holder}")
        } else {
            format!("the token {token_id}")
        };
        let line = if namespace.is_empty() {
            format!("Revoked {target}, in all namespaces.")
        } else {
            format!("Revoked {target}, if it is for namespace {namespace} alone.")
        };
        let page = Page::from_line(line).with_hint_if(
            token_id.is_empty(),
            "A holder is case-sensitive, and a misspelled one revokes nothing. `copse audit` shows the holders that made changes.",
        );
        page.with_hint_if(
            !namespace.is_empty() && !args.namespace_only,
            "To revoke a token for other namespaces or for all, use --key-file, or an owner token for all namespaces.",
        )
    })
}

async fn list_revocations(limit: Limit, clients: &Clients) -> Result<()> {
    let (client, request) = (clients.get_tree_client(), ListRevocationsRequest::default());
    let response = pages!(
        client,
        list_revocations,
        request,
        revocations,
        limit.to_usize()
    )
    .await?;
    clients.print_response(&response, |response| {
        let headings = ["TIME", "NAMESPACE", "TOKEN", "BY", "HOLDER"];
        Page::default()
            .with_table(headings, response.revocations.iter().map(render_row))
            .with_hint_if_empty("Nothing is revoked.")
            .with_hint_if(!response.next_page_token.is_empty(), Limit::TRUNCATION_HINT)
    })
}

fn render_row(revocation: &Revocation) -> [Text; 5] {
    let format_filter = |value: &str| Text::from(if value.is_empty() { "(all)" } else { value });
    let time = revocation
        .revoked_at
        .map(|time| Timestamp { nanos: 0, ..time });
    [
        apply_style(time.unwrap_or_default().to_string(), DIM),
        format_filter(&revocation.namespace),
        format_filter(&revocation.token_id),
        Text::from(&revocation.revoked_by),
        Text::from(&revocation.holder),
    ]
}
