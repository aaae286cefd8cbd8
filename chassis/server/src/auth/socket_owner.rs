//! Looks up the uid that owns a loopback TCP socket, with Linux's `sock_diag`.
//!
//! A request specifies one socket by its addresses, so the kernel does a hash lookup and not a
//! scan.

use std::{
    fs,
    io::{self, Read},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
};

use anyhow::{Context, ensure};
use netlink_packet_core::{NLM_F_REQUEST, NetlinkHeader, NetlinkMessage, NetlinkPayload};
use netlink_packet_sock_diag::{
    AF_INET, AF_INET6, AF_NETLINK, IPPROTO_TCP, SockDiagMessage, TCP_ESTABLISHED, TCP_FIN_WAIT1,
    TCP_FIN_WAIT2,
    inet::{ExtensionFlags, InetRequest, InetResponseHeader, SocketId, StateFlags},
};
use socket2::{Domain, Socket, Type};

const NETLINK_SOCK_DIAG: i32 = 4;
/// `INET_DIAG_NOCOOKIE`: the addresses alone identify the socket.
const NO_COOKIE: [u8; 8] = [0xff; 8];
/// The interface index of `lo`, which is the same in every network namespace. It matches unbound
/// sockets, and sockets bound to `lo`.
const LOOPBACK_INTERFACE_INDEX: u32 = 1;
const MAX_RESPONSE_BYTES: usize = 4096;

