//! Resolves a list of URLs to replica addresses, and selects among them round-robin.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::{net::lookup_host, time::Instant};
use tonic::transport::Channel;

use crate::target::Target;

/// The interval after which the targets' DNS names are resolved again.
const RESOLVE_INTERVAL: Duration = Duration::from_secs(2);
/// The duration for which an unreachable address is selected only as a fallback.
const BACKOFF_DURATION: Duration = Duration::from_secs(2);

pub(super) type Resolver = fn(String) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>>;

pub(super) fn resolve_with_system_dns(
    name: String,
) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>> {
    async { Ok(lookup_host(name).await?.collect()) }.boxed()
}

pub(super) struct Replicas {
    targets: Vec<Target>,
    resolver: Resolver,
    state: Mutex<ReplicaState>,
    /// The end time and result of the last DNS lookup. The mutex is held during a lookup, so that
    /// concurrent calls share its result.
    last_lookup: tokio::sync::Mutex<Option<(Instant, Result<(), String>)>>,
}

struct ReplicaState {
    replicas: Vec<Replica>,
    last_index: usize,
    stale_at: Instant,
}

struct Replica {
    target_index: usize,
    address: SocketAddr,
    channel: Channel,
    backoff_until: Instant,
}

impl Replicas {
    pub fn new(targets: Vec<Target>, resolver: Resolver) -> Arc<Self> {
        Arc::new(Self {
            targets,
            resolver,
            state: Mutex::new(ReplicaState {
                replicas: Vec::new(),
                last_index: fastrand::usize(..1 << 16),
                stale_at: Instant::now() + RESOLVE_INTERVAL,
            }),
            last_lookup: Default::default(),
        })
    }

    /// Returns the next replica in round-robin order, skipping `excluded_addresses`.
    pub fn select_next(
        self: &Arc<Self>,
        excluded_addresses: &[SocketAddr],
    ) -> Option<(SocketAddr, Channel)> {
        let (mut state, now) = (self.lock_state(), Instant::now());
        if state.stale_at <= now {
            state.stale_at = now + RESOLVE_INTERVAL;
            let this = self.clone();
            tokio::spawn(async move { this.resolve_targets().await });
        }
        let replica_count = state.replicas.len();
        let index = (1..=replica_count)
            .map(|offset| (state.last_index + offset) % replica_count)
            .filter(|&index| !excluded_addresses.contains(&state.replicas[index].address))
            .min_by_key(|&index| state.replicas[index].backoff_until > now)?;
        state.last_index = index;
        let replica = &state.replicas[index];
        Some((replica.address, replica.channel.clone()))
    }

    pub fn deprioritize_address(&self, address: SocketAddr) {
        tracing::debug!(%address, duration = ?BACKOFF_DURATION, "deprioritizing an unreachable replica");
        let mut state = self.lock_state();
        for replica in state
            .replicas
            .iter_mut()
            .filter(|replica| replica.address == address)
        {
            replica.backoff_until = Instant::now() + BACKOFF_DURATION;
        }
    }

    /// Resolves every target. A target whose lookup fails keeps its addresses, which may still be
    /// reachable.
    pub async fn resolve_targets(&self) -> Result<(), String> {
        let start_time = Instant::now();
        let mut last_lookup = self.last_lookup.lock().await;
        if let Some((_, outcome)) = last_lookup
            .as_ref()
            .filter(|(end_time, _)| *end_time > start_time)
        {
            return outcome.clone();
        }
        let mut outcome = Ok(());
        for (index, Target { name, .. }) in self.targets.iter().enumerate() {
            match (self.resolver)(name.clone()).await {
                Ok(addresses) => self.set_addresses(index, &addresses),
                Err(cause) => {
                    tracing::debug!(name, %cause, "DNS lookup failed");
                    outcome = Err(format!("{name}: {cause}"));
                }
            }
        }
        *last_lookup = Some((Instant::now(), outcome.clone()));
        outcome
    }

    /// Replaces the addresses of the target at `target_index` with `addresses`. Calls in flight to
    /// a removed address run to completion.
    fn set_addresses(&self, target_index: usize, addresses: &[SocketAddr]) {
        let replicas = &mut self.lock_state().replicas;
        replicas.retain(|replica| {
            replica.target_index != target_index || addresses.contains(&replica.address)
        });
        for &address in addresses {
            if replicas.iter().all(|replica| replica.address != address) {
                tracing::debug!(name = self.targets[target_index].name, %address, "discovered a replica");
                replicas.push(Replica {
                    target_index,
                    address,
                    channel: self.targets[target_index].create_channel(address),
                    backoff_until: Instant::now(),
                });
            }
        }
    }

    fn lock_state(&self) -> MutexGuard<'_, ReplicaState> {
        self.state
            .lock()
            .expect("the replica state's mutex is not poisoned")
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::TlsRoots;

    static PORTS: Mutex<&[u16]> = Mutex::new(&[]);

    fn resolve_test_ports(_: String) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>> {
        let ports = *PORTS.lock().unwrap();
        let addresses = ports.iter().map(|&port| ([127, 0, 0, 1], port).into());
        let resolved_addresses = (!ports.is_empty()).then(|| addresses.collect());
        async { resolved_addresses.ok_or(io::ErrorKind::NotFound.into()) }.boxed()
    }

    #[tokio::test]
    async fn selection_follows_changes_to_the_resolved_addresses() {
        let target = Target::parse("tree:1", &TlsRoots::default()).unwrap();
        let replicas = Replicas::new(vec![target], resolve_test_ports);
        let get_selected_ports = || {
            let ports = (0..6).filter_map(|_| Some(replicas.select_next(&[])?.0.port()));
            ports
                .collect::<BTreeSet<_>>()
                .into_iter()
                .collect::<Vec<_>>()
        };
        let set_ports = async |ports| {
            *PORTS.lock().unwrap() = ports;
            replicas.lock_state().stale_at = Instant::now();
            replicas.select_next(&[]);
            tokio::task::yield_now().await;
            get_selected_ports()
        };

        assert_eq!(set_ports(&[1, 2]).await, [1, 2]);
        assert_eq!(set_ports(&[2, 3, 4]).await, [2, 3, 4]);
        assert_eq!(set_ports(&[]).await, [2, 3, 4]);
        replicas.deprioritize_address(([127, 0, 0, 1], 3).into());
        assert_eq!(get_selected_ports(), [2, 4]);
        assert_eq!(set_ports(&[3]).await, [3]);
    }
}
