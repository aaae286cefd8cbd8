//! Without a key every client is the owner, so the server admits only its own OS user and root.

use std::{io, net::SocketAddr};

use copse_core::Error;
use copse_proto::v1::ErrorReason;
use tokio::net::TcpStream;

/// Decides, once for each connection, whether a keyless server serves the client.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
pub(crate) struct OsUserFilter {
    listen_address: SocketAddr,
    server_uid: u32,
}

impl OsUserFilter {
    /// Returns the error for every request of a client that is not permitted.
    pub fn build_error(&self) -> Error {
        let message = format!(
            "the server at {} has no key, so it serves only its own OS user (uid {}) and root; to \
             serve other users, start it with --key-file and give each a token",
            self.listen_address, self.server_uid
        );
        Error::new(ErrorReason::OsUserNotPermitted, message)
    }
}

#[cfg(target_os = "linux")]
impl OsUserFilter {
    /// Creates the filter for `listen_address`. Fails if the kernel cannot report a client's uid.
    pub fn for_listener(listen_address: SocketAddr) -> anyhow::Result<Option<Self>> {
        use anyhow::Context;

        let server_uid = super::socket_owner::get_listener_uid(listen_address).context(
            "--key-file is required on this system, because the server cannot identify a client's \
             OS user",
        )?;
        Ok(Some(Self {
            listen_address,
            server_uid,
        }))
    }

    /// Whether the client of `connection` is the server's OS user or root. False if no process
    /// holds the client's socket.
    pub fn permits_client(&self, connection: &TcpStream) -> io::Result<bool> {
        const ROOT_UID: u32 = 0;

        let (server, client) = (connection.local_addr()?, connection.peer_addr()?);
        let client_uid = super::socket_owner::find_client_uid(client, server)
            .inspect_err(|cause| tracing::warn!(%cause, "cannot identify a client's OS user"))?;
        // `peer_addr` fails after a connection reset, when another user's new socket may have the
        // same addresses.
        connection.peer_addr()?;
        Ok(client_uid.is_some_and(|uid| uid == self.server_uid || uid == ROOT_UID))
    }
}

/// Only Linux has an OS user filter. On other systems `for_listener` returns `None`.
#[cfg(not(target_os = "linux"))]
impl OsUserFilter {
    pub fn for_listener(_: SocketAddr) -> anyhow::Result<Option<Self>> {
        Ok(None)
    }

    pub fn permits_client(&self, _: &TcpStream) -> io::Result<bool> {
        Ok(false)
    }
}
