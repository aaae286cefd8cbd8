//! An agent's process, and JSON-RPC on its standard input and output, one message a line.

use std::{
    collections::VecDeque,
    ffi::OsString,
    path::Path,
    sync::{Arc, Mutex},
    time::Duration,
};

use agent_client_protocol_schema::{
    ProtocolVersion,
    v1::{AgentCapabilities, Error as RpcError, InitializeResponse},
};
use anyhow::{Context, Result, anyhow, ensure};
use copse_core::text::truncate_with_ellipsis;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{ChildStderr, ChildStdin, ChildStdout},
    sync::mpsc,
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{AgentSpec, errors::AgentError, presets::Launch};
use crate::process_tree::{ProcessSpec, ProcessTree};

/// The maximum size of a message from an agent or its hook.
pub const MAX_MESSAGE_BYTES: u64 = 64 << 20;
/// The timeout of every request except the prompt.
const SETUP_TIMEOUT: Duration = Duration::from_mins(5);
/// How long an agent has to save its session and exit after its input is closed.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_STDERR_LINE_BYTES: u64 = 2048;
const MAX_STDERR_TAIL_LINES: usize = 10;

pub enum Message {
    Request {
        id: Value,
        method: String,
        params: Value,
    },
    Notification {
        method: String,
        params: Value,
    },
    Response {
        id: Value,
        result: Result<Value, AgentError>,
    },
}

#[derive(Deserialize)]
struct RawMessage {
    id: Option<Value>,
    method: Option<String>,
    #[serde(default)]
    params: Value,
    #[serde(default)]
    result: Value,
    error: Option<AgentError>,
}

pub struct Connection {
    process_tree: ProcessTree,
    /// A task writes the messages, so that an agent that is not reading cannot block the reader.
    outgoing: mpsc::UnboundedSender<Value>,
    stdout: BufReader<ChildStdout>,
    partial_line: Vec<u8>,
    last_request_id: u64,
    stderr_tail: Arc<Mutex<VecDeque<String>>>,
    stderr_task: AbortOnDropHandle<()>,
    _stdin_task: AbortOnDropHandle<()>,
}

impl Connection {
    pub fn spawn(
        spec: &AgentSpec,
        launch: &Launch,
        working_directory: &Path,
        variables: &[(&'static str, OsString)],
    ) -> Result<Self> {
        let launch_arguments = launch.arguments.iter().map(OsString::from);
        let launch_variables = launch.variables.iter();
        let (process_tree, pipes) = ProcessTree::spawn(ProcessSpec {
            program: spec.program.clone().into(),
            arguments: spec
                .arguments
                .iter()
                .cloned()
                .chain(launch_arguments)
                .collect(),
            working_directory: working_directory.into(),
            variables: variables
                .iter()
                .map(|(name, value)| (name.into(), value.clone()))
                .chain(launch_variables.map(|(name, value)| (name.into(), value.into())))
                .collect(),
        })
        .with_context(|| format!("cannot start {}", spec.program.display()))?;
        let (outgoing, receiver) = mpsc::unbounded_channel();
        let stderr_tail = Arc::new(Mutex::new(VecDeque::new()));
        let stderr_reader = log_stderr(pipes.stderr, stderr_tail.clone()).in_current_span();
        Ok(Self {
            process_tree,
            outgoing,
            stdout: BufReader::new(pipes.stdout),
            partial_line: Vec::new(),
            last_request_id: 0,
            stderr_tail,
            stderr_task: AbortOnDropHandle::new(tokio::spawn(stderr_reader)),
            _stdin_task: AbortOnDropHandle::new(tokio::spawn(write_stdin(pipes.stdin, receiver))),
        })
    }

    pub async fn initialize(&mut self) -> Result<AgentCapabilities> {
        let params = json!({
            "protocolVersion": ProtocolVersion::V1,
            // With `notices`, warnings are not sent as if the model had written them.
            "clientCapabilities": {"session": {"tokenUsage": {}, "notices": {}}},
            "clientInfo": {"name": "copse", "version": env!("CARGO_PKG_VERSION")},
        });
        let response: InitializeResponse =
            serde_json::from_value(self.call("initialize", params).await?)
                .context("the response to initialize is invalid")?;
        ensure!(
            response.protocol_version == ProtocolVersion::V1,
            "the agent speaks protocol version {}, expected 1",
            json!(response.protocol_version)
        );
        Ok(response.agent_capabilities)
    }

    /// Sends a request and waits for its response. Notifications that arrive first, such as a
    /// replayed conversation, are discarded.
    pub async fn call(&mut self, method: &str, params: Value) -> Result<Value> {
        let request_id = self.send_request(method, params);
        let response = async {
            loop {
                match self.receive().await? {
                    Message::Response { id, result } if id == request_id => {
                        return anyhow::Ok(result?);
                    }
                    Message::Request { id, .. } => self.reject_request(&id),
                    _ => {}
                }
            }
        };
        timeout(SETUP_TIMEOUT, response)
            .await
            .unwrap_or_else(|_| Err(anyhow!("no response in {SETUP_TIMEOUT:?}")))
            .with_context(|| format!("the Agent Client Protocol request {method} failed"))
    }

    /// Returns the request's id.
    pub fn send_request(&mut self, method: &str, params: Value) -> u64 {
        self.last_request_id += 1;
        let id = self.last_request_id;
        self.send(json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}));
        id
    }

