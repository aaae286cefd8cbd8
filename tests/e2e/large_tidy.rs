//! A tidy that takes many commits on PostgreSQL, concurrently with other writes. `COPSE_TIDY_BOTS`
//! sets its size.

use std::{
    cell::Cell,
    env,
    time::{Duration, Instant},
};

use copse_proto::v1::{tree_service_client::TreeServiceClient, *};
use copse_tests::{Deployment, Storage, Topology, wait_until};
use tonic::{Request, transport::Channel};

type Client = TreeServiceClient<Channel>;

const DEFAULT_BOT_COUNT: usize = 4_000;
const JOBS: [(&str, &str); 4] = [
    ("Developer", "Writes and debugs backend code"),
    ("Designer", "Draws icons and page layouts"),
    ("Accountant", "Tracks invoices and the budget"),
    ("Writer", "Drafts articles and release notes"),
];
/// The maximum number of projects per department, which limits a department to 80,000 children.
const PROJECTS_PER_DEPARTMENT: usize = 20_000;

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_large_tidy_and_its_undo_commit_while_writes_are_acknowledged() {
    let bot_count = env::var("COPSE_TIDY_BOTS").map_or(DEFAULT_BOT_COUNT, |count| {
        count.parse().expect("COPSE_TIDY_BOTS is a number")
    });
    let project_count = bot_count / JOBS.len();
    let deployment = start_with_projects(project_count).await;
    let mut tree_client = Client::new(deployment.create_channel());

    let tidy_future = async { tree_client.clone().tidy(TidyRequest::default()).await };
    let first_lead = format!("{} Lead", build_project_name(0));
    let has_started = async || get_bot(&tree_client, &first_lead).await.is_some();
    let (tidy_response, revisions) =
        write_during(&tree_client, "tidy", tidy_future, has_started).await;
    let tidy_response = tidy_response.unwrap().into_inner();
    let action_count = tidy_response.reorg.unwrap().action_count as usize;
    assert!(action_count >= 5 * project_count, "{action_count}");
    assert_committed_before(&revisions, tidy_response.revision);
    for index in [0, project_count / 2, project_count - 1] {
        let project = build_project_name(index);
        let bot = get_bot(&tree_client, &format!("{project} Writer"))
            .await
            .unwrap();
        assert!(bot.path.contains(&format!("{project} Lead")), "{bot:?}");
    }

    let started_at = Instant::now();
    let second_response = tree_client.tidy(TidyRequest::default()).await.unwrap();
    println!("the next tidy took {:?}", started_at.elapsed());
    assert_eq!(second_response.into_inner().reorg, None);

    let undo_future = async {
        tree_client
            .clone()
            .undo_reorg(UndoReorgRequest::default())
            .await
    };
    let has_started = async || {
        let journal = tree_client.clone().list_reorgs(ListReorgsRequest {}).await;
        journal.unwrap().into_inner().reorgs[0].undone
    };
    let (undo_response, revisions) =
        write_during(&tree_client, "undo", undo_future, has_started).await;
    let undo_response = undo_response.unwrap().into_inner();
    assert_eq!(undo_response.kept_count, 0);
    assert_committed_before(&revisions, undo_response.revision);
    for index in [0, project_count / 2, project_count - 1] {
        let name = format!("{} Writer", build_project_name(index));
        assert_eq!(get_bot(&tree_client, &name).await.unwrap().depth, 3);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_large_tidy_matches_its_dry_run_and_survives_a_crash() {
    let mut deployment = start_with_projects(500).await;
    let mut tree_client = Client::new(deployment.create_channel());
    let first_lead = format!("{} Lead", build_project_name(0));
    let dry_run_response = tree_client
        .tidy(TidyRequest { dry_run: true })
        .await
        .unwrap();
    let expected = dry_run_response.into_inner().reorg.unwrap();
    assert_eq!(expected.id, "");
    assert_eq!(get_bot(&tree_client, &first_lead).await, None);

    let tidy_with_key = async |mut tree: Client| {
        let mut request = Request::new(TidyRequest::default());
        let key = "large-tidy".parse().unwrap();
        request.metadata_mut().insert("idempotency-key", key);
        tree.tidy(request).await.unwrap().into_inner()
    };
    tokio::select! {
        _ = tidy_with_key(tree_client.clone()) => panic!("the tidy ended before its first lead was visible"),
        lead = wait_until("the first lead", async || get_bot(&tree_client, &first_lead).await) => lead.unwrap(),
    };
    deployment.kill().unwrap();
    deployment.restart().await.unwrap();

    let tree_client = Client::new(deployment.create_channel());
    let response = tidy_with_key(tree_client.clone()).await;
    assert_eq!(tidy_with_key(tree_client.clone()).await, response);
    let actual = response.reorg.unwrap();
    assert_eq!(actual.action_count, expected.action_count);
    assert_eq!(actual.summary, expected.summary);
    let journal = tree_client.clone().list_reorgs(ListReorgsRequest {}).await;
    assert_eq!(journal.unwrap().into_inner().reorgs, [actual]);
}

/// Returns a word that is not in the role vocabulary, and so counts as a project name. Names sort
/// in the order of `index`.
fn build_project_name(index: usize) -> String {
    let letters = (0..4).rev().map(|digit| index / 26_usize.pow(digit) % 26);
    let letters: String = letters
        .map(|letter| char::from(b'a' + letter as u8))
        .collect();
    format!("Z{letters}q")
}

/// Starts a server whose project bots are ungrouped children of their departments.
async fn start_with_projects(project_count: usize) -> Deployment {
    let deployment =
        Deployment::start(Topology::OneProcess, Storage::create_postgres().await).await;
    let deployment = deployment.unwrap();
    let mut tree_client = Client::new(deployment.create_channel());
    let settings_request = UpdateSettingsRequest {
        max_children: Some(100_000),
        ..Default::default()
    };
    tree_client.update_settings(settings_request).await.unwrap();
    let departments =
        (0..project_count.div_ceil(PROJECTS_PER_DEPARTMENT)).map(|index| CreateChildRequest {
            name: format!("Group {index}"),
            role: format!("Group {index}"),
            parent: "Root".into(),
            ..Default::default()
        });
    let members = JOBS.iter().flat_map(|(job, role)| {
        (0..project_count).map(move |index| CreateChildRequest {
            name: format!("{} {job}", build_project_name(index)),
            role: (*role).into(),
            parent: format!("Group {}", index / PROJECTS_PER_DEPARTMENT),
            ..Default::default()
        })
    });
    for children in [departments.collect::<Vec<_>>(), members.collect()] {
        for batch in children.chunks(100) {
            let request = BatchCreateChildrenRequest {
                requests: batch.to_vec(),
            };
            tree_client.batch_create_children(request).await.unwrap();
        }
    }
    deployment
}

async fn get_bot(tree: &Client, name: &str) -> Option<Bot> {
    let request = GetBotRequest { bot: name.into() };
    let response = tree.clone().get_bot(request).await;
    response.ok()?.into_inner().bot
}

fn assert_committed_before(revisions: &[u64], last_revision: u64) {
    let earlier_revisions = revisions
        .iter()
        .filter(|revision| **revision < last_revision);
    assert!(
        earlier_revisions.count() >= 2,
        "{revisions:?}, {last_revision}"
    );
}

/// Registers bots sequentially until `call` completes. Returns the result of `call`, and the
/// revisions of the writes that were sent after `has_started` returned true.
async fn write_during<T>(
    tree: &Client,
    label: &str,
    call: impl Future<Output = T>,
    has_started: impl AsyncFn() -> bool,
) -> (T, Vec<u64>) {
    let started_at = Instant::now();
    let is_finished = Cell::new(false);
    let call = async {
        let result = call.await;
        is_finished.set(true);
        result
    };
    let write_future = async {
        let (mut revisions, mut latencies) = (Vec::new(), Vec::<Duration>::new());
        let mut is_started = false;
        while !is_finished.get() {
            is_started = is_started || has_started().await;
            let request = RegisterBotRequest {
                name: Some(format!("Guest {label} {}", latencies.len())),
                standalone: true,
                ..Default::default()
            };
            let sent_at = Instant::now();
            let response = tree.clone().register_bot(request).await.unwrap();
            latencies.push(sent_at.elapsed());
            revisions.extend(is_started.then_some(response.into_inner().revision));
        }
        latencies.sort();
        println!(
            "the {label} took {:?}, beside {} writes: median {:?}, longest {:?}",
            started_at.elapsed(),
            latencies.len(),
            latencies[latencies.len() / 2],
            latencies[latencies.len() - 1],
        );
        revisions
    };
    tokio::join!(call, write_future)
}
