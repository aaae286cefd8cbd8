//! Tests with two replicas on one PostgreSQL database.

use std::time::Duration;

use copse_proto::v1::{
    policy_service_client::PolicyServiceClient, tree_service_client::TreeServiceClient, *,
};
use copse_runtime::{Routes, Shutdown};
use copse_store::{Database, testing};
use tokio::time::{sleep, timeout};

use crate::{
    channels::{self, ChannelTestClient},
    policy::create_send_check,
    service::create_child_request,
};

struct Replicas {
    url: String,
    shutdown: Shutdown,
    routes: [Routes; 2],
}

impl Replicas {
    async fn start() -> Self {
        let (url, shutdown) = (
            testing::create_postgres_database().await,
            Shutdown::default(),
        );
        let open_replica = async || {
            let database = Database::connect_postgres(&url).await.unwrap();
            copse_tree::open_service(database, None, &Default::default(), shutdown.clone())
                .await
                .unwrap()
        };
        let routes = [open_replica().await, open_replica().await];
        Self {
            url,
            shutdown,
            routes,
        }
    }

    async fn stop(self) {
        self.shutdown.finish().await;
        testing::drop_postgres_database(&self.url).await.unwrap();
    }

    fn create_tree_client(&self, replica_index: usize) -> TreeServiceClient<Routes> {
        TreeServiceClient::new(self.routes[replica_index].clone())
    }

    /// Creates a bot whose id is its name, on the first replica. Returns the revision.
    async fn create_bot(&self, name: &str, parent: &str) -> u64 {
        let request = CreateChildRequest {
            id: name.into(),
            ..create_child_request(name, parent)
        };
        let response = self.create_tree_client(0).create_child(request).await;
        response.unwrap().into_inner().revision
    }

    async fn move_bot(&self, replica_index: usize, bot: &str, parent: &str) {
        let (bot, parent) = (bot.into(), parent.into());
        let request = MoveBotRequest { bot, parent };
        self.create_tree_client(replica_index)
            .move_bot(request)
            .await
            .unwrap();
    }

    async fn get_verdict(&self, replica_index: usize, check: CheckSendRequest) -> Verdict {
        let mut policy_client = PolicyServiceClient::new(self.routes[replica_index].clone());
        policy_client
            .check_send(check)
            .await
            .unwrap()
            .get_ref()
            .verdict()
    }
}

fn create_check_at_revision(revision: u64, sender: &str, target: &str) -> CheckSendRequest {
    CheckSendRequest {
        at_least_revision: Some(revision),
        ..create_send_check(sender, target)
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_move_on_one_replica_is_immediately_visible_on_the_other() {
    let replicas = Replicas::start().await;
    for (name, parent) in [("A", ""), ("B", ""), ("Mover", "A")] {
        replicas.create_bot(name, parent).await;
    }
    for round in 0..1_000 {
        let (parent, expected) = [("B", Verdict::Deny), ("A", Verdict::Allow)][round % 2];
        // The writer changes every 3 rounds, so that each replica writes and checks both moves.
        let writer_index = round / 3 % 2;
        replicas.move_bot(writer_index, "Mover", parent).await;
        let verdict = replicas
            .get_verdict(1 - writer_index, create_send_check("A", "Mover"))
            .await;
        assert_eq!(verdict, expected, "round {round}");
    }
    replicas.stop().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_id_missing_from_the_cached_snapshot_is_looked_up_before_denial() {
    let replicas = Replicas::start().await;
    let stale_revision = replicas.create_bot("A", "").await;
    let unknown_bot_verdict = replicas
        .get_verdict(1, create_check_at_revision(stale_revision, "A", "B"))
        .await;
    assert_eq!(unknown_bot_verdict, Verdict::Deny);
    replicas.create_bot("B", "A").await;
    let known_bot_verdict = replicas
        .get_verdict(1, create_check_at_revision(stale_revision, "A", "B"))
        .await;
    assert_eq!(known_bot_verdict, Verdict::Allow);
    replicas.stop().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn cached_checks_have_bounded_staleness() {
    let replicas = Replicas::start().await;
    replicas.create_bot("A", "").await;
    let stale_revision = replicas.create_bot("B", "A").await;
    let get_verdict =
        || replicas.get_verdict(1, create_check_at_revision(stale_revision, "A", "B"));
    assert_eq!(get_verdict().await, Verdict::Allow);
    replicas.move_bot(0, "B", "Root").await;
    let denial_future = async {
        while get_verdict().await == Verdict::Allow {
            sleep(Duration::from_millis(100)).await;
        }
    };
    let result = timeout(Duration::from_secs(30), denial_future).await;
    result.expect("replica 1 must observe the move within 30 s");
    replicas.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_channel_budget_holds_exactly_while_both_replicas_spawn() {
    let replicas = Replicas::start().await;
    channels::assert_a_fork_bomb_stops_at_its_budget(
        &replicas.routes.clone().map(ChannelTestClient),
    )
    .await;
    replicas.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn one_concurrent_reclaim_succeeds_across_replicas() {
    let replicas = Replicas::start().await;
    let clients = replicas.routes.clone().map(ChannelTestClient);
    channels::assert_timeout_fires_and_one_reclaim_succeeds(&clients).await;
    replicas.stop().await;
}
