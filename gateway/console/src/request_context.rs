//! The user, namespace and RPC clients of one console request.

use std::collections::BTreeSet;
use std::{
    convert::Infallible,
    sync::{Arc, Mutex, PoisonError},
    task::{Context, Poll},
    time::Duration,
};

use axum::extract::FromRequestParts;
use copse_client::Api;
use copse_client::BotNames;
use copse_core::{Error, Namespace};
use copse_proto::v1::{
    channel_service_client::ChannelServiceClient, policy_service_client::PolicyServiceClient,
    tree_service_client::TreeServiceClient, workflow_service_client::WorkflowServiceClient,
};
use copse_runtime::auth::Role;
use copse_server::auth::Access;
use http::{HeaderMap, HeaderValue, header::AUTHORIZATION, request::Parts};
use tonic::body::Body;
use tower::Service;

use super::user::User;

/// The header that the page's script sends with every request, so that a browser tab modifies only
/// the namespace that it displays.
pub const NAMESPACE_HEADER: &str = "copse-namespace";
const IDEMPOTENCY_KEY_HEADER: &str = "idempotency-key";
/// The timeout of each RPC. It is shorter than the page's 10 s request timeout, so that the alert
/// can report the cause.
const RPC_TIMEOUT: Duration = Duration::from_secs(9);

/// The namespace from a URL path that starts with `/@NAMESPACE`.
#[derive(Clone)]
pub struct NamespacePrefix(pub String);

/// The per-request state that the middleware creates and that handlers extract.
#[derive(Clone)]
pub struct RequestContext {
    pub namespace: Namespace,
    pub user: User,
    /// The path and query, without the namespace.
    pub path: String,
    access: Access,
    api: Api,
    transport: RpcTransport,
}

impl RequestContext {
    pub async fn from_http_request(
        api: &Api,
        access: &Access,
        head: &Parts,
    ) -> Result<Self, Error> {
        let user = User::from_request(access, head).await;
        let get_header = |name: &str| {
            head.headers
                .get(name)
                .map(|value| value.to_str().unwrap_or(""))
        };
        let prefix = head
            .extensions
            .get()
            .map(|NamespacePrefix(name)| name.as_str());
        let namespace = match get_header(NAMESPACE_HEADER).or(prefix) {
            Some(name) => Namespace::parse(name)?,
            None => user.get_default_namespace(),
        };
        let api = api.with_caller_metadata(&build_metadata(&namespace, user.get_token()));
        let action_key = get_header(IDEMPOTENCY_KEY_HEADER).filter(|key| !key.is_empty());
        let path = head.uri.path_and_query().map_or("/", |path| path.as_str());
        Ok(Self {
            namespace,
            user,
            path: path.into(),
            access: access.clone(),
            transport: RpcTransport::new(&api, action_key),
            api,
        })
    }

    /// Returns a context for the same request that uses `token` and that token's default namespace.
    pub async fn with_token(&self, token: &str) -> Self {
        let user = User::from_token(&self.access, token.into()).await;
        let namespace = user.get_default_namespace();
        let api = self
            .api
            .with_caller_metadata(&build_metadata(&namespace, Some(token)));
        Self {
            namespace,
            user,
            path: self.path.clone(),
            access: self.access.clone(),
            transport: RpcTransport::new(&api, None),
            api,
        }
    }

    /// Returns the gRPC metadata (token and namespace) that this request sends to the services.
    pub fn get_metadata(&self) -> &HeaderMap {
        self.api.metadata()
    }

    pub fn get_tree_client(&self) -> TreeServiceClient<RpcTransport> {
        TreeServiceClient::new(self.transport.clone()).max_decoding_message_size(usize::MAX)
    }

    pub async fn fetch_bot_names(&self, ids: BTreeSet<String>) -> BotNames {
        BotNames::fetch(self.api.clone(), ids).await
    }

    pub fn get_policy_client(&self) -> PolicyServiceClient<RpcTransport> {
        PolicyServiceClient::new(self.transport.clone()).max_decoding_message_size(usize::MAX)
    }

    pub fn get_workflow_client(&self) -> WorkflowServiceClient<RpcTransport> {
        WorkflowServiceClient::new(self.transport.clone()).max_decoding_message_size(usize::MAX)
    }

    pub fn get_channel_client(&self) -> ChannelServiceClient<RpcTransport> {
        ChannelServiceClient::new(self.transport.clone()).max_decoding_message_size(usize::MAX)
    }

    /// Removes the RPC timeout, for watch streams.
    pub fn without_timeout(mut self) -> Self {
        self.transport.api = self.api.clone();
        self
    }

    /// Returns the user's role in this namespace, or `None` if there is no token for it. Use it only
    /// for display: the services enforce authorization.
    pub fn get_role(&self) -> Option<&Role> {
        self.user
            .get_claims(&self.namespace)
            .map(|claims| &claims.role)
    }

    pub fn is_owner(&self) -> bool {
        matches!(self.get_role(), None | Some(Role::Owner { .. }))
    }

    pub fn can_answer_approvals(&self) -> bool {
        self.is_owner() || matches!(self.get_role(), Some(Role::Approver { .. }))
    }

    /// Returns the URL of `path` in this namespace.
    pub fn build_namespaced_url(&self, path: &str) -> String {
        if self.namespace == self.user.get_default_namespace() {
            path.into()
        } else {
            format!("/@{}{path}", self.namespace)
        }
    }
}

fn build_metadata(namespace: &Namespace, token: Option<&str>) -> HeaderMap {
    let mut metadata = copse_runtime::create_request(namespace, ())
        .into_parts()
        .0
        .into_headers();
    if let Some(Ok(mut bearer)) =
        token.map(|token| HeaderValue::try_from(format!("Bearer {token}")))
    {
        bearer.set_sensitive(true);
        metadata.insert(AUTHORIZATION, bearer);
    }
    metadata
}

impl<S: Sync> FromRequestParts<S> for RequestContext {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        let context = parts.extensions.get::<Self>();
        Ok(context
            .expect("the middleware should insert a RequestContext")
            .clone())
    }
}

/// The transport of a `RequestContext`'s clients. Each RPC of an action gets a distinct idempotency
/// key, which is the same when the action is retried.
#[derive(Clone)]
pub struct RpcTransport {
    api: Api,
    action_key: Option<Arc<str>>,
    methods_called: Arc<Mutex<Vec<String>>>,
}

impl RpcTransport {
    fn new(api: &Api, action_key: Option<&str>) -> Self {
        Self {
            api: api.with_timeout(RPC_TIMEOUT),
            action_key: action_key.map(Arc::from),
            methods_called: Arc::default(),
        }
    }

    fn generate_idempotency_key(&self, method: &str) -> Option<HeaderValue> {
        let action_key = self.action_key.as_ref()?;
        let mut methods_called = self
            .methods_called
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let call_index = methods_called.iter().filter(|name| *name == method).count();
        methods_called.push(method.into());
        format!("{action_key}{method}/{call_index}").try_into().ok()
    }
}

impl Service<http::Request<Body>> for RpcTransport {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = <Api as Service<http::Request<Body>>>::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.api.poll_ready(cx)
    }

    fn call(&mut self, mut request: http::Request<Body>) -> Self::Future {
        if let Some(key) = self.generate_idempotency_key(request.uri().path()) {
            request.headers_mut().insert(IDEMPOTENCY_KEY_HEADER, key);
        }
        Service::call(&mut self.api, request)
    }
}
