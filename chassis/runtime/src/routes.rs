//! A set of gRPC services, each in-process or remote.
//!
//! A server serves a [`Routes`] and a generated client calls one, so services call each other in
//! the same way with or without a socket between them.

use std::{
    convert::Infallible,
    sync::{Arc, LazyLock},
    task::{Context, Poll},
};

use copse_core::Error;
use futures_util::{
    FutureExt,
    future::{BoxFuture, ready},
};
use http::{Request, Response};
use tonic::{body::Body, server::NamedService};
use tower::Service;

/// The largest message that a server or client decodes.
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// The HTTP/2 connection flow-control window, set to the protocol's maximum. A gateway's clients
/// share its connection to a service, so a few stalled streams would fill a smaller window and
/// block every client. Each stream has its own window.
pub const CONNECTION_WINDOW: u32 = (1 << 31) - 1;

pub type ResponseFuture = BoxFuture<'static, Result<Response<Body>, Infallible>>;
pub type Handler = Arc<dyn Fn(Request<Body>) -> ResponseFuture + Send + Sync>;

#[derive(Clone, Default)]
pub struct Routes {
    services: Arc<Vec<(&'static str, Handler)>>,
}

/// The metadata key with which a client requests that no value be omitted from a large response.
pub const WHOLE_RESPONSES_HEADER: &str = "copse-whole-responses";

impl Routes {
    /// Returns routes that set `WHOLE_RESPONSES_HEADER` on every call, for a client that has no
    /// receive limit.
    pub fn request_whole_responses(&self) -> Self {
        self.with_layer(|mut request, next| {
            request.headers_mut().insert(
                http::HeaderName::from_static(WHOLE_RESPONSES_HEADER),
                http::HeaderValue::from_static("true"),
            );
            next(request)
        })
    }

    /// Adds a generated server.
    pub fn with_service<S>(self, server: S) -> Self
    where
        S: Service<
                Request<Body>,
                Response = Response<Body>,
                Error = Infallible,
                Future = ResponseFuture,
            >,
        S: NamedService + Clone + Send + Sync + 'static,
    {
        // Generated servers are always ready, and box their own futures.
        self.with_handler(
            S::NAME,
            Arc::new(move |request| server.clone().call(request)),
        )
    }

    /// Adds the generated server that `create_server` returns. It is created on the first call.
    pub fn with_lazy_service<S>(self, create_server: impl FnOnce() -> S + Send + 'static) -> Self
    where
        S: Service<
                Request<Body>,
                Response = Response<Body>,
                Error = Infallible,
                Future = ResponseFuture,
            >,
        S: NamedService + Clone + Send + Sync + 'static,
    {
        let server = LazyLock::new(create_server);
        self.with_handler(
            S::NAME,
            Arc::new(move |request| server.clone().call(request)),
        )
    }

    pub(crate) fn with_handler(mut self, service_name: &'static str, handler: Handler) -> Self {
        Arc::make_mut(&mut self.services).push((service_name, handler));
        self
    }

    /// Adds the services of `other`, each in place of any service with the same name.
    pub fn merge(mut self, other: &Self) -> Self {
        let services = Arc::make_mut(&mut self.services);
        services.retain(|(name, _)| {
            !other
                .get_service_names()
                .any(|other_name| other_name == *name)
        });
        services.extend_from_slice(&other.services);
        self
    }

    /// Passes every call's response future to `wrap`, whose output becomes the response.
    pub fn wrap_responses<W, F>(&self, wrap: W) -> Self
    where
        W: Fn(ResponseFuture) -> F + Clone + Send + Sync + 'static,
        F: Future<Output = Response<Body>> + Send + 'static,
    {
        self.with_layer(move |request, inner_handler| wrap(inner_handler(request)).map(Ok).boxed())
    }

    /// Passes every request to `layer`, together with the inner handler.
    pub fn with_layer<L>(&self, layer: L) -> Self
    where
        L: Fn(Request<Body>, &Handler) -> ResponseFuture,
        L: Clone + Send + Sync + 'static,
    {
        let wrap_handler = |(name, inner): (_, Handler)| {
            let layer = layer.clone();
            let handler: Handler = Arc::new(move |request| layer(request, &inner));
            (name, handler)
        };
        Self {
            services: Arc::new(self.services.iter().cloned().map(wrap_handler).collect()),
        }
    }

    pub fn dispatch(&self, request: Request<Body>) -> ResponseFuture {
        let service_name = request.uri().path().split('/').nth(1).unwrap_or_default();
        match self.services.iter().find(|(name, _)| *name == service_name) {
            Some((_, handler)) => handler(request),
            None => {
                let service_names = self.get_service_names().collect::<Vec<_>>().join(", ");
                let status =
                    Error::no_such_method(format!("this port serves only {service_names}"));
                ready(Ok(status.into_http())).boxed()
            }
        }
    }

    pub fn get_service_names(&self) -> impl Iterator<Item = &'static str> {
        self.services.iter().map(|(name, _)| *name)
    }
}

impl Service<Request<Body>> for Routes {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = ResponseFuture;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> ResponseFuture {
        self.dispatch(request)
    }
}
