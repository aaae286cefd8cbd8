//! A server with an organization of bots, and proportional numbers of workflows, runs, cards and channels.

use std::cell::{Cell, RefCell};

use anyhow::{Context, Result};
use copse_proto::v1::{TidyRequest, UpdateSettingsRequest, tree_service_client::TreeServiceClient};
use copse_tests::{Deployment, wait_until};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use super::{
    client::Client,
    operations::{TwoStepRun, build_two_step_workflow, open_channel, spawn_channel},
    response::{ANY, get_string},
};
use crate::{
    fixtures::{full_tree::FullTree, organization::Organization},
    store::Store,
};

/// The smallest number of bots that forms several teams.
pub const MIN_BOT_COUNT: usize = 40;
/// The number of orphaned channels. Each can be reclaimed only once.
pub const ORPHAN_COUNT: usize = 64;
const BOTS_PER_WORKFLOW: usize = 50;
const BOTS_PER_CHANNEL_TREE: usize = 4;
const CONCURRENCY: usize = 64;

pub struct Dataset {
    pub deployment: Deployment,
    pub client: Client,
    /// One entry per team member, in which only the bot's fields, such as `bot_id` and `role`, are
    /// set.
    members: Vec<Inputs>,
    /// The id and trigger of each workflow.
    workflows: Vec<(String, String)>,
    finished_run_ids: Vec<String>,
    waiting_run_ids: Vec<String>,
    /// The root channel's id, a child channel's id and that child's orchestrator, for each open
    /// channel tree.
    channel_trees: Vec<(String, String, String)>,
    closed_channel_ids: Vec<String>,
    orphan_channel_ids: RefCell<Vec<String>>,
    next_sequence_number: Cell<usize>,
}

/// The inputs of one run of a scenario: objects chosen at random from a [`Dataset`].
#[derive(Clone, Default)]
pub struct Inputs {
    /// A sequence number that is unique to this run of the scenario.
    pub number: usize,
    /// A word that differs in every run, and matches no role in the data set.
    pub nonce: String,
    pub root_id: String,
    /// The id of a team member, which `bot_name`, `role`, `project` and `lead_id` describe.
    pub bot_id: String,
    pub bot_name: String,
    pub role: String,
    pub project: String,
    pub lead_id: String,
    /// The id of a bot in a different team than `bot_id`.
    pub peer_id: String,
    pub workflow_id: String,
    /// The trigger of `workflow_id`.
    pub trigger: String,
    pub finished_run_id: String,
    /// The id of a run that no host polls for.
    pub waiting_run_id: String,
    /// The id of an open channel with the concepts `a` and `b`, each of which has a child channel.
    pub channel_id: String,
    /// The id of the child channel of the concept `a`.
    pub child_channel_id: String,
    /// The id of the agent that owns the concept `a`.
    pub agent: String,
    pub closed_channel_id: String,
    /// The id of a reclaimable channel. Only [`Dataset::sample_inputs_with_orphan`] sets this
    /// field.
    pub orphan_channel_id: String,
}

impl Dataset {
    pub async fn create(store: Store, bot_count: usize) -> Result<Self> {
        let deployment = store.start_server().await?;
        let client = Client::new(deployment.get_gateway());
        let channel = client.token.attach_to(deployment.create_channel());
        let organization = Organization::seed_bots(channel.clone(), bot_count).await?;
        let mut tree_client = TreeServiceClient::new(channel);
        tree_client.tidy(TidyRequest::default()).await?;
        // Raises `max_depth`, because the tidy fills every level and scenarios create teams under
        // any bot.
        let settings_request = UpdateSettingsRequest {
            max_depth: Some(12),
            ..Default::default()
        };
        tree_client.update_settings(settings_request).await?;
        let mut dataset = Self {
            deployment,
            client,
            members: list_members(&organization),
            workflows: Vec::new(),
            finished_run_ids: Vec::new(),
            waiting_run_ids: Vec::new(),
            channel_trees: Vec::new(),
            closed_channel_ids: Vec::new(),
            orphan_channel_ids: RefCell::default(),
            next_sequence_number: Cell::new(0),
        };
        dataset.seed_objects(bot_count).await?;
        Ok(dataset)
    }

