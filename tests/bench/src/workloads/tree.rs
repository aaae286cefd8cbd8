//! The latency of changes and searches on a large roster, one call at a time.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use copse_proto::v1::{
    Bot, CreateChildRequest, FindBotsRequest, ListBotsRequest, MoveBotRequest, RegisterBotRequest,
    RemoveBotRequest, TidyRequest, tree_service_client::TreeServiceClient,
};
use copse_tests::{AuthorizedChannel, Token};
use tonic::{Response, Status};

use crate::{
    context::BenchContext,
    fixtures::{
        full_tree::FullTree,
        organization::{Organization, Team},
    },
    measure::get_median,
    process_stats::read_peak_memory,
    report::table::{Table, format_count, format_duration, format_megabytes},
};

const NEW_ROLE: &str = "Deploys each release and watches the rollout";

/// The name of each call, and its target latency in milliseconds at the default size.
const CALLS: [(&str, u64); 6] = [
    ("create", 2),
    ("find", 2),
    ("move", 2),
    ("register", 2),
    ("first tidy", 100),
    ("next tidy", 100),
];

pub async fn measure_tree(context: &BenchContext) -> Result<Table> {
    let calls = CALLS.map(|(name, _)| name);
    let headings = [&["", "bots"][..], &calls, &["memory"]].concat();
    let mut table = Table::new("One call on a large roster", &headings);
    for &store in &context.stores {
        let mut baseline: Option<[Duration; 6]> = None;
        for bot_count in
            [1, 10].map(|factor| context.scale_size(factor * FullTree::DEFAULT.bot_count))
        {
            context.cpus.use_both_cpus()?;
            let deployment = store.start_server().await?;
            let fixture = Fixture {
                organization: Organization::seed_bots(
                    deployment.create_channel_as(&Token::new_owner()),
                    bot_count,
                )
                .await?,
                tree_client: TreeServiceClient::new(
                    deployment.create_channel_as(&Token::new_owner()),
                ),
            };
            let latencies = [
                fixture
                    .measure_median(context, Fixture::time_create)
                    .await?,
                fixture.measure_median(context, Fixture::time_find).await?,
                fixture.measure_median(context, Fixture::time_move).await?,
                fixture
                    .measure_median(context, Fixture::time_register)
                    .await?,
                fixture.time_first_tidy().await?,
                fixture
                    .measure_median(context, Fixture::time_next_tidy)
                    .await?,
            ];
            for (index, (name, limit_ms)) in CALLS.into_iter().enumerate() {
                let (targets, latency) = (&context.targets, latencies[index]);
                match baseline {
                    None => targets
                        .define_target(store, format!("tree: {name}"))
                        .check_max_duration(Duration::from_millis(limit_ms), latency),
                    Some(baseline) => targets
                        .define_target(store, format!("tree: {name}, on 10× the bots"))
                        .check_max_ratio(12.0, latency.div_duration_f64(baseline[index])),
                }
            }
            baseline = Some(latencies);
            let mut row = vec![store.to_string(), format_count(bot_count as f64)];
            row.extend(latencies.map(format_duration));
            row.push(format_megabytes(read_peak_memory(
                deployment.get_gateway(),
            )?));
            table.add_row(row);
        }
    }
    Ok(table)
}

/// A seeded server. Each `time_*` method times one call and verifies its response. Repeatable
/// methods also undo their change.
struct Fixture {
    organization: Organization,
    tree_client: TreeServiceClient<AuthorizedChannel>,
}

impl Fixture {
    /// Repeats `operation` on random pairs of distinct teams, and returns its median latency.
    async fn measure_median(
        &self,
        context: &BenchContext,
        operation: impl AsyncFn(&Self, [&Team; 2]) -> Result<Duration>,
    ) -> Result<Duration> {
        let (teams, mut rng) = (&self.organization.teams, fastrand::Rng::with_seed(1));
        let deadline = Instant::now() + context.duration;
        let mut latencies = Vec::new();
        while latencies.len() < context.round_count || Instant::now() < deadline {
            let first_index = rng.usize(..teams.len());
            let second_index = (first_index + rng.usize(1..teams.len())) % teams.len();
            latencies.push(operation(self, [&teams[first_index], &teams[second_index]]).await?);
        }
        Ok(get_median(latencies))
    }

