//! A client for every interface, which verifies each response and can record each call's `Timing`.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    net::SocketAddr,
    rc::Rc,
    sync::LazyLock,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use bytes::{Buf, Bytes, BytesMut};
use copse_tests::{Binary, Server, Token};
use http::{Method, Request};
use http_body_util::{BodyExt, Full};
use prost_reflect::{DynamicMessage, MethodDescriptor, SerializeOptions};
use serde_json::{Value, json};
use tokio::process::Command;
use tonic::{Status, body::Body, transport::Channel};
use tower::ServiceExt;

use super::response::{verify_response, verify_text};
use crate::{
    h2_client::{FRAME_HEADER_BYTES, encode_frames},
    process_stats::read_thread_cpu_time,
};

/// Every RPC of the API, by method name.
pub static METHODS: LazyLock<BTreeMap<String, MethodDescriptor>> = LazyLock::new(|| {
    let mut methods = BTreeMap::new();
    for service in copse_proto::get_descriptor_pool().services() {
        for method in service.methods() {
            methods.insert(method.name().to_owned(), method);
        }
    }
    methods
});

/// One connection, with an owner token for one namespace. Clones share the connection.
#[derive(Clone)]
pub struct Client {
    pub token: Token,
    /// The number of calls that this client and its clones have completed.
    pub call_count: Rc<Cell<usize>>,
    channel: Channel,
    pub address: SocketAddr,
    protocol: Protocol,
    caller: Option<String>,
    recorder: Option<Rc<Recorder>>,
}

/// The wire protocol of a `Client`'s RPCs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Grpc,
    Json,
}

/// The latency and CPU time of one call.
pub struct Timing {
    pub label: String,
    pub latency: Duration,
    /// The server's CPU time during the call.
    pub cpu_time: Duration,
}

struct Recorder {
    server_pid: u32,
    timings: RefCell<Vec<Timing>>,
}

/// A response, and the latency until its last byte.
type TimedResponse<T> = (T, Duration);

/// Returns the method name in `label`, which may have a suffix after a comma: `ListRuns, those
/// done`.
pub fn get_method_name(label: &str) -> &str {
    label.split_once(',').map_or(label, |(name, _)| name)
}

impl Client {
    pub fn new(server: &Server) -> Self {
        Self {
            token: Token::new_owner(),
            call_count: Rc::default(),
            channel: server.create_channel(),
            address: server.address,
            protocol: Protocol::Grpc,
            caller: None,
            recorder: None,
        }
    }

    pub fn with_namespace(&self, namespace: &str) -> Self {
        Self {
            token: self.token.with_namespace(Some(namespace)),
            ..self.clone()
        }
    }

    pub fn with_protocol(&self, protocol: Protocol) -> Self {
        Self {
            protocol,
            ..self.clone()
        }
    }

    /// Returns a client that sends `caller` in the `copse-caller` header.
    pub fn with_caller(&self, caller: &str) -> Self {
        Self {
            caller: Some(caller.into()),
            ..self.clone()
        }
    }

    /// Returns a client whose token is the credential of `step`, a step of a poll's response.
    pub fn with_step_credential(&self, step: &Value) -> Self {
        Self {
            token: Token::from_text(step["credential"].as_str().unwrap_or_default()),
            ..self.clone()
        }
    }

    /// Returns a client whose calls are not recorded, for set-up and clean-up.
    pub fn without_recorder(&self) -> Self {
        Self {
            recorder: None,
            ..self.clone()
        }
    }

    /// Runs `send_calls`, and returns the timing of each call that it makes to `server`, in order.
    pub async fn record_timings(
        &self,
        server: &Server,
        send_calls: impl AsyncFnOnce(&Self) -> Result<()>,
    ) -> Result<Vec<Timing>> {
        let recorder = Rc::new(Recorder {
            server_pid: server.process.get_pid(),
            timings: RefCell::default(),
        });
        let client = Self {
            recorder: Some(recorder.clone()),
            ..self.clone()
        };
        send_calls(&client).await?;
        Ok(recorder.timings.take())
    }

