//! Tokens of every kind for a deployment that was started with
//! [`Deployment::start_with_key`](crate::Deployment::start_with_key).

use std::time::Duration;

use copse_core::Namespace;
use copse_proto::v1::{IssueTokenRequest, TokenKind};
use copse_runtime::auth::{Claims, Holder, Role};
use copse_server::auth::Access;
use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::Channel,
};

/// The signing key of [`Deployment::start_with_key`](crate::Deployment::start_with_key).
pub const SIGNING_KEY: &str = "a-key-for-tests-and-for-nothing-else";

/// A channel that adds a token to every call.
pub type AuthorizedChannel = InterceptedService<Channel, Token>;

/// A bearer token, by default valid for 24 hours in the default namespace. Each owner or host token
/// has a new holder.
#[derive(Clone, Debug)]
pub struct Token(AsciiMetadataValue);

impl Token {
    pub fn new_owner() -> Self {
        let holder = Holder::parse_or_generate("").expect("cannot create a holder");
        Self::from_role(Role::Owner { holder })
    }

    pub fn new_host() -> Self {
        let holder = Holder::parse_or_generate("").expect("cannot create a holder");
        Self::from_role(Role::Host { holder })
    }

    /// Creates a token of `kind` for `holder`.
    pub fn from_holder(kind: TokenKind, holder: &str) -> Self {
        let request = IssueTokenRequest {
            kind: kind.into(),
            holder: holder.into(),
            ..Default::default()
        };
        Self::from_role(Role::from_request(&request).expect("the kind takes a holder"))
    }

    /// Creates a token for the channel agent `id`. For a bot token, use
    /// [`Deployment::issue_bot_token`](crate::Deployment::issue_bot_token).
    pub fn new_agent(id: &str) -> Self {
        let id = id.into();
        Self::from_role(Role::Bot {
            id,
            created_at: None,
        })
    }

    pub fn new_service() -> Self {
        Self::from_role(Role::Service)
    }

    /// Wraps a token that Copse issued or printed.
    pub fn from_text(token: &str) -> Self {
        let value = format!("Bearer {}", token.trim()).parse();
        Self(value.expect("a token is ASCII"))
    }

    /// Returns a copy that is valid in `namespace`, or in all namespaces for `None`.
    pub fn with_namespace(&self, namespace: Option<&str>) -> Self {
        Self::sign_claims(&Claims {
            namespace: namespace.map(Namespace::new),
            ..self.decode_claims()
        })
    }

    /// Returns a copy that expires after `lifetime`, or up to a second earlier. With a zero
    /// `lifetime` it has already expired.
    pub fn with_lifetime(&self, lifetime: Duration) -> Self {
        let claims = self.decode_claims();
        Self::sign_claims(&Claims::new(claims.role, claims.namespace, lifetime))
    }

    /// Returns the value for the `authorization` header.
    pub fn as_header_value(&self) -> &str {
        self.0.to_str().expect("a token is ASCII")
    }

    /// Returns the value for `--token`.
    pub fn as_str(&self) -> &str {
        self.as_header_value().trim_start_matches("Bearer ")
    }

    pub fn attach_to(&self, channel: Channel) -> AuthorizedChannel {
        InterceptedService::new(channel, self.clone())
    }

    fn decode_claims(&self) -> Claims {
        Claims::decode_unverified(self.as_str()).expect("a token has claims")
    }

    fn from_role(role: Role) -> Self {
        let lifetime = Duration::from_hours(24);
        Self::sign_claims(&Claims::new(role, Some(Namespace::default()), lifetime))
    }

    fn sign_claims(claims: &Claims) -> Self {
        let access = Access::with_keys(SIGNING_KEY).expect("the key is long enough");
        Self::from_text(
            &access
                .sign_token(claims)
                .expect("a signing key is configured"),
        )
    }
}

impl Interceptor for Token {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request
            .metadata_mut()
            .insert("authorization", self.0.clone());
        Ok(request)
    }
}
