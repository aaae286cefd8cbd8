//! The tree service's clients: one client moves a bot and calls `CheckSend` for it, and several
//! race to fill a parent's capacity.

use copse_core::Error;
use copse_proto::v1::{
    Bot, CheckSendResponse, ErrorReason, Verdict, policy_service_client::PolicyServiceClient,
    tree_service_client::TreeServiceClient,
};
use futures_util::future::join_all;

use super::Load;
use crate::faults::{
    history::{Placement, Race, SendCheck},
    retrying_client::rpc,
};

pub const MAX_CHILDREN: u32 = 3;
/// The roles are unrelated, so that `CreateChild` does not reuse one bot for another role.
const COMPETING_ROLES: [&str; 5] = ["baker", "welder", "pilot", "nurse", "tailor"];
const PARENT_IDS: [&str; 2] = ["farmer", "judge"];
const MOVED_BOT_ID: &str = "courier";

impl Load {
    pub(super) async fn prepare_bots(&self) {
        let update_call = rpc!(
            self.tree_client,
            write,
            TreeServiceClient::update_settings,
            UpdateSettingsRequest {
                max_children: MAX_CHILDREN
            }
        );
        update_call.await.unwrap();
        self.register_root("top").await;
        for (id, parent) in [
            (PARENT_IDS[0], "top"),
            (PARENT_IDS[1], "top"),
            (MOVED_BOT_ID, "top"),
        ] {
            self.create_child(id, id, parent).await.unwrap();
        }
    }

    /// Moves `MOVED_BOT_ID` between the two `PARENT_IDS`, and records `CheckSend` results for it.
    /// Every replica must reflect the move immediately (read-after-write).
    pub(super) async fn move_bot_and_check_sends(&self) {
        let move_count = self.borrow_history().moves.len();
        let (parent, previous_parent) =
            (PARENT_IDS[move_count % 2], PARENT_IDS[(move_count + 1) % 2]);
        let move_call = rpc!(
            self.tree_client,
            write,
            TreeServiceClient::move_bot,
            MoveBotRequest {
                bot: MOVED_BOT_ID,
                parent: parent
            }
        );
        let revision = move_call.await.unwrap().revision;

        let run_send_check = async |(sender, expected, at_least_revision)| SendCheck {
            move_revision: revision,
            expected,
            response: self
                .check_send(sender, MOVED_BOT_ID, at_least_revision)
                .await,
        };
        let checks = [None, Some(revision)]
            .into_iter()
            .flat_map(|at_least_revision| {
                [
                    (parent, Verdict::Allow, at_least_revision),
                    (previous_parent, Verdict::Deny, at_least_revision),
                ]
            });
        let checks = join_all(checks.map(run_send_check)).await;
        let mut history = self.borrow_history();
        history.checks.extend(checks);
        history.moves.push(Placement {
            revision,
            bot: MOVED_BOT_ID.into(),
            parent: parent.into(),
        });
    }

    pub(super) async fn race_for_capacity(&self) {
        let race_index = self.borrow_history().bot_races.len();
        let parent = format!("root-{race_index}");
        self.register_root(&parent).await;
        let create_competitor = async |role| {
            self.create_child(&format!("{role}-{race_index}"), role, &parent)
                .await
        };
        let winners = join_all(COMPETING_ROLES.map(create_competitor)).await;
        let winners = winners.into_iter().flatten().collect();
        self.borrow_history()
            .bot_races
            .push(Race { parent, winners });
    }

    pub(super) async fn check_send(
        &self,
        sender: &str,
        target: &str,
        at_least_revision: Option<u64>,
    ) -> CheckSendResponse {
        let check_call = rpc!(
            self.tree_client,
            call,
            PolicyServiceClient::check_send,
            CheckSendRequest {
                sender: sender,
                target: target,
                at_least_revision: at_least_revision
            }
        );
        check_call.await.unwrap()
    }

    pub(super) async fn read_bots(&self) -> Vec<Bot> {
        let (mut bots, mut page_token) = (Vec::new(), String::new());
        loop {
            let list_call = rpc!(
                self.tree_client,
                call,
                TreeServiceClient::list_bots,
                ListBotsRequest {
                    page_token: page_token
                }
            );
            let page = list_call.await.unwrap();
            bots.extend(page.bots);
            page_token = page.next_page_token;
            if page_token.is_empty() {
                return bots;
            }
        }
    }

    async fn register_root(&self, id: &str) {
        let register_call = rpc!(
            self.tree_client,
            write,
            TreeServiceClient::register_bot,
            RegisterBotRequest {
                id: id,
                name: id.to_owned(),
                root: true
            }
        );
        register_call.await.unwrap();
    }

    /// Creates a child of `parent`. Returns `None` if `parent` is full.
    async fn create_child(&self, id: &str, role: &str, parent: &str) -> Option<Placement> {
        let create_call = rpc!(
            self.tree_client,
            write,
            TreeServiceClient::create_child,
            CreateChildRequest {
                id: id,
                name: id,
                role: role,
                parent: parent
            }
        );
        match create_call.await {
            Ok(response) => Some(Placement {
                revision: response.revision,
                bot: id.into(),
                parent: parent.into(),
            }),
            Err(status) if Error::get_reason(&status) == Some(ErrorReason::LevelFull) => None,
            Err(status) => panic!("creating {id}: {status}"),
        }
    }
}