    /// Calls the method that `label` names, and returns its response, which must include
    /// `expected`. For a watch RPC, returns the last message of the snapshot.
    pub async fn call_rpc(&self, label: &str, request: Value, expected: Value) -> Result<Value> {
        self.run_call(label, async {
            let (response, latency) = self.call_method(find_method(label)?, request).await?;
            verify_response(&response, &expected)?;
            Ok((response, latency))
        })
        .await
    }

    /// Calls the MCP tool `name`, and returns its structured content, which must include
    /// `expected`.
    pub async fn call_tool(&self, name: &str, arguments: Value, expected: Value) -> Result<Value> {
        let params = json!({"name": name, "arguments": arguments});
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
        self.run_call(&format!("tool {name}"), async {
            let (text, latency) = read_text(self.post_json("/mcp", request).await?).await?;
            let mut response: Value = serde_json::from_str(&text)?;
            let content = response["result"]["structuredContent"].take();
            ensure!(content.is_object(), "no structured content in {text}");
            verify_response(&content, &expected)?;
            Ok((content, latency))
        })
        .await
    }

    /// Loads the console page at `path`, whose HTML must contain `expected`.
    pub async fn load_page(&self, label: &str, path: &str, expected: &str) -> Result<()> {
        self.run_call(label, async {
            let response = self.send_request(Method::GET, path, "text/plain", Bytes::new());
            let (html, latency) = read_text(response.await?).await?;
            verify_text(&html, expected)?;
            Ok(((), latency))
        })
        .await
    }

    /// Runs `copse` with `args`. Its output must contain `expected`.
    pub async fn run_command(&self, label: &str, args: &[&str], expected: &str) -> Result<()> {
        let mut command = Command::new(Binary::Copse.get_path()?);
        command
            .args(args)
            .env_clear()
            .env("COPSE_ADDRESS", self.address.to_string())
            .env("COPSE_TOKEN", self.token.as_str());
        self.run_call(label, async {
            let start_time = Instant::now();
            let output = command.output().await?;
            let latency = start_time.elapsed();
            let text = String::from_utf8([output.stdout, output.stderr].concat())?;
            ensure!(output.status.success(), "{}: {text}", output.status);
            verify_text(&text, expected)?;
            Ok(((), latency))
        })
        .await
    }

    /// Starts the RPC that `label` names. Returns the response body and the start time.
    pub async fn start_rpc(&self, label: &str, request: Value) -> Result<(Body, Instant)> {
        self.start_method(find_method(label)?, request).await
    }

    /// Awaits `call`, and records its timing under `label` if this client has a recorder.
    async fn run_call<T>(
        &self,
        label: &str,
        call: impl Future<Output = Result<TimedResponse<T>>>,
    ) -> Result<T> {
        let cpu_time_before = match &self.recorder {
            Some(recorder) => read_thread_cpu_time(recorder.server_pid)?,
            None => Duration::ZERO,
        };
        let (response, latency) = call.await.with_context(|| label.to_owned())?;
        if let Some(recorder) = &self.recorder {
            let cpu_time_after = read_thread_cpu_time(recorder.server_pid)?;
            recorder.timings.borrow_mut().push(Timing {
                label: label.into(),
                latency,
                cpu_time: cpu_time_after.saturating_sub(cpu_time_before),
            });
        }
        self.call_count.update(|count| count + 1);
        Ok(response)
    }

    async fn call_method(
        &self,
        method: &MethodDescriptor,
        request: Value,
    ) -> Result<TimedResponse<Value>> {
        let (mut body, start_time) = self.start_method(method, request).await?;
        let mut buffer = BytesMut::new();
        let mut response = None;
        // Client-side decoding can take longer than the server's handler, so the latency excludes
        // `decode_time`.
        let mut decode_time = Duration::ZERO;
        while let Some(frame) = body.frame().await {
            let frame = frame?;
            frame.trailers_ref().map(check_grpc_status).transpose()?;
            if let Some(data) = frame.data_ref() {
                buffer.extend_from_slice(data);
            }
            let received_at = Instant::now();
            while let Some(message) = self.decode_message(method, &mut buffer)? {
                if !message["cursor"].as_str().unwrap_or_default().is_empty() {
                    // `decode_time` is not subtracted, because the server kept sending during
                    // decoding.
                    return Ok((message, received_at - start_time));
                }
                response = Some(message);
            }
            decode_time += received_at.elapsed();
        }
        let response = response.context("the call ended without a response")?;
        Ok((response, start_time.elapsed() - decode_time))
    }

