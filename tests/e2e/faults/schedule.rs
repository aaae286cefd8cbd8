//! The injected faults. Each fault lasts until the operations that should tolerate it have made
//! progress, and is complete once all operations have made progress. A slow machine therefore
//! lengthens the test without reducing its coverage.

use copse_tests::Server;
use rustix::process::Signal;

use super::{
    cluster::{Cluster, REPLICA_COUNT},
    failover::DatabaseFault,
    history::{WorkKind, WorkKind::*},
    load::Load,
};

pub const ALL_WORK_KINDS: &[WorkKind] = &[Moves, BotRaces, SpawnRaces, Saves, Runs, FanOuts];

#[derive(Clone, Copy, Debug)]
pub enum Service {
    Tree,
    Workflow,
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Kill(Service),
    Freeze(Service),
    CrashPostgres,
    KillAllTreeReplicas,
    RollingRestart,
    Database(DatabaseFault),
}

impl Fault {
    pub const PROCESS_FAULTS: [Self; 6] = [
        Self::Kill(Service::Tree),
        Self::Freeze(Service::Workflow),
        Self::CrashPostgres,
        Self::Kill(Service::Workflow),
        Self::Freeze(Service::Tree),
        Self::KillAllTreeReplicas,
    ];

    pub const DATABASE_FAULTS: [Self; 4] = [
        Self::Database(DatabaseFault::Failover),
        Self::Database(DatabaseFault::SilentFailover),
        Self::Database(DatabaseFault::StalledConnections),
        Self::Database(DatabaseFault::RedirectToStandby),
    ];

    pub async fn inject(self, cluster: &mut Cluster, round: usize, load: &Load) {
        println!("{:>5.1?}: {self:?}", load.get_elapsed_time());
        match self {
            Self::Kill(service) => {
                let replica = service.select_replica(cluster, round);
                replica.process.kill().unwrap();
                load.wait_for_progress(ALL_WORK_KINDS).await;
                replica.restart().await.unwrap();
            }
            Self::Freeze(service) => {
                let replica = service.select_replica(cluster, round + 1);
                replica.process.send_signal(Signal::STOP).unwrap();
                load.wait_for_progress(ALL_WORK_KINDS).await;
                replica.process.send_signal(Signal::CONT).unwrap();
            }
            Self::CrashPostgres => {
                cluster.postgres.crash().await.unwrap();
                load.wait_for_retries().await;
                cluster.postgres.recover().await.unwrap();
            }
            Self::Database(fault) => {
                let replication = cluster
                    .replication
                    .as_mut()
                    .expect("a database fault requires a standby");
                let primary = &mut cluster.postgres;
                let available_at = replication.inject_fault(fault, primary, load).await;
                load.wait_for_every_replica(&cluster.trees, &cluster.workflows)
                    .await;
                load.borrow_history()
                    .recoveries
                    .push((fault, available_at.elapsed()));
                replication.restore_standby(fault, primary).await;
            }
            Self::KillAllTreeReplicas => {
                for tree in &mut cluster.trees {
                    tree.process.kill().unwrap();
                }
                load.complete_run_during(async {
                    load.wait_for_progress(&[Saves]).await;
                    for tree in &mut cluster.trees {
                        tree.restart().await.unwrap();
                    }
                })
                .await;
            }
            Self::RollingRestart => {
                let server_groups = [
                    &mut cluster.trees,
                    &mut cluster.workflows,
                    &mut cluster.gateways,
                ];
                for server in server_groups.into_iter().flatten() {
                    let status = server.process.terminate().await.unwrap();
                    assert!(status.success(), "{status} from {}", server.process);
                    load.wait_for_progress(ALL_WORK_KINDS).await;
                    server.restart().await.unwrap();
                }
            }
        }
        load.wait_for_progress(ALL_WORK_KINDS).await;
        load.borrow_history().fault_count += 1;
    }
}

impl Service {
    fn select_replica(self, cluster: &mut Cluster, round: usize) -> &mut Server {
        match self {
            Self::Tree => &mut cluster.trees[round % REPLICA_COUNT],
            Self::Workflow => &mut cluster.workflows[round % REPLICA_COUNT],
        }
    }
}