    async fn time_create(&self, [team, _]: [&Team; 2]) -> Result<Duration> {
        let request = CreateChildRequest {
            name: format!("{} Release", team.project),
            role: NEW_ROLE.into(),
            ..Default::default()
        };
        let (response, latency) = time_call(self.tree_client.clone().create_child(request)).await?;
        ensure!(!response.reused, "a new role was reused");
        self.remove_bot(verify_parent(response.bot, team)?).await?;
        Ok(latency)
    }

    async fn time_register(&self, [team, _]: [&Team; 2]) -> Result<Duration> {
        let request = RegisterBotRequest {
            name: Some(format!("{} Release", team.project)),
            role: Some(NEW_ROLE.into()),
            ..Default::default()
        };
        let (response, latency) = time_call(self.tree_client.clone().register_bot(request)).await?;
        self.remove_bot(verify_parent(response.bot, team)?).await?;
        Ok(latency)
    }

    async fn time_find(&self, [team, _]: [&Team; 2]) -> Result<Duration> {
        let expected_bot = team.members.last().context("the team is empty")?;
        let request = FindBotsRequest {
            query: expected_bot.name.to_lowercase(),
            ..Default::default()
        };
        let (response, latency) = time_call(self.tree_client.clone().find_bots(request)).await?;
        let first_id = response.bots.first().map(|bot| &bot.id);
        ensure!(
            first_id == Some(&expected_bot.id),
            "{} is not the first match",
            expected_bot.name
        );
        ensure!(
            response.total as usize > team.members.len(),
            "{} matches, expected more than {}",
            response.total,
            team.members.len()
        );
        Ok(latency)
    }

    /// Moves the last member of `source_team` to `target_team`. That member has no duplicate, which
    /// matters because a tidy does not merge a moved bot.
    async fn time_move(&self, [source_team, target_team]: [&Team; 2]) -> Result<Duration> {
        let bot = source_team.members.last().context("the team is empty")?;
        let build_request = |team: &Team| MoveBotRequest {
            bot: bot.id.clone(),
            parent: team.lead.id.clone(),
        };
        let (response, latency) = time_call(
            self.tree_client
                .clone()
                .move_bot(build_request(target_team)),
        )
        .await?;
        verify_parent(response.bot, target_team)?;
        self.tree_client
            .clone()
            .move_bot(build_request(source_team))
            .await?;
        Ok(latency)
    }

    /// Times a tidy that merges the duplicates and regroups the teams. It is not repeatable.
    async fn time_first_tidy(&self) -> Result<Duration> {
        let mut tree_client = self.tree_client.clone();
        let (_, latency) = time_call(tree_client.tidy(TidyRequest::default())).await?;
        let response = tree_client.list_bots(ListBotsRequest::default()).await?;
        let (merged_count, expected_count) = (
            response.get_ref().archived_count,
            self.organization.duplicate_count,
        );
        ensure!(
            merged_count as usize == expected_count,
            "merged {merged_count} bots, expected {expected_count}"
        );
        Ok(latency)
    }

    async fn time_next_tidy(&self, _: [&Team; 2]) -> Result<Duration> {
        let (response, latency) =
            time_call(self.tree_client.clone().tidy(TidyRequest::default())).await?;
        let summary = response.reorg.map(|reorg| reorg.summary);
        ensure!(
            summary.is_none(),
            "a repeated tidy changed the tree: {summary:?}"
        );
        Ok(latency)
    }

    async fn remove_bot(&self, bot: Bot) -> Result<()> {
        let request = RemoveBotRequest { bot: bot.id };
        self.tree_client.clone().remove_bot(request).await?;
        Ok(())
    }
}

async fn time_call<T>(
    call: impl Future<Output = Result<Response<T>, Status>>,
) -> Result<(T, Duration)> {
    let start_time = Instant::now();
    let response = call.await?;
    Ok((response.into_inner(), start_time.elapsed()))
}

fn verify_parent(bot: Option<Bot>, team: &Team) -> Result<Bot> {
    let bot = bot.context("the response has no bot")?;
    let (path, lead) = (&bot.path, &team.lead.name);
    ensure!(
        bot.parent_id == team.lead.id,
        "{path:?} is not under {lead}"
    );
    Ok(bot)
}
