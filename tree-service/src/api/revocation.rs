//! The handlers of `RevokeToken`, `ListRevocations` and `RestoreRevocations`.

use std::time::Duration;

use copse_core::{Error, Namespace, Result, limit, pagination, state::StateMachine};
use copse_proto::v1::{
    ErrorReason, ListRevocationsRequest, ListRevocationsResponse, RestoreRevocationsRequest,
    RestoreRevocationsResponse, Revocation, RevokeTokenRequest, RevokeTokenResponse,
};
use copse_runtime::auth::{Claims, MAX_HOLDER_BYTES, MAX_LIFETIME, jwt::TOKEN_ID_BYTES};
use copse_server::{
    audit::check_not_bot,
    auth::{self, Access},
};
use copse_tree_core::revocations::Revocations;
use tonic::{Request, Response};

use super::{Api, RpcResult};

/// How long a revocation outlasts its token, for servers whose clocks are behind.
const EXPIRY_MARGIN: Duration = Duration::from_hours(24);

pub async fn revoke_token(
    api: &Api,
    request: Request<RevokeTokenRequest>,
) -> RpcResult<RevokeTokenResponse> {
    let caller_claims = Claims::from_request(&request).ok_or_else(auth::build_no_key_error)?;
    // A repeated revocation is harmless, and a stored response would leave newer tokens valid.
    let call = copse_server::parse_call(&request)?.with_idempotency_key(None);
    check_not_bot(&call, "revoke tokens")?;
    let (mut call, request) = (call.with_quota_exemption(), request.get_ref());
    let is_scoped = request.namespace_only || caller_claims.namespace.is_some();
    let scope = is_scoped.then(|| call.namespace.clone());
    let revocation = Revocation {
        namespace: scope.as_ref().map(Namespace::to_string).unwrap_or_default(),
        revoked_by: caller_claims.get_holder().unwrap_or_default().into(),
        ..parse_target(&api.access, request, scope.as_ref()).await?
    };

    let retention_days = api
        .store
        .read(&call.namespace)
        .await?
        .get_audit_retention_days();
    let log_namespace = std::mem::replace(&mut call.namespace, Revocations::get_namespace());
    let write_future = api.revocation_store.write(&call, move |revocations, cx| {
        cx.get_audit_notes().shared_log = Some((log_namespace.clone(), retention_days));
        let revocation = Some(revocations.revoke(cx, revocation.clone())?);
        Ok(RevokeTokenResponse { revocation })
    });
    let response = write_future.await?;
    if let Some(revocation) = &response.revocation {
        api.access
            .apply_revocations(std::slice::from_ref(revocation));
    }
    Ok(Response::new(response))
}

pub async fn list_revocations(
    api: &Api,
    request: Request<ListRevocationsRequest>,
) -> RpcResult<ListRevocationsResponse> {
    check_not_bot(&copse_server::parse_call(&request)?, "list revocations")?;
    let scope = Claims::from_request(&request).and_then(|claims| claims.namespace.as_ref());
    let request = request.get_ref();
    let page_size = pagination::parse_page_size(request.page_size)?;
    let snapshot = api
        .revocation_store
        .read(&Revocations::get_namespace())
        .await?;
    let mut response = ListRevocationsResponse {
        revision: snapshot.get_revision(),
        ..Default::default()
    };
    if request.known_revision != Some(response.revision) {
        let revocations = snapshot.iter_revocations(scope, &request.page_token);
        (response.revocations, response.next_page_token) =
            pagination::take_page(revocations, page_size);
    }
    Ok(Response::new(response))
}

pub async fn restore_revocations(
    api: &Api,
    request: Request<RestoreRevocationsRequest>,
) -> RpcResult<RestoreRevocationsResponse> {
    let mut call = copse_server::parse_call(&request)?
        .with_idempotency_key(None)
        .with_quota_exemption();
    check_not_bot(&call, "restore revocations")?;
    let scope = Claims::from_request(&request).and_then(|claims| claims.namespace.clone());
    let revocations = request.into_inner().revocations;
    limit::check_batch_size("revocations", revocations.len(), pagination::MAX_PAGE_SIZE)?;
    for revocation in &revocations {
        check_restored_revocation(revocation, scope.as_ref())?;
    }

    let retention_days = api
        .store
        .read(&call.namespace)
        .await?
        .get_audit_retention_days();
    let log_namespace = std::mem::replace(&mut call.namespace, Revocations::get_namespace());
    let write_future = api.revocation_store.write(&call, move |state, cx| {
        cx.get_audit_notes().shared_log = Some((log_namespace.clone(), retention_days));
        let merge_revocation =
            |revocation: &Revocation| state.merge_revocation(cx, revocation.clone());
        let revocations = revocations
            .iter()
            .map(merge_revocation)
            .collect::<Result<_>>()?;
        Ok(RestoreRevocationsRequest { revocations })
    });
    api.access
        .apply_revocations(&write_future.await?.revocations);
    Ok(Response::new(RestoreRevocationsResponse {}))
}