/// Returns the uid of this process's listener at `address`. Fails if the kernel does not support
/// `sock_diag`, or if it reports the same uid for other users.
pub(super) fn get_listener_uid(address: SocketAddr) -> anyhow::Result<u32> {
    let unspecified_ip: IpAddr = match address.ip().to_canonical() {
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let listener = find_socket(address, SocketAddr::new(unspecified_ip, 0))
        .context("the sock_diag request failed")?
        .context("the kernel has no sock_diag for TCP")?;
    // A kernel without user namespaces has no `uid_map`, and does not translate uids.
    let uid_map = match fs::read_to_string("/proc/self/uid_map") {
        Err(error) if error.kind() == io::ErrorKind::NotFound && fs::exists("/proc/self")? => {
            return Ok(listener.uid);
        }
        uid_map => uid_map.context("cannot read /proc/self/uid_map")?,
    };
    ensure!(
        maps_every_uid(&uid_map) || listener.uid != read_overflow_uid()?,
        "this user namespace reports uid {} for the server and for every unmapped user",
        listener.uid
    );
    Ok(listener.uid)
}

/// Returns the uid of the socket that is connected from `client` to `server`, or `None` if no
/// process in this network namespace holds such a socket.
pub(super) fn find_client_uid(client: SocketAddr, server: SocketAddr) -> io::Result<Option<u32>> {
    let is_held_connection = |socket: &InetResponseHeader| {
        // Without a connection, the kernel returns a listener on the client's port, if there is one.
        let is_connected = matches!(
            socket.state,
            TCP_ESTABLISHED | TCP_FIN_WAIT1 | TCP_FIN_WAIT2
        );
        // A socket that its process has closed has no inode, and may report uid 0.
        is_connected && socket.inode != 0
    };
    let socket = find_socket(client, server)?.filter(is_held_connection);
    Ok(socket.map(|socket| socket.uid))
}

fn find_socket(
    local_address: SocketAddr,
    remote_address: SocketAddr,
) -> io::Result<Option<InetResponseHeader>> {
    // The kernel indexes a socket with IPv4-mapped addresses as IPv4.
    let (local_ip, remote_ip) = (
        local_address.ip().to_canonical(),
        remote_address.ip().to_canonical(),
    );
    let request = InetRequest {
        family: if local_ip.is_ipv4() {
            AF_INET
        } else {
            AF_INET6
        },
        protocol: IPPROTO_TCP,
        extensions: ExtensionFlags::empty(),
        states: StateFlags::all(),
        socket_id: SocketId {
            source_address: local_ip,
            source_port: local_address.port(),
            destination_address: remote_ip,
            destination_port: remote_address.port(),
            interface_id: LOOPBACK_INTERFACE_INDEX,
            cookie: NO_COOKIE,
        },
    };
    match send_request(request)? {
        NetlinkPayload::InnerMessage(SockDiagMessage::InetResponse(response)) => {
            Ok(Some(response.header))
        }
        NetlinkPayload::Error(error) => match error.to_io() {
            error if error.kind() == io::ErrorKind::NotFound => Ok(None),
            error => Err(error),
        },
        other => Err(io::Error::other(format!(
            "unexpected sock_diag response: {other:?}"
        ))),
    }
}

/// Sends `request` and returns the response. It never blocks: the kernel queues the response before
/// `send` returns.
fn send_request(request: InetRequest) -> io::Result<NetlinkPayload<SockDiagMessage>> {
    let mut header = NetlinkHeader::default();
    header.flags = NLM_F_REQUEST;
    let mut message = NetlinkMessage::new(header, SockDiagMessage::InetRequest(request).into());
    message.finalize();
    let mut request_bytes = vec![0; message.buffer_len()];
    message.serialize(&mut request_bytes);

    let mut socket = Socket::new(
        Domain::from(i32::from(AF_NETLINK)),
        Type::DGRAM.nonblocking(),
        Some(NETLINK_SOCK_DIAG.into()),
    )?;
    socket.send(&request_bytes)?;
    let mut response_bytes = [0; MAX_RESPONSE_BYTES];
    let length = socket.read(&mut response_bytes)?;
    let response = NetlinkMessage::deserialize(&response_bytes[..length]);
    Ok(response.map_err(io::Error::other)?.payload)
}

/// Whether `uid_map` covers all uids. Each line is a uid range, and its last column is the range's
/// length.
fn maps_every_uid(uid_map: &str) -> bool {
    let lengths = uid_map
        .lines()
        .filter_map(|line| line.split_whitespace().last()?.parse::<u64>().ok());
    lengths.sum::<u64>() == u64::from(u32::MAX)
}

/// Returns the uid that the kernel reports for a user that this user namespace does not map.
fn read_overflow_uid() -> anyhow::Result<u32> {
    const PATH: &str = "/proc/sys/kernel/overflowuid";
    let text = fs::read_to_string(PATH).with_context(|| format!("cannot read {PATH}"))?;
    Ok(text.trim().parse()?)
}

#[cfg(test)]
mod tests {
    use std::{
        net::{Shutdown, TcpListener, TcpStream},
        os::unix::fs::MetadataExt,
        time::Duration,
    };

    use socket2::SockRef;

    use super::*;

    fn get_process_uid() -> u32 {
        tempfile::tempfile().unwrap().metadata().unwrap().uid()
    }

    /// Connects to a new listener on `listen_ip`, and returns the client's and the server's stream.
    fn create_connection(listen_ip: &str, connect_ip: &str) -> (TcpStream, TcpStream) {
        let listener = TcpListener::bind((listen_ip, 0)).unwrap();
        let address = listener.local_addr().unwrap();
        assert_eq!(get_listener_uid(address).unwrap(), get_process_uid());
        let client = TcpStream::connect((connect_ip, address.port())).unwrap();
        (client, listener.accept().unwrap().0)
    }

    fn find_peer_uid(server: &TcpStream) -> Option<u32> {
        find_client_uid(server.peer_addr().unwrap(), server.local_addr().unwrap()).unwrap()
    }

    #[test]
    #[ignore = "needs IPv6 on loopback"]
    fn finds_the_client_over_ipv6_and_ipv4_mapped_addresses() {
        for (listen_ip, connect_ip) in [
            ("::1", "::1"),
            ("127.0.0.1", "::ffff:127.0.0.1"),
            ("::ffff:127.0.0.1", "127.0.0.1"),
        ] {
            let (_client, server) = create_connection(listen_ip, connect_ip);
            assert_eq!(
                find_peer_uid(&server),
                Some(get_process_uid()),
                "{listen_ip}"
            );
        }
    }

    #[test]
    fn finds_a_half_closed_client_and_not_a_closed_one() {
        let (client, server) = create_connection("127.0.0.2", "127.0.0.2");
        assert_eq!(find_peer_uid(&server), Some(get_process_uid()));
        client.shutdown(Shutdown::Write).unwrap();
        assert_eq!(find_peer_uid(&server), Some(get_process_uid()));
        drop(client);
        assert_eq!(find_peer_uid(&server), None);
    }

    #[test]
    fn a_listener_on_the_port_of_a_reset_client_is_not_the_client() {
        let (client, server) = create_connection("127.0.0.1", "127.0.0.1");
        let (client_address, server_address) =
            (server.peer_addr().unwrap(), server.local_addr().unwrap());
        SockRef::from(&client)
            .set_linger(Some(Duration::ZERO))
            .unwrap();
        drop(client);
        let _listener = TcpListener::bind(client_address).unwrap();
        assert!(
            find_socket(client_address, server_address)
                .unwrap()
                .is_some()
        );
        assert_eq!(
            find_client_uid(client_address, server_address).unwrap(),
            None
        );
    }

    #[test]
    fn only_a_complete_uid_map_maps_every_uid() {
        assert!(maps_every_uid("         0          0 4294967295\n"));
        assert!(!maps_every_uid("0 1000 1\n1 100000 65536\n"));
        assert!(!maps_every_uid(""));
    }
}
