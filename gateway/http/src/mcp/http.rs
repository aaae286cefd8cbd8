//! The MCP Streamable HTTP transport at `/mcp`. It has no sessions: each request identifies its
//! caller, so any replica can serve it.

use std::sync::Arc;

use axum::{
    Router,
    body::Body,
    extract::{Request, State},
    response::{IntoResponse, Response},
    routing::post,
};
use copse_client::Api;
use copse_server::{Permit, auth::Access};
use http::{
    header::{AUTHORIZATION, CONTENT_ENCODING, CONTENT_LENGTH},
    request::Parts,
};
use rmcp::{
    RoleServer,
    service::RequestContext,
    transport::streamable_http_server::{
        StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
    },
};
use tonic::{Code, Status};

use super::{Caller, CallerResolver, McpServer};
use crate::{BodyReader, HttpError};

/// The maximum request body size. rmcp parses the body into a JSON tree that is many times larger.
const MAX_BODY_BYTES: usize = 4 << 20;

#[derive(Clone)]
struct McpState {
    api: Api,
    access: Access,
    mcp_service: StreamableHttpService<McpServer<HttpCallerResolver>, NeverSessionManager>,
}

pub fn create_router(api: Api, access: Access) -> Router {
    // The listener has already checked `Host` and `Origin` against the operator's allowlist.
    let config = StreamableHttpServerConfig::default()
        .disable_allowed_hosts()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(MAX_BODY_BYTES);
    let mcp_service =
        StreamableHttpService::new(|| Ok(McpServer(HttpCallerResolver)), Arc::default(), config);
    let state = McpState {
        api,
        access,
        mcp_service,
    };
    let routes = Router::new()
        .route("/mcp", post(handle_request))
        .route("/mcp/", post(handle_request));
    routes.with_state(state)
}

/// Authenticates the caller before reading the body, so that a request without a token gets HTTP
/// 401.
async fn handle_request(State(state): State<McpState>, request: Request) -> Response {
    let (mut head, body) = request.into_parts();
    let api = state.api.with_caller_metadata(&head.headers);
    let mut body_reader = BodyReader::new(&head.headers, body);
    let request_future = async {
        let mut permit = Permit::acquire(&state.access, &head.headers, None).await?;
        let caller = match Caller::fetch_permissions(api.clone(), api).await {
            // `UNAVAILABLE` is reported to the model in the MCP response, because many clients
            // disconnect on an HTTP error.
            Err(status) if status.code() != Code::Unavailable => return Err(status.into()),
            caller => caller,
        };
        let body = body_reader.read(&mut permit).await?;
        Ok::<_, HttpError>((caller, body, permit))
    };
    match request_future.await {
        Ok((caller, body, _permit)) => {
            // rmcp may log the request's headers, so `Authorization` is removed. `Content-Encoding`
            // and `Content-Length` do not describe the decompressed body.
            for name in [AUTHORIZATION, CONTENT_ENCODING, CONTENT_LENGTH] {
                head.headers.remove(name);
            }
            head.extensions.insert(caller);
            let request = Request::from_parts(head, Body::from(body));
            state.mcp_service.handle(request).await.into_response()
        }
        Err(error) => {
            body_reader.discard().await;
            error.into_response()
        }
    }
}

struct HttpCallerResolver;

impl CallerResolver for HttpCallerResolver {
    async fn resolve_caller(&self, context: &RequestContext<RoleServer>) -> Result<Caller, Status> {
        let head = context.extensions.get::<Parts>();
        let caller = head.and_then(|head| head.extensions.get::<Result<Caller, Status>>());
        caller
            .expect("`handle_request` inserts the caller into the extensions")
            .clone()
    }
}
