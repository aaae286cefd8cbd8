//! The baseline for `CheckSend`: a tonic server that decodes each request and always returns
//! `Verdict::Allow`.

use std::{env, net::SocketAddr};

use anyhow::Result;
use copse_proto::v1::{
    BatchCheckSendRequest, BatchCheckSendResponse, CheckSendRequest, CheckSendResponse,
    CheckToolRequest, CheckToolResponse, Verdict,
    policy_service_server::{PolicyService, PolicyServiceServer},
};
use copse_tests::{ProcessSpec, Server};
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use tonic::{Request, Response, Status, Streaming, transport};

pub async fn spawn_server() -> Result<Server> {
    Server::start(ProcessSpec::from_program(env::current_exe()?)).await
}

#[tokio::main]
pub async fn serve_checks(address: SocketAddr) -> Result<()> {
    let incoming = transport::server::TcpIncoming::bind(address)?.with_nodelay(Some(true));
    println!("listening on {}", incoming.local_addr()?);
    let service = PolicyServiceServer::new(NoopPolicyService);
    let server = transport::Server::builder();
    Ok(server.serve_with_incoming(service, incoming).await?)
}

struct NoopPolicyService;

fn allow_send(_: CheckSendRequest) -> CheckSendResponse {
    CheckSendResponse {
        verdict: Verdict::Allow.into(),
        ..Default::default()
    }
}

#[tonic::async_trait]
impl PolicyService for NoopPolicyService {
    async fn check_send(
        &self,
        request: Request<CheckSendRequest>,
    ) -> Result<Response<CheckSendResponse>, Status> {
        Ok(Response::new(allow_send(request.into_inner())))
    }

    async fn batch_check_send(
        &self,
        _: Request<BatchCheckSendRequest>,
    ) -> Result<Response<BatchCheckSendResponse>, Status> {
        Err(Status::unimplemented("not measured"))
    }

    async fn check_tool(
        &self,
        _: Request<CheckToolRequest>,
    ) -> Result<Response<CheckToolResponse>, Status> {
        Err(Status::unimplemented("not measured"))
    }

    type StreamCheckSendStream = BoxStream<'static, Result<CheckSendResponse, Status>>;

    async fn stream_check_send(
        &self,
        request: Request<Streaming<CheckSendRequest>>,
    ) -> Result<Response<Self::StreamCheckSendStream>, Status> {
        Ok(Response::new(
            request.into_inner().map_ok(allow_send).boxed(),
        ))
    }
}
