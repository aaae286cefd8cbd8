//! gRPC calls at the level of HTTP/2 frames, for requests that a generated client cannot send.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use bytes::Bytes;
use h2::{
    SendStream,
    client::{ResponseFuture, SendRequest},
};
use tokio::net::TcpStream;
use tonic::Status;

use crate::with_timeout;

/// A client on one HTTP/2 connection.
#[derive(Clone)]
pub struct RawClient(SendRequest<Bytes>);

pub struct RawCall {
    pub request: SendStream<Bytes>,
    pub response: ResponseFuture,
}

/// Returns the 5-byte gRPC prefix for a message of `length` bytes.
pub fn encode_prefix(is_compressed: bool, length: usize) -> Vec<u8> {
    [&[is_compressed.into()], &(length as u32).to_be_bytes()[..]].concat()
}

/// Encodes `message` uncompressed, with its gRPC prefix.
pub fn encode_message(message: &impl prost::Message) -> Vec<u8> {
    [
        encode_prefix(false, message.encoded_len()),
        message.encode_to_vec(),
    ]
    .concat()
}

impl RawClient {
    pub async fn connect(address: SocketAddr) -> Result<Self> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let (client, connection) = h2::client::handshake(socket).await?;
        tokio::spawn(connection);
        Ok(Self(client))
    }

    /// Sends the headers of a POST to `path`, and then `data`. The request stays open. The content
    /// type is that of gRPC unless `headers` has one.
    pub async fn start_call(
        &self,
        path: &str,
        headers: &[(&str, &str)],
        data: impl Into<Bytes>,
    ) -> Result<RawCall> {
        let mut request = http::Request::post(format!("http://localhost{path}"));
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let mut request = request.body(())?;
        let content_type = request.headers_mut().entry("content-type");
        content_type.or_insert("application/grpc".parse()?);
        let mut client = self.0.clone().ready().await?;
        let (response, mut request) = client.send_request(request, false)?;
        let data = data.into();
        if !data.is_empty() {
            // The error is ignored: if the server has already ended the call, `response` has the
            // cause.
            let _ = request.send_data(data, false);
        }
        Ok(RawCall { request, response })
    }

    /// Makes a complete gRPC call with the request body `data`. Returns the result of
    /// [`RawCall::read_response`].
    pub async fn call(
        &self,
        path: &str,
        headers: &[(&str, &str)],
        data: impl Into<Bytes>,
    ) -> Result<(Vec<u8>, Status)> {
        let mut call = self.start_call(path, headers, data).await?;
        let _ = call.request.send_data(Bytes::new(), true);
        call.read_response().await
    }
}

impl RawCall {
    /// Waits for the end of a gRPC response, and returns its body and its status.
    pub async fn read_response(self) -> Result<(Vec<u8>, Status)> {
        let read_future = async {
            let (head, mut body) = self.response.await?.into_parts();
            let mut data = Vec::new();
            if let Some(status) = Status::from_header_map(&head.headers) {
                return Ok((data, status));
            }
            while let Some(chunk) = body.data().await.transpose()? {
                body.flow_control().release_capacity(chunk.len())?;
                data.extend_from_slice(&chunk);
            }
            let trailers = body.trailers().await?.unwrap_or_default();
            let status = Status::from_header_map(&trailers).context("no gRPC status")?;
            Ok((data, status))
        };
        with_timeout("a gRPC status", read_future).await?
    }
}
