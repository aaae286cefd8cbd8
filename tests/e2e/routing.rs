//! Card routing that depends on the tree service or the database.

use copse_proto::v1::{assign_card_request::Target, *};
use copse_tests::{Binary, Deployment, Storage, Topology};
use futures_util::future::join_all;
use tonic::Status;

use crate::api::{ApiClient, get_error_reason};

fn build_card(id: &str, title: &str, assignee: &str) -> Card {
    Card {
        id: id.into(),
        title: title.into(),
        assignee: assignee.into(),
        ..Default::default()
    }
}

impl ApiClient {
    /// Saves the factory workflows with one trigger each.
    async fn add_triggers(&self) {
        let templates = self
            .get_workflow_client()
            .list_templates(ListTemplatesRequest {})
            .await;
        let templates = templates.unwrap().into_inner().templates;
        for (mut workflow, trigger) in templates.into_iter().zip(["notice", "周报"]) {
            workflow.triggers = vec![trigger.into()];
            let request = SaveWorkflowRequest {
                workflow: Some(workflow),
                ..Default::default()
            };
            self.get_workflow_client()
                .save_workflow(request)
                .await
                .unwrap();
        }
    }

    async fn ingest_card(&self, card: Card) -> Result<IngestCardResponse, Status> {
        let request = IngestCardRequest { card: Some(card) };
        Ok(self
            .get_workflow_client()
            .ingest_card(request)
            .await?
            .into_inner())
    }

    async fn assign_card_to_bot(&self, id: &str, bot: &str) -> Result<String, ErrorReason> {
        let request = AssignCardRequest {
            card: Some(build_card(id, "", "")),
            target: Some(Target::Bot(bot.into())),
        };
        let response = self.get_workflow_client().assign_card(request).await;
        Ok(response
            .map_err(|status| get_error_reason(&status))?
            .into_inner()
            .bot_id)
    }

    /// Returns each open card as `id>target`, with a page size of one.
    async fn list_cards(&self) -> Vec<String> {
        let (mut cards, mut page_token) = (Vec::new(), String::new());
        loop {
            let request = ListCardsRequest {
                page_size: 1,
                page_token,
            };
            let page = self
                .get_workflow_client()
                .list_cards(request)
                .await
                .unwrap()
                .into_inner();
            for entry in page.cards {
                cards.push(format!(
                    "{}>{}{}",
                    entry.card.unwrap().id,
                    entry.workflow_id,
                    entry.bot_id
                ));
            }
            page_token = page.next_page_token;
            if page_token.is_empty() {
                return cards;
            }
        }
    }
}

#[tokio::test]
async fn cards_are_routed_to_local_bots_and_listed_on_sqlite() {
    assert_cards_are_routed_and_listed(Storage::create_sqlite().unwrap()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn cards_are_routed_to_local_bots_and_listed_on_postgres() {
    assert_cards_are_routed_and_listed(Storage::create_postgres().await).await;
}

async fn assert_cards_are_routed_and_listed(storage: Storage) {
    let mut deployment = Deployment::start(Topology::OneProcess, storage)
        .await
        .unwrap();
    let api = ApiClient::from_deployment(&deployment);
    assert!(api.list_cards().await.is_empty());
    api.add_triggers().await;
    api.create_child("Dev", "").await;
    for (card, bot) in [
        (build_card("a/1", "notice", "dev"), "Dev"),
        (build_card("b", "bot:nobody or bot:DEV", ""), "Dev"),
        (build_card("c", "bot:@Dev", "@Dev"), ""),
    ] {
        assert_eq!(api.ingest_card(card).await.unwrap().bot_id, bot);
    }
    let results = join_all((0..10).map(|_| api.ingest_card(build_card("d", "本周周报", "")))).await;
    assert_eq!(
        results
            .into_iter()
            .filter(|result| !result.as_ref().unwrap().already)
            .count(),
        1
    );
    assert_eq!(
        api.list_cards().await,
        ["a/1>Dev", "b>Dev", "c>", "d>weekly"]
    );

    assert_eq!(
        api.assign_card_to_bot("c", "@Dev").await,
        Err(ErrorReason::InvalidRequest)
    );
    assert_eq!(
        api.assign_card_to_bot("c", "Nobody").await,
        Err(ErrorReason::BotNotFound)
    );
    assert_eq!(
        api.assign_card_to_bot("z", "Dev").await,
        Err(ErrorReason::CardNotFound)
    );
    assert_eq!(api.assign_card_to_bot("c", "dev").await.unwrap(), "Dev");

    deployment.restart().await.unwrap();
    let api = ApiClient::from_deployment(&deployment);
    let ingest_response = api
        .ingest_card(build_card("c", "notice", ""))
        .await
        .unwrap();
    assert!(ingest_response.already && ingest_response.bot_id == "Dev");
    let remove_request = RemoveBotRequest { bot: "Dev".into() };
    api.get_tree_client()
        .remove_bot(remove_request)
        .await
        .unwrap();
    api.ingest_card(build_card("c", "notice", ""))
        .await
        .unwrap();
    let workflow = "weekly".into();
    api.get_workflow_client()
        .delete_workflow(DeleteWorkflowRequest { workflow })
        .await
        .unwrap();
    assert_eq!(api.list_cards().await[2..], ["c>delivery", "d>"]);
}

#[tokio::test]
async fn a_tree_that_is_down_fails_only_the_cards_that_depend_on_it() {
    let deployment = Deployment::start(Topology::ThreeProcesses, Storage::create_sqlite().unwrap());
    let mut deployment = deployment.await.unwrap();
    let api = ApiClient::from_deployment(&deployment);
    api.add_triggers().await;
    deployment
        .get_server_mut(Binary::Tree)
        .process
        .kill()
        .unwrap();
    let error = api
        .ingest_card(build_card("a", "notice", "Dev"))
        .await
        .unwrap_err();
    assert_eq!(get_error_reason(&error), ErrorReason::ServiceUnavailable);
    api.ingest_card(build_card("b", "workflow:weekly", "Dev"))
        .await
        .unwrap();
    api.ingest_card(build_card("c", "notice", ""))
        .await
        .unwrap();
    assert_eq!(api.list_cards().await, ["b>weekly", "c>delivery"]);
}

#[tokio::test]
async fn an_empty_or_oversized_card_is_rejected_with_its_field_name() {
    let deployment = Deployment::start_on_sqlite().await.unwrap();
    let api = ApiClient::from_deployment(&deployment);
    for (card, field) in [
        (build_card("", "notice", ""), "card.id:"),
        (build_card("a", " ", ""), "card:"),
        (build_card("a", &"周".repeat(501), ""), "card.title:"),
    ] {
        let error = api.ingest_card(card).await.unwrap_err();
        assert!(error.message().starts_with(field), "{error}");
    }
    assert!(api.list_cards().await.is_empty());
}
