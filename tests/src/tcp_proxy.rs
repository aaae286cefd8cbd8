//! A loopback TCP proxy that can change its target, and drop traffic without closing a connection.

use std::{
    future::pending,
    net::{Ipv4Addr, SocketAddr},
};

use anyhow::Result;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};

/// Handle to a running proxy. Dropping it closes all its connections.
#[derive(Debug)]
pub struct TcpProxy {
    pub address: SocketAddr,
    state: watch::Sender<ProxyState>,
    _acceptor: JoinSet<()>,
}

#[derive(Debug)]
struct ProxyState {
    /// The upstream address. If `None`, new connections are accepted and never forwarded.
    target: Option<SocketAddr>,
    next_id: u64,
    /// The lowest connection id that is forwarded. Connections with a lower id are stalled.
    first_forwarded_id: u64,
}

impl TcpProxy {
    pub async fn start(target: Option<SocketAddr>) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let state = watch::Sender::new(ProxyState {
            target,
            next_id: 0,
            first_forwarded_id: 0,
        });
        let mut acceptor = JoinSet::new();
        acceptor.spawn(accept_connections(listener, state.clone()));
        Ok(Self {
            address,
            state,
            _acceptor: acceptor,
        })
    }

    /// Sets the upstream address of new connections to `target`. Open connections are not affected.
    pub fn set_target(&self, target: Option<SocketAddr>) {
        self.state.send_modify(|state| state.target = target);
    }

    /// Permanently stops forwarding on the open connections, without notifying either peer.
    pub fn stall_connections(&self) {
        self.state
            .send_modify(|state| state.first_forwarded_id = state.next_id);
    }

    /// Returns the number of connections accepted so far.
    pub fn get_connection_count(&self) -> u64 {
        self.state.borrow().next_id
    }
}

async fn accept_connections(listener: TcpListener, state: watch::Sender<ProxyState>) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        connections.spawn(forward_connection(client, state.clone()));
    }
}

async fn forward_connection(mut client: TcpStream, state: watch::Sender<ProxyState>) -> Result<()> {
    let (mut id, mut target) = (0, None);
    state.send_modify(|state| {
        (id, target) = (state.next_id, state.target);
        state.next_id += 1;
    });
    let Some(target) = target else {
        return pending().await;
    };
    let mut server = TcpStream::connect(target).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let mut state_receiver = state.subscribe();
    tokio::select! {
        biased;
        _ = state_receiver.wait_for(|state| id < state.first_forwarded_id) => {}
        copy_result = copy_bidirectional(&mut client, &mut server) => return Ok(copy_result.map(drop)?),
    }
    pending().await
}
