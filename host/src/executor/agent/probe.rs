//! Starts an agent once when the host starts, so that a broken installation or a missing login fails
//! no run. It makes no model call.

use std::path::Path;

use anyhow::{Context, Result, bail};
use serde_json::{Map, Value, json};

use super::{
    AgentExecutor,
    connection::Connection,
    errors::{AgentError, Outage},
    presets::{LaunchSettings, Preset},
};

/// Returns the agent's `AgentExecutor::hook_state`.
pub async fn probe_agent(executor: &AgentExecutor) -> Result<Map<String, Value>> {
    let directory = tempfile::tempdir().context("cannot create a temporary directory")?;
    let (spec, path) = (&executor.spec, directory.path());
    let launch = (spec.preset.configure)(&LaunchSettings {
        mode: executor.host_mode,
        model: "",
        system_prompt: "",
        run_directory: path,
        config_directory: path,
        denied_tools: &[],
        hook_state: &Map::new(),
    })?;
    let mut connection = Connection::spawn(spec, &launch, path, &[])?;
    let result = query_agent(&mut connection, spec.preset, path).await;
    connection.close().await;
    result
}

async fn query_agent(
    connection: &mut Connection,
    preset: &Preset,
    directory: &Path,
) -> Result<Map<String, Value>> {
    let directory = directory.to_string_lossy();
    let capabilities = connection.initialize().await?;
    let response = match capabilities.auth.status {
        Some(_) => connection.call("auth/status", json!({})).await,
        None => {
            let params = json!({"cwd": directory, "mcpServers": []});
            connection.call("session/new", params).await
        }
    };
    let needs_login = match response {
        Ok(response) => response["state"] == "unauthenticated",
        Err(error) => match error.downcast_ref().and_then(AgentError::get_outage) {
            Some(outage) => outage == Outage::Login,
            None => return Err(error),
        },
    };
    if needs_login {
        bail!("it is not logged in; {}", preset.login_hint);
    }

    let Some(method) = preset.list_hooks_method else {
        return Ok(Map::new());
    };
    // The list has only the hooks that the preset configured.
    let response = connection.call(method, json!({"cwd": directory})).await?;
    let hooks = response["hooks"].as_array().into_iter().flatten();
    Ok(hooks
        .filter_map(|hook| {
            let state = json!({"trusted_hash": hook["currentHash"].as_str()?, "enabled": true});
            Some((hook["key"].as_str()?.to_owned(), state))
        })
        .collect())
}
