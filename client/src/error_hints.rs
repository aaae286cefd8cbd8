//! Hints that tell a user how to resolve a failed RPC.

use copse_core::Error;
use copse_proto::v1::ErrorReason;
use copse_runtime::auth::Role;
use tonic::{Code, Status};

use crate::ClientArgs;

/// Returns a hint for resolving `status`, or `None` if its message is sufficient.
pub fn get_hint(status: &Status, client_args: &ClientArgs) -> Option<String> {
    const NEW_TOKEN_HINT: &str =
        "Set COPSE_TOKEN to a token from `copse token --kind owner --key-file FILE`.";
    let address = client_args.address();
    let claims = client_args.decode_claims();
    let is_step = claims
        .as_ref()
        .is_some_and(|claims| claims.get_step_token().is_some());
    let is_owner = claims
        .as_ref()
        .is_some_and(|claims| matches!(claims.role, Role::Owner { .. }));
    let token_namespace = claims.and_then(|claims| claims.namespace);
    Some(match (status.code(), Error::get_reason(status)) {
        // A model reads this hint, and must not be told to get the owner's token.
        (Code::PermissionDenied, _) if is_step => {
            "A step acts only as its own bot. Say in your reply what you need.".into()
        }
        (Code::Unauthenticated, _) if is_step => return None,
        (Code::Unauthenticated, _) if client_args.has_token_file() => {
            "Write a new token from `copse token` to the file that --token-file names.".into()
        }
        (_, Some(ErrorReason::TokenInvalid)) if client_args.has_token() => {
            format!("{NEW_TOKEN_HINT}\nFILE must hold the key of the server at {address}.")
        }
        (Code::Unauthenticated, _) => NEW_TOKEN_HINT.into(),
        (_, Some(ErrorReason::OsUserNotPermitted)) => {
            "Then set COPSE_TOKEN to a token from `copse token`. Or start your own server with \
             `copse serve --listen HOST:PORT`, and give that address in --address."
                .into()
        }
        (Code::PermissionDenied, _) => match token_namespace {
            Some(token_namespace) if token_namespace != client_args.namespace() => format!(
                "The token is for namespace {token_namespace}. Leave out --namespace and COPSE_NAMESPACE, \
                 or use a token for {}.",
                client_args.namespace()
            ),
            _ if client_args.caller().is_some() => {
                "Leave out --as and COPSE_CALLER to act as the token's holder.".into()
            }
            // An owner token would be rejected too.
            _ if is_owner || status.message().contains("only the approvers of") => return None,
            _ if client_args.has_token_file() => {
                "Give --token-file a file with a token from `copse token --kind owner --key-file FILE`."
                    .into()
            }
            _ if client_args.has_token() => NEW_TOKEN_HINT.into(),
            _ => return None,
        },
        (_, Some(ErrorReason::WorkflowNotFound)) => {
            format_not_found_hint(client_args, "copse workflow list")
        }
        (_, Some(ErrorReason::BotNotFound)) => format_not_found_hint(client_args, "copse bot list"),
        (_, Some(ErrorReason::RunNotFound)) => {
            format_not_found_hint(client_args, "copse runs list")
        }
        (_, Some(ErrorReason::ChannelNotFound)) => {
            format_not_found_hint(client_args, "copse channel list")
        }
        (_, Some(ErrorReason::ReorgNotFound)) => {
            format_not_found_hint(client_args, "copse journal")
        }
        (_, Some(ErrorReason::AlreadyUndone)) => "`copse journal` lists the others.".into(),
        (_, Some(ErrorReason::BotArchived)) => "`copse bot restore BOT` brings it back.".into(),
        (_, Some(ErrorReason::NoRoot)) => "`copse bot register NAME --main` makes one.".into(),
        (_, Some(ErrorReason::LevelFull)) => {
            "`copse settings max_children=NUMBER` raises the limit.".into()
        }
        (_, Some(ErrorReason::TooDeep)) => {
            "`copse settings max_depth=NUMBER` raises the limit.".into()
        }
        (Code::Unimplemented, _) => {
            format!("Check that {address} is the port of `copse serve`, of this version.")
        }
        (_, Some(ErrorReason::ServiceUnavailable)) | (Code::DeadlineExceeded, _) => {
            get_connection_hint(status, &address).into()
        }
        _ => return None,
    })
}

fn get_connection_hint(status: &Status, address: &str) -> &'static str {
    let message_contains = |phrase| status.message().to_lowercase().contains(phrase);
    if message_contains("no answer") || message_contains("did not answer") {
        "Check that the server is well, or allow longer with --timeout. A change may still have \
         been made."
    } else if message_contains("refused") {
        "Start it with `copse serve`, or give its address in --address or COPSE_ADDRESS."
    } else if message_contains("lookup") {
        "Check the host name in --address or COPSE_ADDRESS."
    } else if message_contains("certificate") {
        "Give the certificate's authority in --tls-ca, and in --address a name that it is for."
    } else if address.to_lowercase().contains("https://") {
        "Check --address. If the server has no TLS, leave out https://."
    } else {
        "Check that --address is Copse's port. If the server has TLS, start it with https://."
    }
}

/// Formats the hint for a not-found error. It names the namespace, because an incorrect namespace
/// causes the same error.
fn format_not_found_hint(client_args: &ClientArgs, list_command: &str) -> String {
    format!("`{list_command}` shows what is in {client_args}; --namespace chooses another.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unlisted_approver_is_not_told_to_get_an_owner_token() {
        let client_args = ClientArgs::default().with_token("token".into());
        let has_hint =
            |message: &str| get_hint(&Status::permission_denied(message), &client_args).is_some();
        assert!(has_hint("StopRun needs a host or owner token"));
        assert!(!has_hint("only the approvers of \"gate\" may answer it"));
    }
}
