//! `copse restore`: verifies a backup file, then uploads and restores one namespace at a time.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{BufReader, Seek},
    path::PathBuf,
};

use anyhow::{Context, Error, Result, ensure};
use clap::Args;
use copse_client::format::format_count;
use copse_core::{Namespace, pagination::MAX_PAGE_SIZE};
use copse_proto::v1::{
    NamespaceInfo, RestoreNamespaceRequest, RestoreRevocationsRequest, Revocation,
    UploadBackupBlockRequest,
};
use serde_json::json;
use tonic::Status;

use super::{
    MIN_BLOCK_TIMEOUT, applies_to,
    file::{BackupReader, Frame},
};
use crate::cli::{
    connection::Clients,
    error::Hint,
    namespace::{call_with_retries, create_client, list_namespaces},
    output::{self, Page},
};

/// The number of leading checksum bytes with which each operation id starts.
const FILE_ID_BYTES: usize = 12;
const MAX_LISTED_CONFLICTS: usize = 10;

#[derive(Args)]
pub struct RestoreArgs {
    /// A file from `copse backup`
    file: PathBuf,

    /// Replace namespaces that have data. Everything in them that the backup lacks is lost
    #[arg(long)]
    replace: bool,
}

/// What a verified file holds for the selected namespaces.
#[derive(Default)]
struct Contents {
    /// Identifies the file in operation ids, so that a repeated command recognizes its earlier work.
    file_id: String,
    namespaces: Vec<Namespace>,
    revocations: Vec<Revocation>,
}

/// What to do with one namespace.
enum Action {
    Restore,
    /// Wait for the restore of this file that has this operation id, or confirm that it has ended.
    Finish(String),
}

pub async fn run_restore(args: RestoreArgs, clients: &Clients) -> Result<()> {
    let (file_name, selected_namespace) = (
        args.file.display(),
        clients.client_args.get_selected_namespace(),
    );
    let create_file_error =
        |cause: Error| Status::invalid_argument(format!("cannot restore {file_name}: {cause:#}"));
    let mut file = File::open(&args.file).map_err(|cause| create_file_error(cause.into()))?;
    let contents =
        verify_file(&mut file, selected_namespace.as_ref()).map_err(create_file_error)?;
    let infos = list_namespaces(clients, selected_namespace.as_ref()).await?;
    let mut actions = plan_actions(&contents, infos, args.replace)?;

    // Revocations are first, so that no revoked token ever reaches the restored data.
    restore_revocations(clients, contents.revocations).await?;
    let mut reader = BackupReader::new(BufReader::new(&file))?;
    let (mut restored_names, mut skipped_names) = (Vec::new(), Vec::new());
    let mut frame = reader.read_frame()?;
    while let Some(current_frame) = frame {
        let Frame::Namespace(namespace) = current_frame else {
            frame = reader.read_frame()?;
            continue;
        };
        let Some(action) = actions.remove(&namespace) else {
            frame = reader.read_frame()?;
            continue;
        };
        let describe_failure = || format!("cannot restore namespace {namespace}");
        let (operation_id, names, line);
        if let Action::Finish(earlier_id) = action {
            (operation_id, names) = (earlier_id, &mut skipped_names);
            line = format!("Namespace {namespace} was already restored from this file.");
            frame = reader.read_frame()?;
        } else {
            (operation_id, names) = (
                format!("{}-{:016x}", contents.file_id, fastrand::u64(..)),
                &mut restored_names,
            );
            line = format!("Restored namespace {namespace}.");
            frame = upload_blocks(clients, &mut reader, &namespace, &operation_id)
                .await
                .with_context(describe_failure)?;
        }
        let request = RestoreNamespaceRequest {
            operation_id,
            replace: args.replace,
        };
        let client = create_client(&clients.api, &namespace);
        call_with_retries(async || client.clone().restore_namespace(request.clone()).await)
            .await
            .with_context(describe_failure)?;
        names.push(namespace.to_string());
        if !clients.is_json {
            Page::from_line(line).print()?;
        }
    }
    if clients.is_json {
        return output::print_json(
            &json!({"restored": restored_names, "alreadyRestored": skipped_names}),
        );
    }
    Page::default()
        .with_hint_if(
            contents.namespaces.is_empty(),
            "The backup has no namespace.",
        )
        .with_hint_if(
            !skipped_names.is_empty(),
            "--replace restores a namespace again.",
        )
        .print()
}

