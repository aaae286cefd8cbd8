//! An in-process tree service, with helpers for calling it.

use std::fmt::Debug;

use copse_core::Error;
use copse_proto::v1::{
    lease_service_client::LeaseServiceClient, policy_service_client::PolicyServiceClient,
    tree_service_client::TreeServiceClient, *,
};
use copse_runtime::{Routes, Shutdown};
use copse_store::Database;
use tempfile::TempDir;
use tonic::{Request, Status};

use crate::channels::ChannelTestClient;

pub struct TestService {
    routes: Routes,
    shutdown: Shutdown,
    database: Database,
    data_directory: TempDir,
}

impl TestService {
    pub async fn start() -> Self {
        Self::open(TempDir::new().unwrap()).await
    }

    pub async fn restart(self) -> Self {
        let Self {
            routes,
            shutdown,
            database,
            data_directory,
        } = self;
        shutdown.finish().await;
        database.close().await;
        drop((routes, database));
        Self::open(data_directory).await
    }

    async fn open(data_directory: TempDir) -> Self {
        let shutdown = Shutdown::default();
        let database = Database::open_sqlite(&data_directory.path().join("tree.db"))
            .await
            .unwrap();
        let routes = copse_tree::open_service(
            database.clone(),
            None,
            &Default::default(),
            shutdown.clone(),
        )
        .await
        .unwrap();
        Self {
            routes,
            shutdown,
            database,
            data_directory,
        }
    }

    pub fn begin_shutdown(&self) {
        self.shutdown.begin();
    }

    pub fn create_tree_client(&self) -> TreeServiceClient<Routes> {
        TreeServiceClient::new(self.routes.clone())
    }

    pub fn create_policy_client(&self) -> PolicyServiceClient<Routes> {
        PolicyServiceClient::new(self.routes.clone())
    }

    pub fn create_channel_client(&self) -> ChannelTestClient {
        ChannelTestClient(self.routes.clone())
    }

    pub fn create_lease_client(&self) -> LeaseServiceClient<Routes> {
        LeaseServiceClient::new(self.routes.clone())
    }

    pub async fn create_bot(&self, name: &str, parent: &str) -> Bot {
        let response = self
            .create_tree_client()
            .create_child(create_child_request(name, parent))
            .await;
        response.unwrap().into_inner().bot.unwrap()
    }

    /// Registers a bot with a maximum-length prompt. Twelve such bots exceed a client's message
    /// size limit.
    pub async fn register_with_longest_prompt(&self, name: &str) {
        let request = RegisterBotRequest {
            name: Some(name.into()),
            prompt: Some("🌳".repeat(100_000)),
            ..Default::default()
        };
        self.create_tree_client()
            .register_bot(request)
            .await
            .unwrap();
    }

    pub async fn get_bot(&self, bot: &str) -> Bot {
        let response = self
            .create_tree_client()
            .get_bot(GetBotRequest { bot: bot.into() })
            .await;
        response.unwrap().into_inner().bot.unwrap()
    }

    /// Returns every page of `ListBots`.
    pub async fn list_bot_pages(&self, page_size: i32) -> Vec<Vec<Bot>> {
        let (mut pages, mut page_token) = (Vec::new(), String::new());
        loop {
            let request = ListBotsRequest {
                page_size,
                page_token,
                archived: false,
            };
            let page = self
                .create_tree_client()
                .list_bots(request)
                .await
                .unwrap()
                .into_inner();
            pages.push(page.bots);
            page_token = page.next_page_token;
            if page_token.is_empty() {
                return pages;
            }
        }
    }
}

pub fn create_child_request(name: &str, parent: &str) -> CreateChildRequest {
    CreateChildRequest {
        name: name.into(),
        role: "Helps".into(),
        parent: parent.into(),
        id: String::new(),
    }
}

pub fn create_request_as<T>(caller: &str, message: T) -> Request<T> {
    let mut request = Request::new(message);
    request
        .metadata_mut()
        .insert("copse-caller", caller.parse().unwrap());
    request
}

#[track_caller]
pub fn get_error_reason<T: Debug>(result: Result<T, Status>) -> ErrorReason {
    Error::get_reason(&result.unwrap_err()).unwrap()
}

#[track_caller]
pub fn assert_invalid_field<T: Debug>(result: Result<T, Status>, field: &str) {
    let status = result.unwrap_err();
    assert_eq!(
        Error::get_reason(&status),
        Some(ErrorReason::InvalidRequest)
    );
    assert!(
        status.message().starts_with(&format!("{field}: ")),
        "{status}"
    );
}
