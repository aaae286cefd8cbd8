//! Reads an HTTP request's body, enforcing the size limit, the read timeout and the memory
//! [`Permit`].

use std::time::Duration;

use axum::body::{Body, BodyDataStream, HttpBody};
use bytes::Bytes;
use copse_runtime::MAX_MESSAGE_BYTES;
use copse_server::{
    BODY_PROGRESS_BYTES, BODY_TIMEOUT, Permit, build_body_timeout_error, decompress_gzip,
};
use futures_util::StreamExt;
use http::{
    HeaderMap, HeaderValue, StatusCode,
    header::{CONTENT_ENCODING, EXPECT},
};
use tokio::time::{Instant, timeout, timeout_at};
use tonic::Code;

use super::error::HttpError;

const DISCARD_TIMEOUT: Duration = Duration::from_secs(2);

pub struct BodyReader {
    chunks: BodyDataStream,
    encoding: Option<HeaderValue>,
    /// Whether the client is sending the body. A client that sent `Expect` waits for the first
    /// read.
    is_sending: bool,
}

impl BodyReader {
    pub fn new(headers: &HeaderMap, body: Body) -> Self {
        Self {
            chunks: body.into_data_stream(),
            encoding: headers.get(CONTENT_ENCODING).cloned(),
            is_sending: !headers.contains_key(EXPECT),
        }
    }

    /// Returns the decompressed body, and reserves its size in `permit`.
    pub async fn read(&mut self, permit: &mut Permit) -> Result<Vec<u8>, HttpError> {
        let is_gzip = self.is_gzip()?;
        let body = self.read_raw(permit).await?;
        if !is_gzip {
            return Ok(body);
        }
        let (mut content, mut reserved_bytes) = (Vec::new(), body.len());
        let reserve_capacity = |byte_count| {
            reserved_bytes += byte_count;
            permit.resize(reserved_bytes)
        };
        match decompress_gzip(&body, &mut content, reserve_capacity).await {
            Ok(()) => Ok(content),
            Err(status) if status.code() == Code::OutOfRange => Err(HttpError::with_http_code(
                status,
                StatusCode::PAYLOAD_TOO_LARGE,
            )),
            Err(status) => Err(status.into()),
        }
    }

    /// Reads and discards the unread body. Closing a connection with unread bytes resets it, and
    /// the client would not receive the error response.
    pub async fn discard(mut self) {
        if self.is_sending {
            let drain_future = async { while let Some(Ok(_)) = self.chunks.next().await {} };
            let _ = timeout(DISCARD_TIMEOUT, drain_future).await;
        }
    }

    fn is_gzip(&self) -> Result<bool, HttpError> {
        let Some(encoding) = &self.encoding else {
            return Ok(false);
        };
        match &encoding.as_bytes().to_ascii_lowercase()[..] {
            b"identity" => Ok(false),
            b"gzip" | b"x-gzip" => Ok(true),
            _ => Err(HttpError::invalid_request(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "`content-encoding` must be gzip, or absent for an uncompressed body",
            )),
        }
    }

    async fn read_raw(&mut self, permit: &mut Permit) -> Result<Vec<u8>, HttpError> {
        // `Content-Length` is reserved up front, so an oversized body is never buffered.
        let content_length = HttpBody::size_hint(&self.chunks).lower();
        let content_length = usize::try_from(content_length).unwrap_or(usize::MAX);
        reserve_bytes(permit, content_length)?;
        self.is_sending = true;
        let mut body = Vec::with_capacity(content_length);
        let read_timeout = permit.max_duration().unwrap_or(BODY_TIMEOUT);
        let (mut deadline, mut length_at_reset) = (Instant::now() + read_timeout, 0);
        while let Some(chunk) = self.read_chunk(deadline, read_timeout).await? {
            reserve_bytes(permit, content_length.max(body.len() + chunk.len()))?;
            body.extend_from_slice(&chunk);
            if body.len() - length_at_reset >= BODY_PROGRESS_BYTES {
                (deadline, length_at_reset) = (Instant::now() + read_timeout, body.len());
            }
        }
        self.is_sending = false;
        Ok(body)
    }

    async fn read_chunk(
        &mut self,
        deadline: Instant,
        read_timeout: Duration,
    ) -> Result<Option<Bytes>, HttpError> {
        let chunk = timeout_at(deadline, self.chunks.next())
            .await
            .map_err(|_| {
                HttpError::with_http_code(
                    build_body_timeout_error(read_timeout),
                    StatusCode::REQUEST_TIMEOUT,
                )
            })?;
        chunk.transpose().map_err(|cause| {
            let message = format!("cannot read the request body: {cause}");
            HttpError::invalid_request(StatusCode::BAD_REQUEST, message)
        })
    }
}

fn reserve_bytes(permit: &mut Permit, byte_count: usize) -> Result<(), HttpError> {
    if byte_count > MAX_MESSAGE_BYTES {
        let max_mebibytes = MAX_MESSAGE_BYTES >> 20;
        let message =
            format!("a body may be at most {max_mebibytes} MiB; send several smaller requests");
        return Err(HttpError::invalid_request(
            StatusCode::PAYLOAD_TOO_LARGE,
            message,
        ));
    }
    Ok(permit.resize(byte_count)?)
}