/// Reads the whole of `file`, and rewinds it.
fn verify_file(file: &mut File, selected_namespace: Option<&Namespace>) -> Result<Contents> {
    ensure!(file.metadata()?.is_file(), "it is not a regular file");
    let (mut reader, mut contents) = (
        BackupReader::new(BufReader::new(&*file))?,
        Contents::default(),
    );
    while let Some(frame) = reader.read_frame()? {
        match frame {
            Frame::Namespace(namespace)
                if selected_namespace.is_none_or(|selected| *selected == namespace) =>
            {
                contents.namespaces.push(namespace);
            }
            Frame::Revocation(revocation) if applies_to(&revocation, selected_namespace) => {
                contents.revocations.push(revocation);
            }
            _ => {}
        }
    }
    let digest = reader.get_digest();
    contents.file_id = digest.as_ref()[..FILE_ID_BYTES]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    if let Some(namespace) = selected_namespace {
        ensure!(
            !contents.namespaces.is_empty(),
            "it has no namespace {namespace}"
        );
    }
    file.rewind()?;
    Ok(contents)
}

/// Fails if any namespace would lose data without `may_replace`. `infos` describes the server.
fn plan_actions(
    contents: &Contents,
    infos: Vec<NamespaceInfo>,
    may_replace: bool,
) -> Result<BTreeMap<Namespace, Action>> {
    let infos: BTreeMap<_, _> = infos
        .into_iter()
        .map(|info| (info.name.clone(), info))
        .collect();
    let (mut actions, mut conflicts) = (BTreeMap::new(), Vec::new());
    for namespace in &contents.namespaces {
        let info = infos.get(namespace.as_str()).cloned().unwrap_or_default();
        let is_from_file = info.last_operation_id.starts_with(&contents.file_id);
        let action = if is_from_file && (info.locked || (info.has_data && !may_replace)) {
            Action::Finish(info.last_operation_id)
        } else {
            conflicts.extend((info.has_data && !may_replace).then(|| namespace.as_str()));
            Action::Restore
        };
        actions.insert(namespace.clone(), action);
    }
    if conflicts.is_empty() {
        return Ok(actions);
    }
    let names = conflicts[..conflicts.len().min(MAX_LISTED_CONFLICTS)].join(", ");
    let message = format!(
        "nothing was restored, because the server already has data in {}: {names}",
        format_count(conflicts.len(), "namespace")
    );
    let hint = "Add --replace to discard that data, or select another namespace with --namespace.";
    Err(Error::new(Status::failed_precondition(message)).context(Hint(hint.into())))
}

async fn restore_revocations(clients: &Clients, mut revocations: Vec<Revocation>) -> Result<()> {
    let claims = clients.client_args.decode_claims();
    if claims.is_some_and(|claims| claims.namespace.is_some()) {
        let skipped_count = revocations
            .extract_if(.., |revocation| revocation.namespace.is_empty())
            .count();
        if skipped_count > 0 {
            output::print_stderr(format!(
                "warning: not restoring {} for all namespaces, because this token is for one",
                format_count(skipped_count, "token revocation")
            ));
        }
    }
    for page in revocations.chunks(MAX_PAGE_SIZE) {
        let request = RestoreRevocationsRequest {
            revocations: page.to_vec(),
        };
        call_with_retries(async || {
            clients
                .get_tree_client()
                .restore_revocations(request.clone())
                .await
        })
        .await
        .context("cannot restore the token revocations")?;
    }
    Ok(())
}

/// Uploads the blocks of `namespace`, which are next in `reader`. Returns the frame that follows them.
async fn upload_blocks(
    clients: &Clients,
    reader: &mut BackupReader<BufReader<&File>>,
    namespace: &Namespace,
    operation_id: &str,
) -> Result<Option<Frame>> {
    let client = create_client(
        &clients
            .api
            .with_timeout(clients.timeout.max(MIN_BLOCK_TIMEOUT)),
        namespace,
    );
    let mut request = UploadBackupBlockRequest {
        operation_id: operation_id.into(),
        ..Default::default()
    };
    loop {
        match reader.read_frame()? {
            Some(Frame::Core(name)) => (request.core, request.block_index) = (name, 0),
            Some(Frame::Block(data)) => {
                request.data = data;
                call_with_retries(async || {
                    client.clone().upload_backup_block(request.clone()).await
                })
                .await?;
                request.block_index += 1;
            }
            next_frame => return Ok(next_frame),
        }
    }
}
