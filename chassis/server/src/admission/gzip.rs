//! Decompression of gzip requests, with the output bounded and counted as it is produced.

use std::{io::Read, sync::Arc};

use bytes::{Bytes, BytesMut};
use copse_core::{Error, Result};
use copse_proto::v1::ErrorReason;
use copse_runtime::MAX_MESSAGE_BYTES;
use flate2::bufread::GzDecoder;
use futures_util::stream;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::task::yield_now;
use tonic::{Code, Status, body::Body};

use super::{framing::PREFIX_BYTES, metering::CallUsage};

/// The bytes to decompress before counting them and yielding to other tasks.
const CHUNK_BYTES: u64 = 64 << 10;
const COMPRESSED_FLAG: u8 = 1;

/// Appends the content of one gzip member to `output`, and calls `reserve` with each chunk's size.
/// Fails with `OUT_OF_RANGE` once the content exceeds [`MAX_MESSAGE_BYTES`].
pub async fn decompress_gzip(
    compressed_bytes: &[u8],
    output: &mut Vec<u8>,
    mut reserve: impl FnMut(usize) -> Result<()>,
) -> Result<(), Status> {
    let (mut decoder, start) = (GzDecoder::new(compressed_bytes), output.len());
    loop {
        let chunk_bytes = decoder
            .by_ref()
            .take(CHUNK_BYTES)
            .read_to_end(output)
            .map_err(|cause| build_invalid_error(&cause.to_string()))?;
        if output.len() - start > MAX_MESSAGE_BYTES {
            return Err(build_size_error());
        }
        reserve(chunk_bytes)?;
        if (chunk_bytes as u64) < CHUNK_BYTES {
            break;
        }
        yield_now().await;
    }
    if !decoder.get_ref().is_empty() {
        return Err(build_invalid_error("data follows the first member"));
    }
    Ok(())
}

/// Rewrites a gRPC request body so that none of its messages is compressed.
pub(super) fn decompress_messages(body: Body, usage: Arc<CallUsage>) -> Body {
    let state = (body, BytesMut::new(), usage);
    let frames = stream::try_unfold(state, async |(mut body, mut buffer, usage)| {
        let message = read_message(&mut body, &mut buffer, &usage).await;
        let message = message.map_err(|status| usage.record_failure(status))?;
        Ok::<_, Status>(message.map(|message| (Frame::data(message), (body, buffer, usage))))
    });
    Body::new(StreamBody::new(frames))
}

/// Returns the next message with its prefix, or `None` at the end of `body`.
async fn read_message(
    body: &mut Body,
    buffer: &mut BytesMut,
    usage: &CallUsage,
) -> Result<Option<Bytes>, Status> {
    let message = loop {
        if let Some(&[_, length @ ..]) = buffer.first_chunk::<PREFIX_BYTES>() {
            let length = u32::from_be_bytes(length) as usize;
            if length > MAX_MESSAGE_BYTES {
                return Err(build_size_error());
            }
            if buffer.len() >= PREFIX_BYTES + length {
                let message = buffer.split_to(PREFIX_BYTES + length).freeze();
                if buffer.is_empty() {
                    // Replace `buffer`, so that an idle stream does not retain its largest
                    // allocation.
                    *buffer = BytesMut::new();
                }
                break message;
            }
        }
        match body.frame().await.transpose()? {
            Some(frame) => buffer.extend_from_slice(&frame.into_data().unwrap_or_default()),
            None if buffer.is_empty() => return Ok(None),
            None => return Err(Status::internal("the request ended inside a message")),
        }
    };
    if message[0] != COMPRESSED_FLAG {
        return Ok(Some(message));
    }
    let mut output = vec![0; PREFIX_BYTES];
    let reserve = |byte_count| usage.add_bytes(byte_count);
    decompress_gzip(&message[PREFIX_BYTES..], &mut output, reserve).await?;
    usage.record_message_size(output.len() - PREFIX_BYTES);
    let length = (output.len() - PREFIX_BYTES) as u32;
    output[1..PREFIX_BYTES].copy_from_slice(&length.to_be_bytes());
    Ok(Some(output.into()))
}

fn build_invalid_error(cause: &str) -> Status {
    let message = format!("the request is not valid gzip: {cause}");
    Error::new(ErrorReason::InvalidRequest, message).into()
}

fn build_size_error() -> Status {
    let message = format!(
        "a request may be at most {} MiB, compressed or decompressed; send several smaller requests",
        MAX_MESSAGE_BYTES >> 20
    );
    Error::new(ErrorReason::InvalidRequest, message).into_status(Code::OutOfRange)
}
