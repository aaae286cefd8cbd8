//! The hook that an agent runs before each tool call: `copse tool-hook`, and the listener in the host
//! to which it relays the call.
//!
//! The hook sends a secret, a newline and its standard input. The host responds with JSON: `null` to
//! let the call proceed, or the reason for a denial.

use std::{
    env,
    io::{self, Read, Write},
    net::{Ipv4Addr, Shutdown},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use ring::rand::{SystemRandom, generate};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::{mpsc, oneshot},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::connection::{MAX_MESSAGE_BYTES, replace_surrogate_escapes};

pub const EXECUTABLE_VARIABLE: &str = "COPSE_EXECUTABLE";
pub const ENDPOINT_VARIABLE: &str = "COPSE_HOOK_ENDPOINT";

/// An agent blocks the call only for exit code 2 with a message, so every failure is converted to
/// that. The text is constant, because Codex trusts a hook by its hash.
pub const HOOK_COMMAND: &str =
    r#"/bin/sh -c '"$COPSE_EXECUTABLE" tool-hook || { echo Blocked by Copse. >&2; exit 2; }'"#;
/// The agent's timeout for the hook, after which Codex would run the tool.
pub const HOOK_TIMEOUT_SECONDS: u64 = 3600;
/// The hook's timeout for the host's response, after which it denies the call.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(120);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// The hook's input, in the format that Claude Code and Codex share.
#[derive(Deserialize)]
pub struct HookEvent {
    pub hook_event_name: String,
    #[serde(default)]
    pub tool_name: String,
    #[serde(default)]
    pub tool_use_id: String,
    #[serde(default)]
    pub tool_input: Value,
    /// The files that the call changes, from the OpenCode plugin.
    #[serde(default)]
    pub paths: Vec<PathBuf>,
    /// Claude Code's directory for the session's temporary files.
    pub scratchpad_dir: Option<PathBuf>,
}

pub struct HookRequest {
    pub event: HookEvent,
    /// Receives the reason for a denial, or `None`. Dropping it denies the call.
    pub responder: oneshot::Sender<Option<String>>,
}

/// Listens on loopback for the hooks of one agent process.
pub struct HookListener {
    endpoint: String,
    requests: mpsc::Receiver<HookRequest>,
    _task: AbortOnDropHandle<()>,
}

impl HookListener {
    pub async fn bind() -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            .await
            .context("cannot listen on loopback for the agent's hook")?;
        let bytes = generate::<[u8; 16]>(&SystemRandom::new())
            .map_err(|_| anyhow!("the system's random number generator failed"))?;
        let secret: Arc<str> = format!("{:032x}", u128::from_le_bytes(bytes.expose())).into();
        let endpoint = format!("{}/{secret}", listener.local_addr()?);
        let (sender, requests) = mpsc::channel(1);
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let Ok((stream, _)) = listener.accept().await else {
                    sleep(ACCEPT_RETRY_DELAY).await;
                    continue;
                };
                while connections.try_join_next().is_some() {}
                let relay = relay_request(stream, secret.clone(), sender.clone());
                connections.spawn(timeout(RESPONSE_TIMEOUT, relay));
            }
        });
        Ok(Self {
            endpoint,
            requests,
            _task: AbortOnDropHandle::new(task),
        })
    }

    /// The value of `ENDPOINT_VARIABLE`.
    pub fn endpoint(&self) -> &str {
        &self.endpoint
    }

    /// Cancel-safe.
    pub async fn receive(&mut self) -> Option<HookRequest> {
        self.requests.recv().await
    }
}

async fn relay_request(
    mut stream: TcpStream,
    secret: Arc<str>,
    sender: mpsc::Sender<HookRequest>,
) -> Option<()> {
    let mut header = vec![0; secret.len() + 1];
    stream.read_exact(&mut header).await.ok()?;
    if !header.starts_with(secret.as_bytes()) {
        return None;
    }
    let mut body = Vec::new();
    let mut reader = (&mut stream).take(MAX_MESSAGE_BYTES);
    reader.read_to_end(&mut body).await.ok()?;
    let event = serde_json::from_slice(&body)
        .or_else(|_| serde_json::from_str(&replace_surrogate_escapes(&body)))
        .ok()?;
    let (responder, denial) = oneshot::channel();
    sender.send(HookRequest { event, responder }).await.ok()?;
    let response = json!(denial.await.ok()?).to_string();
    stream.write_all(response.as_bytes()).await.ok()
}

/// Runs `copse tool-hook`. An error is the reason why the tool call must not run.
pub fn run_tool_hook() -> Result<(), String> {
    match request_decision() {
        Ok(None) => Ok(()),
        Ok(Some(reason)) => Err(reason),
        Err(error) => Err(format!("The tool call could not be checked: {error:#}.")),
    }
}

fn request_decision() -> Result<Option<String>> {
    let endpoint = env::var(ENDPOINT_VARIABLE).unwrap_or_default();
    let (address, secret) = endpoint
        .split_once('/')
        .with_context(|| format!("{ENDPOINT_VARIABLE} is not set"))?;
    let mut stream = std::net::TcpStream::connect(address).context("cannot reach the host")?;
    stream.set_read_timeout(Some(RESPONSE_TIMEOUT))?;
    stream.set_write_timeout(Some(RESPONSE_TIMEOUT))?;
    writeln!(stream, "{secret}")?;
    io::copy(&mut io::stdin().lock(), &mut stream)?;
    stream.shutdown(Shutdown::Write)?;
    let mut response = String::new();
    stream.read_to_string(&mut response)?;
    serde_json::from_str(&response).context("the host sent no decision")
}
