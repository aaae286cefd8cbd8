//! The handler of `IssueToken`.

use std::time::Duration;

use copse_core::{Error, Namespace, Result, audit::AuditNotes, parse_duration};
use copse_proto::v1::{ErrorReason, IssueTokenRequest, IssueTokenResponse, TokenKind};
use copse_runtime::auth::{Claims, MAX_LIFETIME, Role, jwt};
use copse_server::auth;
use tonic::{Request, Response};

use super::{Api, RpcResult, parse};

const DEFAULT_LIFETIME: Duration = Duration::from_hours(24);

pub async fn issue_token(
    api: &Api,
    request: Request<IssueTokenRequest>,
) -> RpcResult<IssueTokenResponse> {
    let issuer = Claims::from_request(&request).ok_or_else(auth::build_no_key_error)?;
    let (call, request) = (copse_server::parse_call(&request)?, request.get_ref());
    let ttl = parse_duration("ttl", request.ttl, Duration::from_secs(1), MAX_LIFETIME)?;
    let role = resolve_role(api, &call.namespace, request).await?;
    let namespace = (!request.all_namespaces).then(|| call.namespace.clone());
    let mut requested_claims = Claims::new(role, namespace, ttl.unwrap_or(DEFAULT_LIFETIME));
    if ttl.is_none() {
        requested_claims.expiry = requested_claims.expiry.min(issuer.expiry);
    }
    let claims = issuer.authorize_issuance(requested_claims)?;
    let token = api.access.sign_token(&claims)?;
    let token_id: String = jwt::compute_token_id(&token).into();
    let notes = AuditNotes {
        target: Some(claims.to_record().holder.into()),
        details: vec![format!(
            "kind={} token_id={token_id}",
            claims.role.get_kind_name()
        )],
        ..AuditNotes::default()
    };
    api.store.record_external_effect(&call, notes).await?;
    Ok(Response::new(IssueTokenResponse {
        token_id,
        holder: claims.get_holder().unwrap_or_default().into(),
        token,
        expires_at: Some(claims.get_expiry_time().into()),
    }))
}

async fn resolve_role(
    api: &Api,
    namespace: &Namespace,
    request: &IssueTokenRequest,
) -> Result<Role> {
    if request.kind() != TokenKind::Bot || request.bot.is_empty() {
        return Role::from_request(request);
    }
    Role::check_fields(request)?;
    let roster = api.store.read(namespace).await?;
    let bot = roster.find_bot(&parse::parse_reference("bot", &request.bot)?)?;
    if bot.is_archived() {
        let message = format!("{:?} is archived; restore it first", bot.get_name());
        return Err(Error::new(ErrorReason::BotArchived, message));
    }
    Ok(Role::Bot {
        id: bot.id.as_str().into(),
        created_at: Some(bot.created_at),
    })
}
