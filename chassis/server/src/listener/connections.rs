//! Accepts connections, and enforces their limit, their initial timeout and the TLS handshake.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{Stream, StreamExt, future::ready, stream};
use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    time::{Sleep, sleep, timeout},
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::either::Either;

use crate::auth::OsUserFilter;

/// The maximum number of connections per port. A connection over the limit is closed immediately.
const MAX_CONNECTIONS: usize = 10_000;
/// The timeout for a new connection's TLS handshake, and then for the start of its first request.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The length of the HTTP/2 preface. Keep-alive pings start only after it is received.
const PREFACE_BYTES: usize = 24;
/// The delay after a failed `accept`. It prevents a busy loop while the process is out of file
/// descriptors.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

pub(super) struct Connection {
    io: Either<TcpStream, Box<TlsStream<TcpStream>>>,
    remaining_preface_bytes: usize,
    preface_deadline: Pin<Box<Sleep>>,
    /// False if the listener has an [`OsUserFilter`] that does not permit the client.
    pub is_permitted: bool,
    _permit: OwnedSemaphorePermit,
}

/// Returns a stream of the connections on `listener` that have sent data. An idle connection never
/// blocks another connection or a shutdown.
pub(super) fn accept_connections(
    listener: TcpListener,
    tls: Option<watch::Receiver<TlsAcceptor>>,
    user_filter: Option<OsUserFilter>,
) -> impl Stream<Item = Connection> {
    // Tokio's backlog of 128 overflows when all hosts reconnect concurrently, which resets
    // connections.
    if let Err(cause) = SockRef::from(&listener).listen(MAX_CONNECTIONS as i32) {
        tracing::warn!(%cause, "cannot increase the listen backlog");
    }
    let semaphore = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let sockets = stream::unfold(listener, async |listener| {
        loop {
            match listener.accept().await {
                Ok((socket, _)) => return Some((socket, listener)),
                Err(cause) => tracing::warn!(%cause, "cannot accept a connection"),
            }
            sleep(ACCEPT_RETRY_DELAY).await;
        }
    });
    let handshakes = sockets.map(move |socket| {
        let permit = semaphore.clone().try_acquire_owned();
        let tls = tls.as_ref().map(|receiver| receiver.borrow().clone());
        // Each handshake runs in its own task, so that handshakes use all CPU cores.
        tokio::spawn(timeout(HANDSHAKE_TIMEOUT, async move {
            establish_connection(socket, tls, user_filter, permit.map_err(io::Error::other)?).await
        }))
    });
    handshakes
        .buffer_unordered(usize::MAX)
        .filter_map(|result| {
            ready(match result {
                Ok(Ok(Ok(connection))) => Some(connection),
                Ok(Ok(Err(cause))) => {
                    tracing::debug!(%cause, "dropped a new connection");
                    None
                }
                _ => None,
            })
        })
}

async fn establish_connection(
    socket: TcpStream,
    tls: Option<TlsAcceptor>,
    user_filter: Option<OsUserFilter>,
    permit: OwnedSemaphorePermit,
) -> io::Result<Connection> {
    // A failed uid lookup closes the connection, so that the client retries on a new connection.
    let is_permitted = user_filter.map_or(Ok(true), |filter| filter.permits_client(&socket))?;
    socket.set_nodelay(true)?;
    socket.peek(&mut [0]).await?;
    Ok(Connection {
        io: match tls {
            Some(tls) => Either::Right(Box::new(tls.accept(socket).await?)),
            None => Either::Left(socket),
        },
        remaining_preface_bytes: PREFACE_BYTES,
        preface_deadline: Box::pin(sleep(HANDSHAKE_TIMEOUT)),
        is_permitted,
        _permit: permit,
    })
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let initial_len = buffer.filled().len();
        let result = Pin::new(&mut self.io).poll_read(cx, buffer);
        self.remaining_preface_bytes = self
            .remaining_preface_bytes
            .saturating_sub(buffer.filled().len() - initial_len);
        if result.is_pending() && self.remaining_preface_bytes > 0 {
            let deadline = self.preface_deadline.as_mut().poll(cx);
            return deadline.map(|()| Err(io::ErrorKind::TimedOut.into()));
        }
        result
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match &mut self.io {
            Either::Left(tcp_stream) => Pin::new(tcp_stream).poll_write_vectored(cx, slices),
            Either::Right(tls) => Pin::new(tls).poll_write_vectored(cx, slices),
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
