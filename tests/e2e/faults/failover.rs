//! A primary and a synchronous standby, each behind a proxy, and the faults that involve them.

use std::{mem, time::Instant};

use copse_tests::{Postgres, TcpProxy, wait_until};

use super::load::Load;

pub const TERMINATE_SESSIONS: &str = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity \
    WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()";

#[derive(Clone, Copy, Debug)]
pub enum DatabaseFault {
    /// The primary crashes, and its connections are closed.
    Failover,
    /// The primary crashes, and neither old nor new connections to its address get a response.
    SilentFailover,
    /// The open connections stall, but the primary accepts new connections.
    StalledConnections,
    /// The primary's address temporarily routes to a standby that has not replayed the latest
    /// commits.
    RedirectToStandby,
}

pub struct Replication {
    standby: Postgres,
    primary_proxy: TcpProxy,
    standby_proxy: TcpProxy,
}

impl Replication {
    pub async fn start(primary: &Postgres) -> Self {
        let standby = primary.start_synchronous_standby().await.unwrap();
        Self {
            primary_proxy: TcpProxy::start(Some(primary.get_address())).await.unwrap(),
            standby_proxy: TcpProxy::start(Some(standby.get_address())).await.unwrap(),
            standby,
        }
    }

    /// Returns a database URL that lists `standby_proxy` and then `primary_proxy`.
    pub fn get_database_url(&self) -> String {
        format!(
            "postgres://postgres@{},{}/postgres",
            self.standby_proxy.address, self.primary_proxy.address
        )
    }

    /// Injects `fault`, and returns the time at which a writable primary became reachable again.
    pub async fn inject_fault(
        &mut self,
        fault: DatabaseFault,
        primary: &mut Postgres,
        load: &Load,
    ) -> Instant {
        match fault {
            DatabaseFault::Failover => self.fail_over(primary, load).await,
            DatabaseFault::SilentFailover => {
                self.primary_proxy.set_target(None);
                self.primary_proxy.stall_connections();
                self.fail_over(primary, load).await;
            }
            DatabaseFault::StalledConnections => self.primary_proxy.stall_connections(),
            DatabaseFault::RedirectToStandby => self.redirect_to_standby(primary, load).await,
        }
        Instant::now()
    }

    /// If `fault` is a failover, starts a new standby of `primary` behind the crashed server's
    /// proxy.
    pub async fn restore_standby(&mut self, fault: DatabaseFault, primary: &Postgres) {
        if let DatabaseFault::Failover | DatabaseFault::SilentFailover = fault {
            self.standby = primary.start_synchronous_standby().await.unwrap();
            self.standby_proxy
                .set_target(Some(self.standby.get_address()));
        }
    }

    async fn fail_over(&mut self, primary: &mut Postgres, load: &Load) {
        primary.crash().await.unwrap();
        load.wait_for_retries().await;
        self.standby.promote().await.unwrap();
        mem::swap(primary, &mut self.standby);
        mem::swap(&mut self.primary_proxy, &mut self.standby_proxy);
    }

    async fn redirect_to_standby(&self, primary: &Postgres, load: &Load) {
        let (standby, proxy) = (&self.standby, &self.primary_proxy);
        let pause_future = standby.execute_sql("SELECT pg_wal_replay_pause()");
        pause_future.await.unwrap();
        load.wait_for_progress(super::schedule::ALL_WORK_KINDS)
            .await;

        proxy.set_target(Some(standby.get_address()));
        // 100 new connections allow several reconnects for each connection that the replicas may
        // have.
        let expected_count = proxy.get_connection_count() + 100;
        primary.execute_sql(TERMINATE_SESSIONS).await.unwrap();
        let has_connections =
            async || (proxy.get_connection_count() >= expected_count).then_some(());
        wait_until("connections to the standby", has_connections)
            .await
            .unwrap();
        load.wait_for_retries().await;

        let resume_future = standby.execute_sql("SELECT pg_wal_replay_resume()");
        resume_future.await.unwrap();
        proxy.set_target(Some(primary.get_address()));
    }
}
