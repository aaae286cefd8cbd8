//! A mock OTLP collector on loopback, which a test can stall.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::{Arc, Mutex},
};

use anyhow::Result;
use axum::{Router, extract::DefaultBodyLimit, routing::post};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, header::AUTHORIZATION};
use opentelemetry_proto::tonic::{
    collector::trace::v1::{
        ExportTraceServiceRequest, ExportTraceServiceResponse,
        trace_service_server::{TraceService, TraceServiceServer},
    },
    common::v1::{KeyValue, any_value::Value},
    trace::v1::Span,
};
use prost::Message;
use tokio::{net::TcpListener, sync::watch, task::JoinSet};
use tonic::{
    Request, Response, Status,
    transport::{Server, server::TcpIncoming},
};

use crate::ProcessSpec;

const MAX_REQUEST_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug)]
pub enum OtlpProtocol {
    Grpc,
    Http,
}

/// Records the spans that servers export. Dropping it closes its port.
pub struct Collector {
    protocol: OtlpProtocol,
    address: SocketAddr,
    state: CollectorState,
    _server_task: JoinSet<()>,
}

#[derive(Clone, Debug)]
pub struct ReceivedSpan {
    pub service: String,
    pub span: Span,
}

#[derive(Clone, Default)]
struct CollectorState {
    spans: Arc<Mutex<Vec<ReceivedSpan>>>,
    is_stalled: watch::Sender<bool>,
    authorization: watch::Sender<Option<HeaderValue>>,
}

impl Collector {
    pub async fn start(protocol: OtlpProtocol) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (address, state) = (listener.local_addr()?, CollectorState::default());
        let mut server_task = JoinSet::new();
        let server_state = state.clone();
        server_task.spawn(async move {
            let result = server_state.serve(protocol, listener).await;
            result.expect("the mock collector's server failed");
        });
        Ok(Self {
            protocol,
            address,
            state,
            _server_task: server_task,
        })
    }

    /// Configures `spec` to export its spans to this collector.
    pub fn configure_export(&self, spec: ProcessSpec) -> ProcessSpec {
        let url = format!("http://{}", self.address);
        let spec = spec.env("OTEL_EXPORTER_OTLP_ENDPOINT", url);
        match self.protocol {
            OtlpProtocol::Grpc => spec.env("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
            OtlpProtocol::Http => spec,
        }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Returns the `authorization` header of the latest request, if it had one.
    pub fn get_authorization(&self) -> Option<HeaderValue> {
        self.state.authorization.borrow().clone()
    }

    /// While `is_stalled` is true, the collector accepts requests but does not respond to them.
    pub fn set_stalled(&self, is_stalled: bool) {
        self.state.is_stalled.send_replace(is_stalled);
    }

    pub fn get_spans(&self) -> Vec<ReceivedSpan> {
        self.state
            .spans
            .lock()
            .expect("the spans mutex is poisoned")
            .clone()
    }
}

impl ReceivedSpan {
    /// Returns the attribute `key` as a string, or an empty string if the span has no such
    /// attribute.
    pub fn get_attribute(&self, key: &str) -> String {
        format_attribute(&self.span.attributes, key)
    }
}

impl CollectorState {
    async fn serve(self, protocol: OtlpProtocol, listener: TcpListener) -> Result<()> {
        if let OtlpProtocol::Grpc = protocol {
            let (service, incoming) = (TraceServiceServer::new(self), TcpIncoming::from(listener));
            return Ok(Server::builder()
                .serve_with_incoming(service, incoming)
                .await?);
        }
        let handler = async move |headers: HeaderMap, body: Bytes| {
            let request = ExportTraceServiceRequest::decode(body);
            self.handle_export(
                &headers,
                request.expect("the request body is not valid OTLP"),
            )
            .await;
        };
        let routes = Router::new().route("/v1/traces", post(handler));
        Ok(axum::serve(
            listener,
            routes.layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES)),
        )
        .await?)
    }

    async fn handle_export(&self, headers: &HeaderMap, request: ExportTraceServiceRequest) {
        self.authorization
            .send_replace(headers.get(AUTHORIZATION).cloned());
        let _ = self
            .is_stalled
            .subscribe()
            .wait_for(|is_stalled| !is_stalled)
            .await;
        let mut received_spans = self.spans.lock().expect("the spans mutex is poisoned");
        for batch in request.resource_spans {
            let resource = batch.resource.unwrap_or_default();
            let service = format_attribute(&resource.attributes, "service.name");
            let spans = batch.scope_spans.into_iter().flat_map(|scope| scope.spans);
            received_spans.extend(spans.map(|span| ReceivedSpan {
                service: service.clone(),
                span,
            }));
        }
    }
}

#[tonic::async_trait]
impl TraceService for CollectorState {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        let (metadata, _, request) = request.into_parts();
        self.handle_export(&metadata.into_headers(), request).await;
        Ok(Response::new(Default::default()))
    }
}

fn format_attribute(attributes: &[KeyValue], key: &str) -> String {
    let matching_attribute = attributes.iter().find(|attribute| attribute.key == key);
    match matching_attribute.and_then(|attribute| attribute.value.clone()?.value) {
        Some(Value::StringValue(text)) => text,
        Some(Value::IntValue(integer)) => integer.to_string(),
        Some(other) => format!("{other:?}"),
        None => String::new(),
    }
}
