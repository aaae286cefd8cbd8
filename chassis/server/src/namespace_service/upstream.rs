//! The client of the next service's `NamespaceService`.

use std::time::Duration;

use copse_core::{Error, Namespace, Result};
use copse_proto::v1::{namespace_service_client::NamespaceServiceClient, *};
use copse_runtime::Routes;
use copse_store::{Replacement, ReplacementMode};
use tokio::{sync::mpsc, time::timeout};
use tonic::{Request, Status, metadata::MetadataValue};

/// Marks a call whose audit event the calling service records.
pub(super) const FORWARDED_HEADER: &str = "copse-forwarded";

/// The timeout of a call, and of each message of a stream.
const CALL_TIMEOUT: Duration = Duration::from_mins(1);
/// The timeout of a restore or deletion. The upstream service continues, and a retry waits again.
const REPLACEMENT_TIMEOUT: Duration = Duration::from_mins(5);

pub(super) struct Upstream(pub Routes);

impl Upstream {
    fn create_client(&self) -> NamespaceServiceClient<Routes> {
        NamespaceServiceClient::new(self.0.clone())
    }

    pub async fn list_namespaces(
        &self,
        first_name: &str,
        page_size: usize,
    ) -> Result<ListNamespacesResponse> {
        let request = ListNamespacesRequest {
            name: String::new(),
            page_size: page_size as i32,
            page_token: first_name.into(),
        };
        let response =
            await_response(CALL_TIMEOUT, self.create_client().list_namespaces(request)).await?;
        Ok(response.into_inner())
    }

    pub async fn export_namespace(
        &self,
        namespace: &Namespace,
        sender: &mpsc::Sender<BackUpNamespaceResponse>,
    ) -> Result<()> {
        let (mut client, request) = (
            self.create_client(),
            create_request(namespace, BackUpNamespaceRequest {}),
        );
        let mut blocks = await_response(CALL_TIMEOUT, client.back_up_namespace(request))
            .await?
            .into_inner();
        while let Some(block) = await_response(CALL_TIMEOUT, blocks.message()).await? {
            if sender.send_timeout(block, CALL_TIMEOUT).await.is_err() {
                return Err(Error::new(
                    ErrorReason::TimedOut,
                    "the client stopped reading the backup",
                ));
            }
        }
        Ok(())
    }

    pub async fn upload_block(
        &self,
        namespace: &Namespace,
        request: UploadBackupBlockRequest,
    ) -> Result<()> {
        let (mut client, request) = (self.create_client(), create_request(namespace, request));
        await_response(CALL_TIMEOUT, client.upload_backup_block(request))
            .await
            .map(drop)
    }

    pub async fn replace_namespace(&self, replacement: Replacement) -> Result<()> {
        let Replacement {
            namespace,
            operation_id,
            mode,
            ..
        } = replacement;
        let mut client = self.create_client();
        if mode == ReplacementMode::Delete {
            let name = namespace.to_string();
            let request = create_request(&namespace, DeleteNamespaceRequest { name, operation_id });
            return await_response(REPLACEMENT_TIMEOUT, client.delete_namespace(request))
                .await
                .map(drop);
        }
        let replace = mode == ReplacementMode::Restore;
        let request = create_request(
            &namespace,
            RestoreNamespaceRequest {
                operation_id,
                replace,
            },
        );
        await_response(REPLACEMENT_TIMEOUT, client.restore_namespace(request))
            .await
            .map(drop)
    }
}

fn create_request<T>(namespace: &Namespace, message: T) -> Request<T> {
    let mut request = copse_runtime::create_request(namespace, message);
    request
        .metadata_mut()
        .insert(FORWARDED_HEADER, MetadataValue::from_static("1"));
    request
}

/// Awaits `response`. An error keeps its reason, unless that concerns this service's own token.
async fn await_response<T>(
    duration: Duration,
    response: impl Future<Output = Result<T, Status>>,
) -> Result<T> {
    let status = match timeout(duration, response).await {
        Ok(Ok(response)) => return Ok(response),
        Ok(Err(status)) => status,
        Err(_) => Status::unavailable(format!("no response in {duration:?}")),
    };
    Err(match Error::get_reason(&status) {
        Some(reason) if status.code() != tonic::Code::Unauthenticated => {
            Error::new(reason, status.message())
        }
        _ => Error::new(
            ErrorReason::ServiceUnavailable,
            format!("the tree service failed: {}; retry", status.message()),
        ),
    })
}