    pub fn send_notification(&self, method: &str, params: Value) {
        self.send(json!({"jsonrpc": "2.0", "method": method, "params": params}));
    }

    pub fn send_response(&self, id: &Value, result: Value) {
        self.send(json!({"jsonrpc": "2.0", "id": id, "result": result}));
    }

    pub fn reject_request(&self, id: &Value) {
        self.send(json!({"jsonrpc": "2.0", "id": id, "error": RpcError::method_not_found()}));
    }

    fn send(&self, message: Value) {
        // If the agent has exited, `receive` reports it.
        let _ = self.outgoing.send(message);
    }

    /// Returns the next message. Lines that are not JSON-RPC are logged and skipped. Cancel-safe.
    pub async fn receive(&mut self) -> Result<Message> {
        loop {
            let capacity = MAX_MESSAGE_BYTES - self.partial_line.len() as u64;
            let mut reader = (&mut self.stdout).take(capacity);
            // A descendant can keep the pipe open after the agent exits.
            tokio::select! {
                biased;
                result = reader.read_until(b'\n', &mut self.partial_line) => { result?; }
                _ = self.process_tree.wait() => {}
            }
            if !self.partial_line.ends_with(b"\n") {
                ensure!(
                    (self.partial_line.len() as u64) < MAX_MESSAGE_BYTES,
                    "the agent sent a message of more than {MAX_MESSAGE_BYTES} bytes"
                );
                return Err(self.describe_exit().await);
            }
            let line = std::mem::take(&mut self.partial_line);
            match parse_message(&line) {
                Some(message) => return Ok(message),
                None => {
                    let text = String::from_utf8_lossy(&line);
                    tracing::debug!("not JSON-RPC: {}", truncate_with_ellipsis(&text, 200));
                }
            }
        }
    }

    async fn describe_exit(&mut self) -> anyhow::Error {
        let summary = match timeout(EXIT_TIMEOUT, self.process_tree.wait()).await {
            Ok(Ok(status)) => format!("the agent exited ({status})"),
            _ => "the agent closed its standard output".to_owned(),
        };
        if !self.stderr_task.is_finished() {
            let _ = timeout(EXIT_TIMEOUT, &mut self.stderr_task).await;
        }
        let mut lines = vec![summary];
        lines.extend(self.stderr_tail.lock().expect("no holder panics").clone());
        anyhow!(lines.join("\n"))
    }

    /// Closes the agent's input. All its processes have exited on return.
    pub async fn close(mut self) {
        drop(self.outgoing);
        let mut sink = tokio::io::sink();
        let exit = async {
            let _ = tokio::io::copy(&mut self.stdout, &mut sink).await;
            self.process_tree.wait().await
        };
        let _ = timeout(EXIT_TIMEOUT, exit).await;
        self.process_tree.terminate().await;
    }
}

fn parse_message(line: &[u8]) -> Option<Message> {
    let message: RawMessage = serde_json::from_slice(line)
        .or_else(|_| serde_json::from_str(&replace_surrogate_escapes(line)))
        .ok()?;
    let params = message.params;
    Some(match (message.id, message.method) {
        (Some(id), Some(method)) => Message::Request { id, method, params },
        (None, Some(method)) => Message::Notification { method, params },
        (Some(id), None) => Message::Response {
            id,
            result: message.error.map_or(Ok(message.result), Err),
        },
        (None, None) => return None,
    })
}

/// Replaces each `\uD800` to `\uDFFF` in `json` with U+FFFD. JavaScript writes such an escape for
/// text that was truncated inside a surrogate pair, and serde rejects the whole message for it.
pub fn replace_surrogate_escapes(json: &[u8]) -> String {
    let mut bytes = json.to_vec();
    let mut index = 0;
    while index < bytes.len() {
        if let [
            b'\\',
            b'u',
            b'd' | b'D',
            b'8'..=b'9' | b'a'..=b'f' | b'A'..=b'F',
            _,
            _,
            ..,
        ] = bytes[index..]
        {
            bytes[index..index + 6].copy_from_slice(br"\ufffd");
        }
        index += if bytes[index] == b'\\' { 2 } else { 1 };
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

async fn write_stdin(mut stdin: ChildStdin, mut messages: mpsc::UnboundedReceiver<Value>) {
    while let Some(message) = messages.recv().await {
        let line = format!("{message}\n");
        if stdin.write_all(line.as_bytes()).await.is_err() {
            return;
        }
    }
}

async fn log_stderr(stderr: ChildStderr, tail: Arc<Mutex<VecDeque<String>>>) {
    let mut stderr = BufReader::new(stderr);
    loop {
        let mut bytes = Vec::new();
        let mut reader = (&mut stderr).take(MAX_STDERR_LINE_BYTES);
        if !matches!(reader.read_until(b'\n', &mut bytes).await, Ok(1..)) {
            return;
        }
        let line = String::from_utf8_lossy(&bytes).trim_end().to_owned();
        tracing::debug!("{line}");
        let mut lines = tail.lock().expect("no holder panics");
        if lines.len() == MAX_STDERR_TAIL_LINES {
            lines.pop_front();
        }
        lines.push_back(line);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_with_an_unpaired_surrogate_is_parsed() {
        let line = br#"{"id": 1, "result": "a\ud83d \\ud83d"}"#;
        let Some(Message::Response { result, .. }) = parse_message(line) else {
            panic!("not parsed as a response");
        };
        assert_eq!(result.unwrap(), "a\u{fffd} \\ud83d");
    }
}
