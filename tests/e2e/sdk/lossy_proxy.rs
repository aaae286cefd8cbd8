//! A gRPC proxy that replaces selected responses with `UNAVAILABLE`, after the server has committed
//! their calls.

use std::{
    convert::Infallible,
    net::{Ipv4Addr, SocketAddr},
    sync::{Arc, Mutex},
};

use anyhow::Result;
use copse_proto::v1::{PollResponse, ReportRequest, ReportResponse, step_report::Report};
use futures_util::stream;
use http_body_util::{BodyExt, Full, StreamBody};
use prost::Message;
use tokio::task::JoinSet;
use tonic::{
    Status,
    body::Body,
    transport::{Channel, Server, server::TcpIncoming},
};
use tower::{ServiceExt, service_fn};

const POLL_PATH: &str = "/copse.v1.HostService/Poll";
const REPORT_PATH: &str = "/copse.v1.HostService/Report";
const GRPC_PREFIX_BYTES: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResponseKind {
    /// A response that offers a step.
    Offer,
    /// The response to a report that accepts a step.
    Acceptance,
    /// The response to a report with a step's reply.
    Reply,
}

pub struct LossyProxy {
    pub address: SocketAddr,
    pending_losses: Arc<Mutex<Vec<ResponseKind>>>,
    _server: JoinSet<()>,
}

impl LossyProxy {
    /// Forwards calls to `upstream`, and drops the first response of each kind in `losses`.
    pub fn start(upstream: Channel, losses: &[ResponseKind]) -> Self {
        let incoming = TcpIncoming::bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        let address = incoming.local_addr().unwrap();
        let pending_losses = Arc::new(Mutex::new(losses.to_vec()));
        let shared_losses = pending_losses.clone();
        let service = service_fn(move |request: http::Request<Body>| {
            forward_call(upstream.clone(), request, shared_losses.clone())
        });
        let incoming = incoming.with_nodelay(Some(true));
        let serve_future = Server::builder().serve_with_incoming(service, incoming);
        let mut server = JoinSet::new();
        server.spawn(async move { serve_future.await.unwrap() });
        Self {
            address,
            pending_losses,
            _server: server,
        }
    }

    /// Returns the kinds of which no response has been dropped yet.
    pub fn list_pending_losses(&self) -> Vec<ResponseKind> {
        self.pending_losses.lock().unwrap().clone()
    }
}

async fn forward_call(
    upstream: Channel,
    mut request: http::Request<Body>,
    pending_losses: Arc<Mutex<Vec<ResponseKind>>>,
) -> Result<http::Response<Body>> {
    let path = request.uri().path().to_owned();
    if path != POLL_PATH && path != REPORT_PATH {
        return Ok(upstream.oneshot(request).await?);
    }
    request.headers_mut().remove("grpc-accept-encoding");
    let (request_head, request_body) = request.into_parts();
    let request_bytes = request_body.collect().await?.to_bytes();
    let request_body = Body::new(Full::new(request_bytes.clone()));
    let response = upstream
        .oneshot(http::Request::from_parts(request_head, request_body))
        .await?;
    if response.headers().contains_key("grpc-status") {
        return Ok(response);
    }

    let (response_head, mut response_body) = response.into_parts();
    let (mut frames, mut response_bytes) = (Vec::new(), Vec::<u8>::new());
    while let Some(frame) = response_body.frame().await.transpose()? {
        response_bytes.extend(frame.data_ref().into_iter().flatten());
        frames.push(Ok::<_, Infallible>(frame));
    }
    let kinds = classify_response(&path, &request_bytes, &response_bytes)?;
    let mut pending_losses = pending_losses.lock().unwrap();
    if let Some(index) = pending_losses.iter().position(|kind| kinds.contains(kind)) {
        pending_losses.remove(index);
        return Ok(Status::unavailable("the proxy dropped the response").into_http());
    }
    let response_body = Body::new(StreamBody::new(stream::iter(frames)));
    Ok(http::Response::from_parts(response_head, response_body))
}

fn classify_response(
    path: &str,
    request_bytes: &[u8],
    response_bytes: &[u8],
) -> Result<Vec<ResponseKind>> {
    let mut kinds = Vec::new();
    let poll_response = if path == POLL_PATH {
        decode_message::<PollResponse>(response_bytes)?
    } else {
        for step_report in decode_message::<ReportRequest>(request_bytes)?.reports {
            match step_report.report {
                Some(Report::Accepted(_)) => kinds.push(ResponseKind::Acceptance),
                Some(Report::Reply(_)) => kinds.push(ResponseKind::Reply),
                _ => {}
            }
        }
        let report_response = decode_message::<ReportResponse>(response_bytes)?;
        report_response.poll.unwrap_or_default()
    };
    if !poll_response.steps.is_empty() {
        kinds.push(ResponseKind::Offer);
    }
    Ok(kinds)
}

fn decode_message<M: Message + Default>(body: &[u8]) -> Result<M> {
    let message_bytes = body.get(GRPC_PREFIX_BYTES..).unwrap_or_default();
    Ok(M::decode(message_bytes)?)
}
