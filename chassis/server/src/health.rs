//! Health checks over gRPC and HTTP. Readiness reports whether to send calls here, and liveness
//! whether to restart the process.

use std::time::Duration;

use copse_runtime::{Routes, Shutdown};
use copse_store::Database;
use http::{
    HeaderValue, Method, Request, Response, StatusCode,
    header::{CACHE_CONTROL, CONTENT_TYPE},
};
use tokio::time::interval;
use tonic::body::Body;
use tonic_health::{
    ServingStatus::{NotServing, Serving},
    server::health_reporter,
};

use crate::{admission::MAX_OPEN_REQUEST_BYTES, auth::Access};

const LIVENESS_SERVICE: &str = "liveness";
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The single source of readiness, for gRPC health and `/readyz`.
#[derive(Clone)]
pub(super) struct Readiness {
    pub databases: Vec<Database>,
    pub access: Access,
    pub shutdown: Shutdown,
}

impl Readiness {
    fn is_ready(&self) -> bool {
        !self.shutdown.is_requested()
            && self.access.is_ready()
            && self.databases.iter().all(Database::is_serving)
    }

    /// Returns the response if `request` is for `/healthz` or `/readyz`. These expose the same
    /// status as gRPC health, so they need no token and no `Host` check.
    pub fn respond_to_probe<B>(&self, request: &Request<B>) -> Option<Response<Body>> {
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return None;
        }
        let (status, text) = match request.uri().path() {
            "/readyz" if !self.is_ready() => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
            "/readyz" | "/healthz" => (StatusCode::OK, "ok\n"),
            _ => return None,
        };
        let mut response = Response::new(Body::empty());
        if request.method() == Method::GET {
            *response.body_mut() = Body::new(text.to_owned());
        }
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        Some(response)
    }
}

/// Creates the health service. The empty name and each service name in `routes` report readiness.
pub(super) async fn create_health_service(routes: &Routes, readiness: Readiness) -> Routes {
    let shutdown = readiness.shutdown.clone();
    let (mut reporter, server) = health_reporter();
    let names: Vec<_> = routes.get_service_names().chain([""]).collect();
    for name in names.iter().chain([&LIVENESS_SERVICE]) {
        reporter.set_service_status(name, Serving).await;
    }
    let task_shutdown = shutdown.clone();
    shutdown.spawn(async move {
        let (mut reported_status, mut ticker) = (Serving, interval(POLL_INTERVAL));
        while !task_shutdown.is_draining() {
            tokio::select! {
                _ = ticker.tick() => {}
                () = task_shutdown.wait_for_drain() => {}
            }
            let status = if readiness.is_ready() {
                Serving
            } else {
                NotServing
            };
            if std::mem::replace(&mut reported_status, status) != status {
                for name in &names {
                    reporter.set_service_status(name, status).await;
                }
            }
        }
        // Clearing a status ends its watches, which would otherwise keep their connections open.
        let final_statuses = names.iter().map(|&name| (name, NotServing));
        for (name, status) in final_statuses.chain([(LIVENESS_SERVICE, Serving)]) {
            reporter.clear_service_status(name).await;
            reporter.set_service_status(name, status).await;
        }
    });
    Routes::default().with_service(server.max_decoding_message_size(MAX_OPEN_REQUEST_BYTES))
}
