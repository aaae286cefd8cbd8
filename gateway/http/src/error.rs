//! The error type of the HTTP interfaces: a gRPC status, optionally with a more specific HTTP
//! status code.

use axum::response::{IntoResponse, Response};
use copse_core::Error;
use copse_proto::v1::ErrorReason;
use copse_server::json_status;
use http::{HeaderValue, StatusCode, header::ALLOW};
use tonic::{Code, Status};

pub struct HttpError {
    status: Status,
    http_code: Option<StatusCode>,
    allowed_method: Option<&'static str>,
}

impl HttpError {
    /// Creates the error for an invalid HTTP request, with the gRPC code that corresponds to
    /// `http_code`.
    pub fn invalid_request(http_code: StatusCode, message: impl Into<String>) -> Self {
        let build_error = |message| Error::new(ErrorReason::InvalidRequest, message);
        let status = match http_code {
            StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED => {
                Error::no_such_method(message)
            }
            StatusCode::PAYLOAD_TOO_LARGE => build_error(message).into_status(Code::OutOfRange),
            _ => build_error(message).into(),
        };
        Self::with_http_code(status, http_code)
    }

    pub(crate) fn with_http_code(status: Status, http_code: StatusCode) -> Self {
        Self {
            http_code: Some(http_code),
            ..status.into()
        }
    }

    pub fn into_status(self) -> Status {
        self.status
    }

    /// Creates the 405 error for a path that accepts only `method`.
    pub fn method_not_allowed(method: &'static str) -> Self {
        let message = format!("this path takes only {method} requests");
        Self {
            allowed_method: Some(method),
            ..Self::invalid_request(StatusCode::METHOD_NOT_ALLOWED, message)
        }
    }
}

impl From<Status> for HttpError {
    fn from(status: Status) -> Self {
        Self {
            status,
            http_code: None,
            allowed_method: None,
        }
    }
}

impl From<Error> for HttpError {
    fn from(error: Error) -> Self {
        Status::from(error).into()
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        let mut response = json_status::build_response(&self.status);
        *response.status_mut() = self.http_code.unwrap_or(response.status());
        if let Some(method) = self.allowed_method {
            response
                .headers_mut()
                .insert(ALLOW, HeaderValue::from_static(method));
        }
        response
    }
}
