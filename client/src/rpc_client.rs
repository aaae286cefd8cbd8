//! The gRPC client through which every gateway interface calls the services.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::{Arc, LazyLock},
    task::{Context, Poll},
    time::Duration,
};

use bytes::{Buf, BufMut, Bytes};
use copse_core::{Error, VIOLATION_OFFSET};
use copse_proto::v1::ErrorReason;
use copse_runtime::{Routes, abort_call_on};
use futures_util::Stream;
use http::{HeaderMap, uri::PathAndQuery};
use prost::Message;
use prost_reflect::{DynamicMessage, MethodDescriptor};
use tonic::{
    Request, Status, Streaming,
    body::Body,
    client::Grpc,
    codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder},
};
use tower::Service;

/// The request headers that are forwarded to the services as metadata. All others are dropped.
const FORWARDED_HEADERS: [&str; 7] = [
    "authorization",
    "copse-namespace",
    "copse-caller",
    "idempotency-key",
    "traceparent",
    "grpc-timeout",
    VIOLATION_OFFSET,
];

/// The descriptor of every RPC, keyed by request path.
pub static METHODS: LazyLock<BTreeMap<String, MethodDescriptor>> = LazyLock::new(|| {
    let mut methods = BTreeMap::new();
    for service in copse_proto::get_descriptor_pool().services() {
        let format_path =
            |method: &MethodDescriptor| format!("/{}/{}", service.full_name(), method.name());
        methods.extend(
            service
                .methods()
                .map(|method| (format_path(&method), method)),
        );
    }
    methods
});

/// A client for all services that adds one caller's metadata to each request. It is also a
/// transport for the generated clients.
#[derive(Clone)]
pub struct Api {
    routes: Routes,
    metadata: Arc<HeaderMap>,
}

impl Api {
    pub fn new(routes: Routes) -> Self {
        Self {
            routes: routes.request_whole_responses(),
            metadata: Arc::default(),
        }
    }

    /// Returns a client for the same services whose metadata is the forwarded subset of `headers`.
    pub fn with_caller_metadata(&self, headers: &HeaderMap) -> Self {
        let mut metadata = HeaderMap::new();
        for (name, value) in headers {
            if FORWARDED_HEADERS.contains(&name.as_str()) {
                metadata.append(name, value.clone());
            }
        }
        Self {
            routes: self.routes.clone(),
            metadata: Arc::new(metadata),
        }
    }

    pub fn metadata(&self) -> &HeaderMap {
        &self.metadata
    }

    /// Sets the metadata entry `name` to `value`.
    pub fn with_header(mut self, name: &'static str, value: http::HeaderValue) -> Self {
        Arc::make_mut(&mut self.metadata).insert(name, value);
        self
    }

    /// Returns a client whose calls and streams fail once `timeout` has elapsed.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        let wait_for_timeout = move || async move {
            tokio::time::sleep(timeout).await;
            let message = format!("no answer in {} s", timeout.as_secs());
            Error::new(ErrorReason::ServiceUnavailable, message)
        };
        Self {
            routes: self
                .routes
                .wrap_responses(move |response| abort_call_on(response, wait_for_timeout())),
            metadata: self.metadata.clone(),
        }
    }

    pub async fn call_unary(
        &self,
        method: &MethodDescriptor,
        request: DynamicMessage,
    ) -> Result<DynamicMessage, Status> {
        let (mut client, request) = (
            self.create_grpc_client(),
            Request::new(request.encode_to_vec()),
        );
        let response = client
            .unary(request, get_method_path(method), PassthroughCodec)
            .await?;
        Ok(
            DynamicMessage::decode(method.output(), response.into_inner())
                .map_err(Error::internal)?,
        )
    }

    /// Calls `method`, whether unary or streaming. Requests and responses are protobuf-encoded.
    pub async fn call_streaming(
        &self,
        method: &MethodDescriptor,
        requests: impl Stream<Item = Vec<u8>> + Send + 'static,
    ) -> Result<Streaming<Bytes>, Status> {
        let mut client = self.create_grpc_client();
        let responses = client.streaming(
            Request::new(requests),
            get_method_path(method),
            PassthroughCodec,
        );
        Ok(responses.await?.into_inner())
    }

    fn create_grpc_client(&self) -> Grpc<Self> {
        Grpc::new(self.clone()).max_decoding_message_size(usize::MAX)
    }
}

/// Returns the reason with which Copse failed a call. Returns `None` if `status` has another origin,
/// such as a proxy.
pub fn get_error_reason(status: &Status) -> Option<ErrorReason> {
    Error::get_reason(status)
}

fn get_method_path(method: &MethodDescriptor) -> PathAndQuery {
    static PATHS: LazyLock<Vec<Vec<PathAndQuery>>> = LazyLock::new(|| {
        let build_path = |method: MethodDescriptor| {
            let path = format!("/{}/{}", method.parent_service().full_name(), method.name());
            path.try_into().expect("protobuf names are valid in a path")
        };
        let services = copse_proto::get_descriptor_pool().services();
        services
            .map(|service| service.methods().map(build_path).collect())
            .collect()
    });
    PATHS[method.parent_service().index()][method.index()].clone()
}

impl Service<http::Request<Body>> for Api {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = <Routes as Service<http::Request<Body>>>::Future;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: http::Request<Body>) -> Self::Future {
        for (name, value) in self.metadata.iter() {
            request.headers_mut().append(name, value.clone());
        }
        self.routes.call(request)
    }
}

/// A codec that passes already encoded messages through unchanged.
struct PassthroughCodec;

impl Codec for PassthroughCodec {
    type Encode = Vec<u8>;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for PassthroughCodec {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, message: Vec<u8>, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put_slice(&message);
        Ok(())
    }
}

impl Decoder for PassthroughCodec {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}

/// Fetches every page of a list RPC and merges them into one response: `pages!(client, method,
/// request, items)`. With a `limit` argument, it stops after `limit` items, and `next_page_token`
/// is non-empty if more may exist.
#[macro_export]
macro_rules! pages {
    ($client:expr, $method:ident, $request:expr, $items:ident) => {
        $crate::pages!($client, $method, $request, $items, usize::MAX)
    };
    ($client:expr, $method:ident, $request:expr, $items:ident, $limit:expr) => {
        async {
            let (mut client, mut request, mut items) = ($client, $request, Vec::new());
            loop {
                let remaining_count: usize = $limit - items.len();
                request.page_size = remaining_count.min($crate::MAX_PAGE_SIZE) as _;
                let mut page = client.$method(request.clone()).await?.into_inner();
                items.append(&mut page.$items);
                if page.next_page_token.is_empty() || items.len() >= $limit {
                    page.$items = items;
                    break Ok::<_, $crate::tonic::Status>(page);
                }
                request.page_token = page.next_page_token;
            }
        }
    };
}
