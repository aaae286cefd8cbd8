//! Clients that race to spawn more channels than a budget allows.

use copse_core::Error;
use copse_proto::v1::{
    Channel, ChannelSpec, ConceptStatus, ErrorReason, channel_service_client::ChannelServiceClient,
};
use futures_util::future::join_all;

use super::Load;
use crate::faults::{history::Race, retrying_client::rpc};

/// The channel budget of each tree, including the root channel.
pub const MAX_CHANNELS: u32 = 3;
const CONCEPTS: [&str; 4] = ["north", "east", "south", "west"];

impl Load {
    pub(super) async fn race_for_channel_budget(&self) {
        let spec = ChannelSpec {
            max_channels: Some(MAX_CHANNELS),
            ..Default::default()
        };
        let open_call = rpc!(
            self.tree_client,
            write,
            ChannelServiceClient::open_channel,
            OpenChannelRequest {
                goal: "Survey the land",
                spec: spec
            }
        );
        let root = open_call.await.unwrap().channel.unwrap();
        let winners = join_all(CONCEPTS.map(|concept| self.spawn_channel(&root.id, concept))).await;
        let finish_call = rpc!(
            self.tree_client,
            write,
            ChannelServiceClient::finish_concept,
            FinishConceptRequest {
                channel: &root.id,
                concept: root.root_concept,
                status: ConceptStatus::Abandoned,
            }
        );
        finish_call.await.unwrap();
        let winners = winners.into_iter().flatten().collect();
        self.borrow_history().spawn_races.push(Race {
            parent: root.id,
            winners,
        });
    }

    /// Adds `concept` and spawns a channel for it. Returns the child's id, or `None` if the budget
    /// is exhausted.
    async fn spawn_channel(&self, channel: &str, concept: &str) -> Option<String> {
        let add_call = rpc!(
            self.tree_client,
            write,
            ChannelServiceClient::add_concept,
            AddConceptRequest {
                channel: channel,
                id: concept,
                goal: concept
            }
        );
        add_call.await.unwrap();
        let spawn_call = rpc!(
            self.tree_client,
            write,
            ChannelServiceClient::spawn_channel,
            SpawnChannelRequest {
                channel: channel,
                concept: concept
            }
        );
        match spawn_call.await {
            Ok(response) => Some(response.channel.unwrap().id),
            Err(status) if Error::get_reason(&status) == Some(ErrorReason::BudgetExhausted) => None,
            Err(status) => panic!("spawning from {channel}: {status}"),
        }
    }

    pub(super) async fn read_channels(&self) -> Vec<Channel> {
        let root_ids: Vec<_> = self
            .borrow_history()
            .spawn_races
            .iter()
            .map(|race| race.parent.clone())
            .collect();
        let mut channels = Vec::new();
        for root in root_ids {
            let lineage_call = rpc!(
                self.tree_client,
                call,
                ChannelServiceClient::get_lineage,
                GetLineageRequest { channel: root }
            );
            channels.extend(lineage_call.await.unwrap().channels);
        }
        channels
    }
}