    pub fn sample_inputs(&self) -> Inputs {
        let number = self
            .next_sequence_number
            .replace(self.next_sequence_number.get() + 1);
        let rng = &mut fastrand::Rng::with_seed(number as u64);
        let letters: String = (0..10).map(|_| rng.lowercase()).collect();
        let (workflow_id, trigger) = choose_or_default(rng, &self.workflows);
        let (channel_id, child_channel_id, agent) = choose_or_default(rng, &self.channel_trees);
        Inputs {
            number,
            nonce: format!("z{letters}x"),
            workflow_id,
            trigger,
            finished_run_id: choose_or_default(rng, &self.finished_run_ids),
            waiting_run_id: choose_or_default(rng, &self.waiting_run_ids),
            channel_id,
            child_channel_id,
            agent,
            closed_channel_id: choose_or_default(rng, &self.closed_channel_ids),
            ..choose_or_default(rng, &self.members)
        }
    }

    /// Like [`Self::sample_inputs`], but also consumes an orphaned channel, and waits until it is
    /// reclaimable.
    pub async fn sample_inputs_with_orphan(&self) -> Result<Inputs> {
        let channel_id = self.orphan_channel_ids.borrow_mut().pop();
        let channel_id = channel_id.context("all orphaned channels have been reclaimed")?;
        wait_until("an orphaned channel to become reclaimable", async || {
            let request = json!({"channel": channel_id, "concept": "root"});
            let expected = json!({"concept": {"reclaimable": true}});
            self.client
                .call_rpc("GetConcept", request, expected)
                .await
                .ok()
        })
        .await?;
        Ok(Inputs {
            orphan_channel_id: channel_id,
            ..self.sample_inputs()
        })
    }

    async fn seed_objects(&mut self, bot_count: usize) -> Result<()> {
        let workflow_count = bot_count.div_ceil(BOTS_PER_WORKFLOW);
        let tree_count = bot_count.div_ceil(BOTS_PER_CHANNEL_TREE);
        self.orphan_channel_ids = self
            .create_concurrently(ORPHAN_COUNT, open_orphan)
            .await?
            .into();
        self.workflows = self
            .create_concurrently(workflow_count, save_workflow)
            .await?;
        self.finished_run_ids = self.create_concurrently(bot_count, finish_run).await?;
        self.waiting_run_ids = self.create_concurrently(bot_count, ingest_card).await?;
        self.create_concurrently(bot_count, record_activity).await?;
        self.channel_trees = self
            .create_concurrently(tree_count, open_channel_tree)
            .await?;
        self.closed_channel_ids = self
            .create_concurrently(tree_count, create_closed_channel)
            .await?;
        Ok(())
    }

    /// Calls `create_object` `object_count` times concurrently, each time with new inputs.
    async fn create_concurrently<T>(
        &self,
        object_count: usize,
        create_object: impl AsyncFn(&Client, &Inputs) -> Result<T>,
    ) -> Result<Vec<T>> {
        stream::iter(0..object_count)
            .map(async |_| create_object(&self.client, &self.sample_inputs()).await)
            .buffer_unordered(CONCURRENCY)
            .try_collect()
            .await
    }
}

/// Returns a random element of `items`, or `T::default()` if `items` is empty, as it is during
/// seeding.
fn choose_or_default<T: Clone + Default>(rng: &mut fastrand::Rng, items: &[T]) -> T {
    rng.choice(items).cloned().unwrap_or_default()
}

fn list_members(organization: &Organization) -> Vec<Inputs> {
    let teams = &organization.teams;
    let mut members = Vec::new();
    for (team, next_team) in teams.iter().zip(teams.iter().cycle().skip(1)) {
        for (bot, peer) in team.members.iter().zip(&next_team.members) {
            members.push(Inputs {
                root_id: FullTree::get_bot_id(0),
                bot_id: bot.id.clone(),
                bot_name: bot.name.clone(),
                role: bot.role.clone(),
                project: team.project.clone(),
                lead_id: team.lead.id.clone(),
                peer_id: peer.id.clone(),
                ..Default::default()
            });
        }
    }
    members
}

