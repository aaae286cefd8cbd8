//! A process that listens on loopback.

use std::{
    ffi::OsStr,
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream},
};

use anyhow::{Context, Result};
use tonic::transport::{Channel, Endpoint};

use crate::{Process, ProcessSpec, wait_until};

/// Returns `N` distinct unused loopback addresses, for programs that cannot bind port 0.
pub fn find_free_addresses<const N: usize>() -> [SocketAddr; N] {
    let listeners = [(); N].map(|()| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)));
    listeners.map(|listener| {
        let address = listener.and_then(|listener| listener.local_addr());
        address.expect("cannot bind a loopback port")
    })
}

/// A running program that takes `--listen ADDRESS`, and prints `listening on ADDRESS` once it is
/// bound.
#[derive(Debug)]
pub struct Server {
    pub process: Process,
    pub address: SocketAddr,
    spec: ProcessSpec,
}

impl Server {
    /// Starts `spec` on a free port.
    pub async fn start(spec: ProcessSpec) -> Result<Self> {
        Self::start_at(spec, (Ipv4Addr::LOCALHOST, 0).into()).await
    }

    /// Starts a program whose `spec` already configures `address`, and waits until it accepts
    /// connections.
    pub async fn start_preconfigured(spec: ProcessSpec, address: SocketAddr) -> Result<Self> {
        let process = Process::spawn(&spec)?;
        let connection = wait_until("a listener", async || TcpStream::connect(address).ok()).await;
        connection.with_context(|| format!("no listener from {process}"))?;
        Ok(Self {
            process,
            address,
            spec,
        })
    }

    /// Restarts the server with the same port and data. Sends SIGKILL first if it is still running.
    pub async fn restart(&mut self) -> Result<()> {
        self.process.kill()?;
        *self = Self::start_at(self.spec.clone(), self.address).await?;
        Ok(())
    }

    /// Like `restart`, but this and later restarts run `program`.
    pub async fn restart_with_program(&mut self, program: impl AsRef<OsStr>) -> Result<()> {
        self.spec = self.spec.clone().with_program(program);
        self.restart().await
    }

    /// Starts a replica: the same program on the same data, on a free port.
    pub async fn start_replica(&self) -> Result<Self> {
        Self::start(self.spec.clone()).await
    }

    pub fn get_url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Returns a new channel for generated clients. It connects on first use, and reconnects after
    /// a restart.
    pub fn create_channel(&self) -> Channel {
        Endpoint::from_shared(self.get_url())
            .expect("a socket address makes a valid URL")
            .connect_lazy()
    }

    async fn start_at(spec: ProcessSpec, address: SocketAddr) -> Result<Self> {
        let listen_spec = spec.clone().arg("--listen").arg(address.to_string());
        let mut process = Process::spawn(&listen_spec)?;
        let line_suffix = process.wait_for_output("listening on ").await?;
        let address = line_suffix
            .split_whitespace()
            .next()
            .and_then(|word| word.parse().ok())
            .with_context(|| format!("no address from {process}"))?;
        Ok(Self {
            process,
            address,
            spec,
        })
    }
}
