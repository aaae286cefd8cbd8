//! Opens a bot's conversation, or resumes it for a later pass.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use agent_client_protocol_schema::v1::AgentCapabilities;
use anyhow::{Context, Result, ensure};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{connection::Connection, errors::AgentError, presets::Launch};

/// What a later attempt of the same bot needs to resume its conversation.
#[derive(Serialize, Deserialize)]
pub struct SessionRecord {
    pub session_id: String,
    /// The part of the session's cost that has been reported to Copse.
    pub cost_micros: u64,
}

pub struct SessionFile(PathBuf);

impl SessionFile {
    /// `key` holds everything that must be unchanged for a session to be resumed.
    pub fn new(state_directory: &Path, key: &Value) -> Self {
        let hash = digest(&SHA256, key.to_string().as_bytes());
        let name: String = hash.as_ref()[..16]
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect();
        Self(state_directory.join(format!("session-{name}.json")))
    }

    pub fn load(&self) -> Option<SessionRecord> {
        serde_json::from_slice(&fs::read(&self.0).ok()?).ok()
    }

    pub fn save(&self, record: &SessionRecord) -> Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(self.0.parent().context("no directory")?)?;
        file.write_all(&serde_json::to_vec(record)?)?;
        file.persist(&self.0)?;
        Ok(())
    }
}

pub struct SessionRequest<'a> {
    pub capabilities: &'a AgentCapabilities,
    pub launch: &'a Launch,
    pub workspace_directory: &'a Path,
    /// The other directories that the agent may write to.
    pub additional_directories: &'a [PathBuf],
    pub mcp_server: Value,
    pub system_prompt: &'a str,
    pub model: &'a str,
    pub title: &'a str,
}

pub struct Session {
    pub record: SessionRecord,
    /// Whether the agent has the system prompt. Otherwise it must precede the step's text.
    pub has_system_prompt: bool,
    /// Why the earlier conversation was not resumed.
    pub resume_error: Option<String>,
}

impl SessionRequest<'_> {
    pub async fn open_session(
        &self,
        connection: &mut Connection,
        earlier_session: Option<SessionRecord>,
    ) -> Result<Session> {
        let features = &self.capabilities.session_capabilities;
        let mut params = json!({
            "cwd": self.workspace_directory.to_string_lossy(),
            "mcpServers": [self.mcp_server],
        });
        if features.additional_directories.is_some() {
            let directories = self.additional_directories.iter();
            params["additionalDirectories"] =
                directories.map(|path| path.to_string_lossy()).collect();
        }
        let sends_system_prompt =
            features.system_prompt.is_some() && !self.launch.sets_system_prompt;
        if sends_system_prompt {
            let content = json!([{"type": "text", "text": self.system_prompt}]);
            params["systemPrompt"] = json!({"mode": "append", "content": content});
        }
        if let Some(meta) = &self.launch.session_meta {
            params["_meta"] = meta.clone();
        }

        let resume_method = match features.resume {
            Some(_) => Some("session/resume"),
            None => self.capabilities.load_session.then_some("session/load"),
        };
        let (mut resumed, mut resume_error) = (None, None);
        if let (Some(record), Some(method)) = (earlier_session, resume_method) {
            let mut params = params.clone();
            params["sessionId"] = record.session_id.as_str().into();
            match connection.call(method, params).await {
                Ok(response) => resumed = Some((record, response)),
                Err(error) if is_session_error(&error) => resume_error = Some(format!("{error:#}")),
                Err(error) => return Err(error),
            }
        }
        let (record, response) = match resumed {
            Some(resumed) => resumed,
            None => {
                let response = connection.call("session/new", params).await?;
                let session_id = response["sessionId"].as_str();
                let record = SessionRecord {
                    session_id: session_id
                        .context("the new session has no sessionId")?
                        .into(),
                    cost_micros: 0,
                };
                (record, response)
            }
        };

        // Otherwise the agent makes a model call to generate a title.
        if features.title.is_some() {
            let params = json!({"sessionId": record.session_id, "title": self.title});
            if let Err(error) = connection.call("session/set_title", params).await {
                tracing::debug!("{error:#}");
            }
        }
        if let Some(mode) = self.launch.session_mode {
            let params = json!({"sessionId": record.session_id, "modeId": mode});
            connection.call("session/set_mode", params).await?;
        }
        if !self.model.is_empty() && !self.launch.sets_model {
            self.select_model(connection, &record.session_id, &response)
                .await
                .with_context(|| format!("cannot select the node's model {:?}", self.model))?;
        }
        Ok(Session {
            record,
            has_system_prompt: sends_system_prompt || self.launch.sets_system_prompt,
            resume_error,
        })
    }

    async fn select_model(
        &self,
        connection: &mut Connection,
        session_id: &str,
        session: &Value,
    ) -> Result<()> {
        let mut options = session["configOptions"].as_array().into_iter().flatten();
        if let Some(option) = options.find(|option| option["category"] == "model") {
            let params =
                json!({"sessionId": session_id, "configId": option["id"], "value": self.model});
            connection.call("session/set_config_option", params).await?;
        } else {
            // The method that preceded session options.
            ensure!(
                session["models"].is_object(),
                "the agent offers no choice of model"
            );
            let params = json!({"sessionId": session_id, "modelId": self.model});
            connection.call("session/set_model", params).await?;
        }
        Ok(())
    }
}

/// Whether the agent rejected the session, as when it has deleted it, and can open another.
fn is_session_error(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<AgentError>()
        .is_some_and(|error| error.get_outage().is_none())
}
