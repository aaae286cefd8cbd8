//! Each call's metrics, span and debug log lines. A call without a span allocates nothing here.

use std::{
    convert::Infallible,
    pin::Pin,
    sync::{LazyLock, OnceLock},
    task::{Context, Poll, ready},
    time::Instant,
};

use http::{HeaderMap, Request, Response};
use prometheus::{Histogram, HistogramVec, IntCounterVec};
use tonic::{Code, body::Body};

use super::{metrics, propagation::parse_traceparent, request_log, rpc_span::RpcSpan, tracer};
use crate::{Routes, routes::ResponseFuture};

const POLICY_SERVICE_NAME: &str = copse_proto::v1::policy_service_server::SERVICE_NAME;

/// The names of the gRPC status codes, indexed by code.
const CODE_NAMES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

/// The codes that indicate a server fault or an overload.
const ALERTED_CODES: [Code; 4] = [
    Code::Internal,
    Code::DataLoss,
    Code::Unavailable,
    Code::ResourceExhausted,
];

static DURATIONS: LazyLock<HistogramVec> = LazyLock::new(|| {
    let help = "Time until a call is answered, or its stream opens";
    metrics::register_duration_histograms("copse_rpc_duration_seconds", help, &["method"])
});
static ERRORS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let help = "Calls that were refused, failed or were cancelled";
    metrics::register_counter_family("copse_rpc_errors_total", help, &["method", "code"])
});

/// The API's methods, which are the only `method` label values. Policy checks are sorted first, so
/// that a linear search finds them quickly.
static METHODS: LazyLock<Vec<Method>> = LazyLock::new(|| {
    let mut methods = Vec::new();
    for service in copse_proto::get_descriptor_pool().services() {
        methods.extend(service.methods().map(|method| Method {
            name: format!("{}/{}", service.full_name(), method.name()),
            is_check: service.full_name() == POLICY_SERVICE_NAME,
            duration: OnceLock::new(),
        }));
    }
    methods.sort_by_key(|method| !method.is_check);
    methods
});

/// Creates the series of the codes that alerts select, so that a method's first such error is an
/// increase.
pub(super) fn register_error_series() {
    for method in METHODS.iter() {
        for code in ALERTED_CODES {
            ERRORS.with_label_values(&[method.name.as_str(), CODE_NAMES[code as usize]]);
        }
    }
}

struct Method {
    name: String,
    is_check: bool,
    duration: OnceLock<Histogram>,
}

/// A server's routes, instrumented with metrics and spans.
pub struct InstrumentedRoutes(pub Routes);

impl InstrumentedRoutes {
    /// Returns the instrumented routes for in-process callers.
    pub fn to_routes(&self) -> Routes {
        self.0.with_layer(|request, handler| {
            Box::pin(InstrumentedFuture::start_call(request, &**handler))
        })
    }

    pub fn dispatch(&self, request: Request<Body>) -> InstrumentedFuture {
        InstrumentedFuture::start_call(request, |request| self.0.dispatch(request))
    }
}

pub struct InstrumentedFuture {
    response: ResponseFuture,
    observation: Option<CallObservation>,
}

impl InstrumentedFuture {
    fn start_call(
        request: Request<Body>,
        handler: impl Fn(Request<Body>) -> ResponseFuture,
    ) -> Self {
        let observation = CallObservation::from_request(&request);
        let response = match &observation {
            Some(CallObservation {
                span: Some(span), ..
            }) => span.instrument(|| {
                request_log::log_rpc_start(request.headers());
                handler(request)
            }),
            _ => handler(request),
        };
        Self {
            response,
            observation,
        }
    }
}

impl Future for InstrumentedFuture {
    type Output = Result<Response<Body>, Infallible>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Ok(response) = ready!(self.response.as_mut().poll(cx));
        if let Some(observation) = self.observation.take() {
            // An error response has its status in the headers. A successful response has it in the
            // trailers.
            let status = response.headers().get(tonic::Status::GRPC_STATUS);
            let code = status.map_or(Code::Ok, |code| Code::from_bytes(code.as_bytes()));
            observation.finish(code, Some(response.headers()));
        }
        Poll::Ready(Ok(response))
    }
}

impl Drop for InstrumentedFuture {
    fn drop(&mut self) {
        if let Some(observation) = self.observation.take() {
            observation.finish(Code::Cancelled, None);
        }
    }
}

struct CallObservation {
    method: &'static Method,
    start: Instant,
    span: Option<Box<RpcSpan>>,
}

impl CallObservation {
    fn from_request(request: &Request<Body>) -> Option<Self> {
        let headers = request.headers();
        let remote_parent = parse_traceparent(headers);
        let may_have_span =
            tracer::is_enabled() || remote_parent.is_some() || request_log::is_enabled();
        if !metrics::is_enabled() && !may_have_span {
            return None;
        }
        let name = request.uri().path().strip_prefix('/')?;
        let method = METHODS.iter().find(|method| method.name == name)?;
        Some(Self {
            method,
            start: Instant::now(),
            span: RpcSpan::start(&method.name, method.is_check, remote_parent, headers),
        })
    }

    fn finish(self, code: Code, response_headers: Option<&HeaderMap>) {
        let (name, code_name) = (self.method.name.as_str(), CODE_NAMES[code as usize]);
        if metrics::is_enabled() {
            let find_histogram = || DURATIONS.with_label_values(&[name]);
            let histogram = self.method.duration.get_or_init(find_histogram);
            histogram.observe(self.start.elapsed().as_secs_f64());
            if code != Code::Ok {
                ERRORS.with_label_values(&[name, code_name]).inc();
            }
        }
        if let Some(span) = self.span {
            let duration = self.start.elapsed();
            span.in_scope(|| request_log::log_rpc_end(code_name, response_headers, duration));
            span.end(code, code_name);
        }
    }
}