fn check_restored_revocation(revocation: &Revocation, scope: Option<&Namespace>) -> Result<()> {
    let Revocation {
        holder,
        token_id,
        namespace,
        revoked_by,
        ..
    } = revocation;
    if scope.is_some_and(|scope| scope.as_str() != namespace) {
        let message = "a revocation applies beyond this namespace; restore it with an owner token for all namespaces";
        return Err(Error::new(ErrorReason::NotPermitted, message));
    }
    let is_valid = !(holder.is_empty() && token_id.is_empty())
        && (namespace.is_empty() || Namespace::parse(namespace).is_ok())
        && token_id.len() <= 2 * TOKEN_ID_BYTES
        && [holder, token_id, revoked_by]
            .iter()
            .all(|text| text.len() <= MAX_HOLDER_BYTES && !text.contains(char::is_control));
    if !is_valid {
        return Err(Error::invalid_field(
            "revocations",
            "has an entry that ListRevocations cannot have returned",
        ));
    }
    Ok(())
}

/// Returns a revocation that has only the fields that identify its target.
async fn parse_target(
    access: &Access,
    request: &RevokeTokenRequest,
    scope: Option<&Namespace>,
) -> Result<Revocation> {
    match [&request.holder, &request.token, &request.token_id].map(|value| value.trim()) {
        [holder, "", ""] if !holder.is_empty() => Ok(Revocation {
            holder: validate_holder(access, holder)?.into(),
            ..Default::default()
        }),
        ["", token, ""] if !token.is_empty() => parse_token(access, token, scope).await,
        ["", "", token_id] if !token_id.is_empty() => {
            let digit_count = 2 * TOKEN_ID_BYTES;
            if token_id.len() != digit_count
                || !token_id.bytes().all(|byte| byte.is_ascii_hexdigit())
            {
                let description = format!("must be {digit_count} hexadecimal digits");
                return Err(Error::invalid_field("token_id", description));
            }
            Ok(Revocation {
                token_id: token_id.to_ascii_lowercase(),
                ..Default::default()
            })
        }
        _ => Err(Error::invalid_field(
            "holder",
            "give exactly one of holder, token and token_id",
        )),
    }
}

/// Rejects a name that no token can have, since revoking it would only appear to succeed.
fn validate_holder<'a>(access: &Access, holder: &'a str) -> Result<&'a str> {
    let lacks_issuer = match holder.split_once(':') {
        Some((issuer_name, _)) => !access.has_issuer(issuer_name),
        None => holder.contains('@'),
    };
    let description = if holder.len() > MAX_HOLDER_BYTES || holder.contains(char::is_control) {
        format!("must be one line of at most {MAX_HOLDER_BYTES} bytes")
    } else if lacks_issuer {
        "name an outside identity as ISSUER:SUBJECT, where ISSUER is a name in --issuers-file"
            .into()
    } else {
        return Ok(holder);
    };
    Err(Error::invalid_field("holder", description))
}

async fn parse_token(
    access: &Access,
    token: &str,
    scope: Option<&Namespace>,
) -> Result<Revocation> {
    // The error is about the request's field, and not about the caller's own token.
    let all_claims = access
        .inspect_token(token)
        .await
        .map_err(|error| match error.reason {
            ErrorReason::ServiceUnavailable => error,
            _ => Error::invalid_field("token", error.message),
        })?;
    let claims = all_claims
        .iter()
        .find(|claims| scope.is_none() || claims.namespace.as_ref() == scope)
        .ok_or_else(|| {
            let message = "the token is valid beyond this namespace; revoke it for all namespaces, \
                           with an owner token for all of them";
            Error::new(ErrorReason::NotPermitted, message)
        })?;
    if claims.get_step_token().is_some() {
        let description = "is a step's credential, which ends with its attempt; stop its run";
        return Err(Error::invalid_field("token", description));
    }
    let is_within_lifetime = claims.get_remaining_lifetime() <= MAX_LIFETIME;
    let record = claims.to_record();
    Ok(Revocation {
        holder: record.holder.into(),
        token_id: record.token_id.into(),
        expires_at: is_within_lifetime.then(|| (claims.get_expiry_time() + EXPIRY_MARGIN).into()),
        legacy_token: record.issued_at.is_none(),
        ..Default::default()
    })
}
