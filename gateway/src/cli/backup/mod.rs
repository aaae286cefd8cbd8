//! `copse backup` and `copse restore`. `docs/backup.md` is the manual.

mod file;
mod restore;

use std::{
    fs::{self, File},
    io::{self, BufReader, BufWriter, Read},
    iter,
    path::{self, Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use copse_client::{format::format_count, pages};
use copse_core::Namespace;
use copse_proto::v1::{BackUpNamespaceRequest, ListRevocationsRequest, Revocation};
use indicatif::HumanBytes;
use serde_json::json;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::timeout,
};
use tonic::Status;

use self::file::{BackupReader, BackupWriter, Frame, SIGNATURE};
pub use self::restore::{RestoreArgs, run_restore};
use super::{
    connection::Clients,
    error::ExitStatus,
    namespace::{create_client, create_not_found_error, list_namespaces},
    output::{self, Page},
};

/// The minimum timeout for each block. The server may first wait for another backup to end.
const MIN_BLOCK_TIMEOUT: Duration = Duration::from_mins(1);

type Writer<'a> = BackupWriter<BufWriter<&'a File>>;

#[derive(Args)]
pub struct BackupArgs {
    /// The file to write. An earlier backup there is replaced once the new one is complete
    file: PathBuf,
}

pub async fn run_backup(args: BackupArgs, clients: &Clients) -> Result<ExitStatus> {
    let describe_failure = || format!("cannot write {}", args.file.display());
    let path = resolve_output_path(&args.file)
        .map_err(|cause| Status::invalid_argument(format!("{}: {cause}", describe_failure())))?;
    let selected_namespace = clients.client_args.get_selected_namespace();
    let infos = list_namespaces(clients, selected_namespace.as_ref()).await?;
    if let (Some(namespace), []) = (&selected_namespace, &infos[..]) {
        return Err(create_not_found_error(namespace));
    }
    let has_data = infos.iter().any(|info| info.has_data);
    check_replacement(&path, selected_namespace.as_ref(), has_data)
        .map_err(|cause| Status::invalid_argument(format!("{}: {cause}", describe_failure())))?;
    let namespaces: Vec<_> = infos
        .iter()
        .map(|info| Namespace::new(&info.name))
        .collect();

    let (mut sigint, mut sigterm) = (
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
    );
    // The file has mode 0600, and is deleted unless it is persisted.
    let directory = path.parent().with_context(describe_failure)?;
    let temporary_file = tempfile::Builder::new()
        .prefix(".copse-backup-")
        .tempfile_in(directory);
    let temporary_file = temporary_file.with_context(describe_failure)?;
    let write_file = async {
        let mut writer = BackupWriter::new(BufWriter::new(temporary_file.as_file()))?;
        for namespace in &namespaces {
            write_namespace(&mut writer, clients, namespace)
                .await
                .with_context(|| format!("cannot back up namespace {namespace}"))?;
        }
        write_revocations(&mut writer, clients).await?;
        writer.finish().with_context(describe_failure).map(drop)
    };
    tokio::select! {
        result = write_file => result?,
        _ = sigint.recv() => return Ok(ExitStatus::Interrupted),
        _ = sigterm.recv() => return Ok(ExitStatus::Interrupted),
    }
    let persist_file = || {
        temporary_file.as_file().sync_all()?;
        let byte_count = temporary_file.persist(&path)?.metadata()?.len();
        File::open(directory)?.sync_all()?;
        io::Result::Ok(byte_count)
    };
    let byte_count = persist_file().with_context(describe_failure)?;

    if clients.is_json {
        output::print_json(&json!({"namespaces": namespaces, "bytes": byte_count}))?;
    } else {
        let subject = match &namespaces[..] {
            [namespace] => format!("namespace {namespace}"),
            _ => format_count(namespaces.len(), "namespace"),
        };
        let (file_name, size) = (args.file.display(), HumanBytes(byte_count));
        Page::from_line(format!("Backed up {subject} to {file_name} ({size}).")).print()?;
    }
    Ok(ExitStatus::Success)
}

/// Returns the absolute path to write, after any symbolic link. Fails if writing it would destroy
/// anything but an earlier backup.
fn resolve_output_path(path: &Path) -> Result<PathBuf> {
    ensure!(path != "-", "a backup is written only to a file");
    let path = match fs::canonicalize(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(path::absolute(path)?),
        result => result?,
    };
    ensure!(path.is_file(), "it is not a regular file");
    let mut first_bytes = Vec::new();
    File::open(&path)?
        .take(SIGNATURE.len() as u64)
        .read_to_end(&mut first_bytes)?;
    ensure!(
        SIGNATURE.starts_with(&first_bytes),
        "it exists and is not a backup; choose another name"
    );
    Ok(path)
}

/// Fails if the earlier backup at `path` would be replaced by one without data, or by one of
/// `selected_namespace` although it has another namespace.
fn check_replacement(
    path: &Path,
    selected_namespace: Option<&Namespace>,
    has_data: bool,
) -> Result<()> {
    let mut earlier_namespaces = read_namespaces(path);
    if !has_data {
        ensure!(
            earlier_namespaces.next().is_none(),
            "it is an earlier backup, and the server has no data to replace it with; check \
             --address, or choose another name"
        );
    } else if let Some(selected) = selected_namespace
        && let Some(other) = earlier_namespaces.find(|namespace| namespace != selected)
    {
        bail!(
            "it is a backup of namespace {other}, and the new one would have only namespace \
             {selected}; choose another name"
        );
    }
    Ok(())
}

/// Iterates over the namespaces in the backup at `path`, up to the first read error.
fn read_namespaces(path: &Path) -> impl Iterator<Item = Namespace> {
    let file = File::open(path).ok();
    let mut reader = file.and_then(|file| BackupReader::new(BufReader::new(file)).ok());
    let frames = iter::from_fn(move || reader.as_mut()?.read_frame().ok()?);
    frames.filter_map(|frame| match frame {
        Frame::Namespace(namespace) => Some(namespace),
        _ => None,
    })
}

async fn write_namespace(
    writer: &mut Writer<'_>,
    clients: &Clients,
    namespace: &Namespace,
) -> Result<()> {
    let block_timeout = clients.timeout.max(MIN_BLOCK_TIMEOUT);
    let create_timeout_error =
        |_| Status::deadline_exceeded(format!("no data in {} s", block_timeout.as_secs()));
    let mut client = create_client(&clients.api, namespace);
    let response = timeout(
        block_timeout,
        client.back_up_namespace(BackUpNamespaceRequest {}),
    )
    .await;
    let mut blocks = response.map_err(create_timeout_error)??.into_inner();
    writer.write_frame(Frame::Namespace(namespace.clone()))?;
    let mut core_names = Vec::new();
    while let Some(block) = timeout(block_timeout, blocks.message())
        .await
        .map_err(create_timeout_error)??
    {
        if core_names.last() != Some(&block.core) {
            core_names.push(block.core.clone());
            writer.write_frame(Frame::Core(block.core))?;
        }
        writer.write_frame(Frame::Block(block.data))?;
    }
    ensure!(
        core_names.iter().any(|name| name == "workflow"),
        "{} is only the tree service, so the backup would lack workflows and runs; use the gateway's address",
        clients.client_args.address()
    );
    Ok(())
}

async fn write_revocations(writer: &mut Writer<'_>, clients: &Clients) -> Result<()> {
    let (client, request) = (clients.get_tree_client(), ListRevocationsRequest::default());
    let response = pages!(client, list_revocations, request, revocations).await?;
    let selected_namespace = clients.client_args.get_selected_namespace();
    for revocation in response.revocations {
        if applies_to(&revocation, selected_namespace.as_ref()) {
            writer.write_frame(Frame::Revocation(revocation))?;
        }
    }
    Ok(())
}

/// Whether `revocation` can affect a token for `selected_namespace`. `None` selects every namespace.
fn applies_to(revocation: &Revocation, selected_namespace: Option<&Namespace>) -> bool {
    selected_namespace
        .is_none_or(|namespace| [namespace.as_str(), ""].contains(&revocation.namespace.as_str()))
}
