//! A minimal gRPC client on `h2`. A generated client uses more CPU time than the handlers under test,
//! so it would be the bottleneck and hide the differences between servers.

use anyhow::{Result, ensure};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use copse_tests::{Server, Token};
use h2::{
    RecvStream, SendStream,
    client::{self, ResponseFuture, SendRequest},
};
use http::{
    HeaderValue, Request, Uri,
    header::{AUTHORIZATION, CONTENT_TYPE},
};
use prost::Message;
use tokio::net::TcpStream;

/// The size of a gRPC frame header: a compression flag and a length.
pub const FRAME_HEADER_BYTES: usize = 5;
const WINDOW_BYTES: u32 = 8 << 20;
const GRPC_CONTENT_TYPE: &str = "application/grpc";
const JSON_CONTENT_TYPE: &str = "application/json";

/// A client for one method of one server, with its own connection.
pub struct H2Client {
    connection: SendRequest<Bytes>,
    uri: Uri,
    /// A host token. It is also sent to the no-op server, so that requests have the same size.
    token: Option<HeaderValue>,
}

impl H2Client {
    pub async fn connect(server: &Server, method: &str) -> Result<Self> {
        let socket = TcpStream::connect(server.address).await?;
        socket.set_nodelay(true)?;
        let (connection, driver) = client::Builder::new()
            .initial_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .handshake(socket)
            .await?;
        tokio::spawn(driver);
        let uri = format!("{}/{method}", server.get_url()).parse()?;
        let token = Some(Token::new_host().as_header_value().parse()?);
        Ok(Self {
            connection,
            uri,
            token,
        })
    }

    /// Connects without a token, because the peers do not authenticate requests.
    pub async fn connect_to_peer(server: &Server, method: &str) -> Result<Self> {
        let mut client = Self::connect(server, method).await?;
        client.token = None;
        Ok(client)
    }

    pub async fn call_unary<T: Message + Default>(&self, request: Bytes) -> Result<T> {
        let mut call = self.start_call(GRPC_CONTENT_TYPE, request, true).await?;
        let response = call.read_message().await?;
        ensure!(
            call.body.data().await.is_none(),
            "a unary call returned a second response"
        );
        let trailers = call.body.trailers().await?.unwrap_or_default();
        let status = trailers.get("grpc-status");
        ensure!(status.is_some_and(|code| code == "0"), "{trailers:?}");
        Ok(response)
    }

    pub async fn open_stream(&self, first_frames: Bytes) -> Result<OpenCall> {
        self.start_call(GRPC_CONTENT_TYPE, first_frames, false)
            .await
    }

    /// Sends a JSON request, and returns the response body.
    pub async fn post_json(&self, request: Bytes) -> Result<BytesMut> {
        let mut call = self.start_call(JSON_CONTENT_TYPE, request, true).await?;
        while call.read_chunk().await? {}
        Ok(call.buffer)
    }

    /// Sends `bytes` without ending the request. The call stays open until the result is dropped.
    pub async fn send_partial(&self, bytes: Bytes) -> Result<(ResponseFuture, SendStream<Bytes>)> {
        self.send_request(GRPC_CONTENT_TYPE, bytes, false).await
    }

    async fn send_request(
        &self,
        content_type: &'static str,
        messages: Bytes,
        end_of_stream: bool,
    ) -> Result<(ResponseFuture, SendStream<Bytes>)> {
        let mut request = Request::post(self.uri.clone())
            .header(CONTENT_TYPE, HeaderValue::from_static(content_type))
            .header("te", const { http::HeaderValue::from_static("trailers") })
            .body(())?;
        if let Some(token) = &self.token {
            request.headers_mut().insert(AUTHORIZATION, token.clone());
        }
        let mut connection = self.connection.clone().ready().await?;
        let (response, mut requests) = connection.send_request(request, false)?;
        requests.send_data(messages, end_of_stream)?;
        Ok((response, requests))
    }

    async fn start_call(
        &self,
        content_type: &'static str,
        messages: Bytes,
        end_of_stream: bool,
    ) -> Result<OpenCall> {
        let (response, requests) = self
            .send_request(content_type, messages, end_of_stream)
            .await?;
        let (head, body) = response.await?.into_parts();
        ensure!(!head.headers.contains_key("grpc-status"), "{head:?}");
        Ok(OpenCall {
            requests,
            body,
            buffer: BytesMut::new(),
        })
    }
}

/// A call whose response headers have arrived.
pub struct OpenCall {
    requests: SendStream<Bytes>,
    body: RecvStream,
    buffer: BytesMut,
}

impl OpenCall {
    pub fn send_frames(&mut self, messages: Bytes) -> Result<()> {
        Ok(self.requests.send_data(messages, false)?)
    }

    pub async fn read_message<T: Message + Default>(&mut self) -> Result<T> {
        loop {
            if let Some(mut length) = self.buffer.get(1..FRAME_HEADER_BYTES)
                && let end = FRAME_HEADER_BYTES + length.get_u32() as usize
                && let Some(message) = self.buffer.get(FRAME_HEADER_BYTES..end)
            {
                let message = T::decode(message)?;
                self.buffer.advance(end);
                return Ok(message);
            }
            ensure!(
                self.read_chunk().await?,
                "the stream ended before a complete message"
            );
        }
    }

    /// Appends the next chunk of the body to `buffer`. Returns `false` at the end of the body.
    async fn read_chunk(&mut self) -> Result<bool> {
        let Some(data) = self.body.data().await.transpose()? else {
            return Ok(false);
        };
        self.body.flow_control().release_capacity(data.len())?;
        self.buffer.put(data);
        Ok(true)
    }
}

/// Encodes `messages` as consecutive gRPC frames.
pub fn encode_frames<'a, T: Message + 'a>(messages: impl IntoIterator<Item = &'a T>) -> Bytes {
    let mut bytes = BytesMut::new();
    for message in messages {
        bytes.put_u8(0);
        bytes.put_u32(message.encoded_len() as u32);
        bytes.put_slice(&message.encode_to_vec());
    }
    bytes.freeze()
}