    async fn start_method(
        &self,
        method: &MethodDescriptor,
        request: Value,
    ) -> Result<(Body, Instant)> {
        let path = format!("/{}/{}", method.parent_service().full_name(), method.name());
        if self.protocol == Protocol::Json {
            return self.post_json(&path, request).await;
        }
        let body = encode_frames([&DynamicMessage::deserialize(method.input(), request)?]);
        self.send_request(Method::POST, &path, "application/grpc", body)
            .await
    }

    /// Removes a message from `buffer`, or returns `None` if it holds no complete message.
    fn decode_message(
        &self,
        method: &MethodDescriptor,
        buffer: &mut BytesMut,
    ) -> Result<Option<Value>> {
        match self.protocol {
            Protocol::Grpc => decode_grpc_message(method, buffer),
            Protocol::Json => decode_last_json_line(buffer),
        }
    }

    async fn post_json(&self, path: &str, request: Value) -> Result<(Body, Instant)> {
        let body = request.to_string().into();
        self.send_request(Method::POST, path, "application/json", body)
            .await
    }

    async fn send_request(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: Bytes,
    ) -> Result<(Body, Instant)> {
        let mut request = Request::builder()
            .method(&method)
            .uri(path)
            .header("content-type", content_type)
            .header("accept", "application/json, text/event-stream, text/html")
            .header("authorization", self.token.as_header_value());
        if method == Method::GET {
            let cookie = format!("copse-{}={}", self.address.port(), self.token.as_str());
            request = request.header("cookie", cookie);
        }
        if let Some(caller) = &self.caller {
            request = request.header("copse-caller", caller);
        }
        let request = request.body(Body::new(Full::new(body)))?;
        let start_time = Instant::now();
        let (head, body) = self.channel.clone().oneshot(request).await?.into_parts();
        if !head.status.is_success() {
            let (text, _) = read_text((body, start_time)).await?;
            bail!("{}: {text:.2000}", head.status);
        }
        check_grpc_status(&head.headers)?;
        Ok((body, start_time))
    }
}

fn find_method(label: &str) -> Result<&'static MethodDescriptor> {
    let name = get_method_name(label);
    let method = METHODS.get(name);
    method.with_context(|| format!("the API has no method {name}"))
}

fn decode_grpc_message(method: &MethodDescriptor, buffer: &mut BytesMut) -> Result<Option<Value>> {
    let Some(mut length) = buffer.get(1..FRAME_HEADER_BYTES) else {
        return Ok(None);
    };
    let end = FRAME_HEADER_BYTES + length.get_u32() as usize;
    if end > buffer.len() {
        return Ok(None);
    }
    let frame = buffer.split_to(end);
    let message = DynamicMessage::decode(method.output(), &frame[FRAME_HEADER_BYTES..])?;
    let options = SerializeOptions::new().skip_default_fields(false);
    let message = message.serialize_with_options(serde_json::value::Serializer, &options)?;
    Ok(Some(message))
}

/// Removes the complete lines from `buffer`, and decodes the last line. Each message is one line,
/// with a `data: ` prefix if it is a server-sent event.
fn decode_last_json_line(buffer: &mut BytesMut) -> Result<Option<Value>> {
    let Some(end) = buffer.iter().rposition(|&byte| byte == b'\n') else {
        return Ok(None);
    };
    let lines = buffer.split_to(end + 1);
    let message = str::from_utf8(&lines)?
        .lines()
        .rfind(|line| !line.is_empty())
        .map(|line| serde_json::from_str(line.trim_start_matches("data: ")));
    Ok(message.transpose()?)
}

fn check_grpc_status(headers: &http::HeaderMap) -> Result<()> {
    match Status::from_header_map(headers) {
        Some(status) if status.code() != tonic::Code::Ok => bail!("{}", status.message()),
        _ => Ok(()),
    }
}

async fn read_text((body, start_time): (Body, Instant)) -> Result<TimedResponse<String>> {
    let bytes = body.collect().await?.to_bytes();
    let latency = start_time.elapsed();
    Ok((String::from_utf8(bytes.into())?, latency))
}
