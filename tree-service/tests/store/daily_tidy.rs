//! Tests of the daily tidy with two replicas on one PostgreSQL database.

use std::time::Duration;

use copse_runtime::Shutdown;
use copse_store::{Database, Store, testing};
use copse_tree_core::roster::{Caller, NewChild, Roster};
use tokio::time::sleep;
use tonic::Request;

const DAY: Duration = Duration::from_hours(24);

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn two_replicas_run_the_daily_tidy_exactly_once() {
    let (url, shutdown) = (
        testing::create_postgres_database().await,
        Shutdown::default(),
    );
    let open_replica = async || {
        let database = Database::connect_postgres(&url).await.unwrap();
        Store::<Roster>::open(database, shutdown.clone())
            .await
            .unwrap()
    };
    let replicas = [open_replica().await, open_replica().await];
    let call =
        copse_server::parse_call(&Request::new(copse_proto::v1::TidyRequest::default())).unwrap();

    let seed_write = replicas[0].write(&call, |roster, cx| {
        // The delay lets both replicas set their timers first.
        let due_at = cx.now() + Duration::from_secs(2);
        roster.run_transaction(cx, |transaction| {
            for name in ["Cooking", "Shopping", "Grocery", "Budget"] {
                let child = NewChild {
                    name: name.into(),
                    role: name.into(),
                    ..NewChild::default()
                };
                transaction.create_child(&Caller::Owner, &child)?;
            }
            transaction.reschedule_tidy(due_at);
            Ok(())
        })
    });
    seed_write.await.unwrap();

    let wait_for_tidy = async |replica: &Store<Roster>| {
        let has_run = |roster: &Roster| roster.list_reorgs().next().is_some();
        let wait_future = replica.wait_until(&call.namespace, Duration::from_secs(30), has_run);
        wait_future.await.unwrap();
    };
    tokio::join!(wait_for_tidy(&replicas[0]), wait_for_tidy(&replicas[1]));
    // Wait until both replicas have polled the database again.
    sleep(Duration::from_secs(2)).await;
    for replica in &replicas {
        let roster = replica.read(&call.namespace).await.unwrap();
        assert_eq!(
            roster.get_revision(),
            2,
            "expected 1 seed commit and 1 tidy commit"
        );
        let [reorg] = roster.list_reorgs().collect::<Vec<_>>()[..] else {
            panic!("expected exactly 1 reorg");
        };
        assert!(roster.find_bot("Life Lead").is_ok());
        assert_eq!(roster.get_next_tidy_time(), Some(reorg.created_at + DAY));
    }
    shutdown.finish().await;
    testing::drop_postgres_database(&url).await.unwrap();
}
