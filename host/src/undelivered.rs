//! Keeps the replies that an expired token prevented from reaching Copse, and delivers them when a
//! host with a valid token starts.

use std::{
    fs::{self, DirBuilder},
    io::Write,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow};
use copse_client::transcode;
use copse_proto::v1::{ReportStatus, StepReport};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::client::HostClient;

const DIRECTORY_NAME: &str = ".undelivered";
const PENDING_EXTENSION: &str = "json";
/// The extension of a reply that Copse no longer accepts. The file is kept for its user.
const REJECTED_EXTENSION: &str = "rejected";

#[derive(Serialize, Deserialize)]
struct SavedReply {
    /// The server's address and the namespace.
    destination: String,
    /// A `StepReport`.
    report: Value,
}

/// Saves `report`, which has a reply, under `work_directory`, and returns the file's path.
pub fn save_report(
    work_directory: &Path,
    client: &HostClient,
    report: &StepReport,
) -> Result<PathBuf> {
    let directory = work_directory.join(DIRECTORY_NAME);
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&directory)?;
    let saved_reply = SavedReply {
        destination: client.args().to_string(),
        report: transcode::to_json(&transcode::to_dynamic(report)),
    };
    let mut file = tempfile::Builder::new()
        .prefix("reply-")
        .tempfile_in(&directory)?;
    file.write_all(&serde_json::to_vec_pretty(&saved_reply)?)?;
    file.as_file().sync_all()?;
    let path = file.path().with_extension(PENDING_EXTENSION);
    file.persist(&path)?;
    Ok(path)
}

/// Reports each reply under `work_directory` that was saved for the server of `client`.
pub async fn deliver_saved_replies(work_directory: &Path, client: &HostClient) {
    let entries = fs::read_dir(work_directory.join(DIRECTORY_NAME));
    let paths: Vec<_> = entries
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .collect();
    for path in paths {
        if path.extension() == Some(PENDING_EXTENSION.as_ref())
            && let Err(error) = deliver_reply(&path, client).await
        {
            tracing::warn!("cannot deliver the reply in {}: {error:#}", path.display());
        }
    }
}

async fn deliver_reply(path: &Path, client: &HostClient) -> Result<()> {
    let saved_reply: SavedReply = serde_json::from_slice(&fs::read(path)?)?;
    if saved_reply.destination != client.args().to_string() {
        return Ok(());
    }
    let descriptor = transcode::get_descriptor::<StepReport>();
    let message = transcode::deserialize_message(&descriptor, saved_reply.report)?;
    let StepReport {
        token,
        report,
        workspace,
    } = message.transcode_to()?;
    let report = report.context("the file has no reply")?;
    let outcome = client.report_step(&token, report, workspace).await?;
    if let ReportStatus::Recorded | ReportStatus::Repeated = outcome.status() {
        tracing::info!("delivered the reply in {}", path.display());
        return fs::remove_file(path).context("cannot delete the file");
    }
    let rejected_path = path.with_extension(REJECTED_EXTENSION);
    fs::rename(path, &rejected_path)?;
    Err(anyhow!(
        "{}; it is kept in {}",
        outcome.message,
        rejected_path.display()
    ))
}