async fn save_workflow(client: &Client, inputs: &Inputs) -> Result<(String, String)> {
    let mut workflow = build_two_step_workflow(&format!("flow-{}", inputs.number));
    workflow["name"] = format!("{} report", inputs.nonce).into();
    workflow["triggers"] = json!([inputs.nonce]);
    let request = json!({"workflow": workflow});
    let expected = json!({"workflow": {"id": ANY, "triggers": [ANY]}});
    let workflow = &client.call_rpc("SaveWorkflow", request, expected).await?["workflow"];
    Ok((
        get_string(&workflow["id"])?,
        get_string(&workflow["triggers"][0])?,
    ))
}

async fn finish_run(client: &Client, inputs: &Inputs) -> Result<String> {
    let run = TwoStepRun {
        workflow_id: &inputs.workflow_id,
        host_id: &format!("host-{}", inputs.number),
        task: json!({"title": format!("Sum up {}", inputs.project), "brief": inputs.role}),
        output: &inputs.role,
        last_reply: "It reads well.",
    };
    run.run_to_completion(client).await
}

/// Ingests a card and returns the id of its run, which never progresses because no host polls for
/// it.
async fn ingest_card(client: &Client, inputs: &Inputs) -> Result<String> {
    let request = json!({"card": {
        "id": format!("card-{}", inputs.number),
        "title": format!("{} needs a {}", inputs.project, inputs.trigger),
        "note": inputs.role,
    }});
    let expected = json!({"runId": ANY, "rule": "ROUTE_RULE_TRIGGER"});
    get_string(&client.call_rpc("IngestCard", request, expected).await?["runId"])
}

async fn record_activity(client: &Client, inputs: &Inputs) -> Result<()> {
    let usage = json!({"inputTokens": 900, "outputTokens": 80});
    let request = json!({"events": [{"botId": inputs.bot_id, "turnEnd": {"usage": usage}}]});
    let expected = json!({"unknownBotIds": []});
    client.call_rpc("RecordActivity", request, expected).await?;
    Ok(())
}

/// Opens four channels: a root, two children and a grandchild.
async fn open_channel_tree(client: &Client, inputs: &Inputs) -> Result<(String, String, String)> {
    let [editor, owner_a, owner_b] =
        ["editor", "a", "b"].map(|prefix| format!("{prefix}-{}", inputs.number));
    let goal = format!("Launch {}", inputs.project);
    let request = json!({"goal": goal, "spec": {"statusCadence": "86400s"}});
    let expected = json!({"channel": {"id": ANY, "orchestrator": ANY}});
    let response = client
        .with_caller(&editor)
        .call_rpc("OpenChannel", request, expected)
        .await?;
    let root_id = get_string(&response["channel"]["id"])?;

    let request = json!({"channel": root_id, "id": "a", "goal": inputs.role, "owner": owner_a});
    let expected = json!({"concept": {"owner": ANY}});
    let agent =
        get_string(&client.call_rpc("AddConcept", request, expected).await?["concept"]["owner"])?;
    let request = json!({"channel": root_id, "id": "b", "goal": inputs.role, "owner": owner_b});
    client.call_rpc("AddConcept", request, json!({})).await?;
    spawn_channel(&client.with_caller(&owner_b), &root_id, "b").await?;

    let client = client.with_caller(&owner_a);
    let child_id = spawn_channel(&client, &root_id, "a").await?;
    let request = json!({"channel": child_id, "id": "c", "goal": inputs.role});
    client.call_rpc("AddConcept", request, json!({})).await?;
    spawn_channel(&client, &child_id, "c").await?;
    Ok((root_id, child_id, agent))
}

async fn create_closed_channel(client: &Client, inputs: &Inputs) -> Result<String> {
    let channel_id = open_channel(
        client,
        json!({"goal": format!("Review {}", inputs.project)}),
    )
    .await?;
    let request = json!({
        "channel": channel_id,
        "concept": "root",
        "status": "CONCEPT_STATUS_DONE",
        "result": inputs.role,
    });
    client.call_rpc("FinishConcept", request, json!({})).await?;
    Ok(channel_id)
}

/// Opens a channel whose agent never sends a heartbeat.
async fn open_orphan(client: &Client, inputs: &Inputs) -> Result<String> {
    let client = client.with_caller(&format!("silent-{}", inputs.number));
    let goal = format!("Audit {}", inputs.project);
    open_channel(
        &client,
        json!({"goal": goal, "spec": {"statusCadence": "1s"}}),
    )
    .await
}
