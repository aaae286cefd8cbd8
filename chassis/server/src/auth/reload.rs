//! Applies the changes of a configuration file to a running server.

use std::{path::Path, sync::Arc, time::Duration};

use tokio::{fs, time::sleep};

const RELOAD_INTERVAL: Duration = Duration::from_secs(2);

/// Calls `apply` whenever the contents of `file` change from `text`, until `target` is dropped.
/// `flag` names the file in log lines.
pub(super) fn spawn_reload_task<T: Send + Sync + 'static>(
    flag: &'static str,
    file: &Path,
    text: String,
    target: &Arc<T>,
    apply: fn(&T, &str) -> anyhow::Result<()>,
) {
    let (weak_target, file) = (Arc::downgrade(target), file.to_owned());
    let mut previous_contents = Ok(text);
    tokio::spawn(async move {
        while let Some(target) = weak_target.upgrade() {
            sleep(RELOAD_INTERVAL).await;
            let contents = fs::read_to_string(&file)
                .await
                .map_err(|cause| cause.to_string());
            if contents == previous_contents {
                continue;
            }
            previous_contents = contents.clone();
            let contents = contents.map_err(anyhow::Error::msg);
            match contents.and_then(|text| apply(&target, &text)) {
                Ok(()) => tracing::info!("reloaded the changed {flag}"),
                Err(cause) => {
                    tracing::warn!("{flag} is wrong; keeping its last valid contents: {cause:#}");
                }
            }
        }
    });
}
