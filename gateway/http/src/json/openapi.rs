//! The OpenAPI 3.1 document, with the protos' comments as its descriptions.

use std::sync::LazyLock;

use axum::response::IntoResponse;
use copse_client::{
    METHODS,
    json_schema::{self, Schema, SchemaDialect},
};
use http::header::CONTENT_TYPE;
use prost_reflect::{MethodDescriptor, ServiceDescriptor};
use serde_json::{Value, json};

use super::{JSON, sse::EVENT_STREAM};

const SCHEMA_REF_PREFIX: &str = "#/components/schemas/";
const STATUS_SCHEMA_NAME: &str = "google.rpc.Status";
const HEADER_PARAMETERS: [(&str, &str); 3] = [
    (
        "copse-namespace",
        "One owner's bots and workflows. The default is the token's, or `default`.",
    ),
    (
        "copse-caller",
        "The id of the bot that acts. Absent means the token's holder.",
    ),
    (
        "idempotency-key",
        "On a write: for 24 hours a repeat gets the first answer, and changes nothing.",
    ),
];

pub async fn serve_document() -> impl IntoResponse {
    static DOCUMENT_JSON: LazyLock<String> = LazyLock::new(|| format!("{:#}\n", build_document()));
    ([(CONTENT_TYPE, JSON)], DOCUMENT_JSON.as_str())
}

fn build_document() -> Value {
    let messages = METHODS
        .values()
        .flat_map(|method| [method.input(), method.output()]);
    let mut schemas =
        json_schema::build_definitions(messages, SchemaDialect::Canonical, SCHEMA_REF_PREFIX);
    schemas.insert(STATUS_SCHEMA_NAME.into(), build_status_schema());
    let paths = METHODS
        .iter()
        .map(|(path, method)| (path.clone(), json!({"post": build_operation(method)})));
    let parameters = HEADER_PARAMETERS.map(|(name, description)| {
        let schema = json!({"type": "string"});
        let header =
            json!({"name": name, "in": "header", "description": description, "schema": schema});
        (name.to_owned(), header)
    });
    let error_response = json!({
        "description": "A refusal. Its `google.rpc.ErrorInfo` has the reason.",
        "content": {JSON: {"schema": {"$ref": format!("{SCHEMA_REF_PREFIX}{STATUS_SCHEMA_NAME}")}}},
    });
    let security_scheme = json!({
        "type": "http",
        "scheme": "bearer",
        "description": "From `copse token`. A server without a key needs none.",
    });
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Copse",
            "description": "Keeps a team of AI bots organised, bounded and moving",
            "version": env!("CARGO_PKG_VERSION"),
        },
        "servers": [{"url": "/"}],
        "security": [{"token": []}, {}],
        "tags": copse_proto::get_descriptor_pool().services().map(build_tag).collect::<Value>(),
        "paths": paths.collect::<Schema>(),
        "components": {
            "securitySchemes": {"token": security_scheme},
            "parameters": parameters.into_iter().collect::<Schema>(),
            "responses": {"Refusal": error_response},
            "schemas": schemas,
        },
    })
}

fn build_tag(service: ServiceDescriptor) -> Value {
    let description = json_schema::get_comment(&service.parent_file(), service.path());
    json!({"name": service.name(), "description": description})
}

fn build_operation(method: &MethodDescriptor) -> Value {
    let service = method.parent_service();
    let mut request_schema = Value::from(json_schema::build_reference(
        &method.input(),
        SCHEMA_REF_PREFIX,
    ));
    if method.is_client_streaming() {
        request_schema = json!({"type": "array", "items": request_schema});
    }
    let (media_type, response_description) = if method.is_server_streaming() {
        (
            EVENT_STREAM,
            "Server-sent events. The schema is that of each event's data. A failure is a last \
         event, named `error`, whose data is a `google.rpc.Status`.",
        )
    } else {
        (JSON, "The answer.")
    };
    let response_schema = json_schema::build_reference(&method.output(), SCHEMA_REF_PREFIX);
    let headers = HEADER_PARAMETERS
        .map(|(name, _)| json!({"$ref": format!("#/components/parameters/{name}")}));
    json!({
        "operationId": format!("{}_{}", service.name(), method.name()),
        "tags": [service.name()],
        "summary": method.name(),
        "description": json_schema::get_comment(&method.parent_file(), method.path()),
        "parameters": headers,
        "requestBody": {"content": {JSON: {"schema": request_schema}}},
        "responses": {
            "200": {"description": response_description, "content": {media_type: {"schema": response_schema}}},
            "default": {"$ref": "#/components/responses/Refusal"},
        },
    })
}

fn build_status_schema() -> Value {
    let detail_schema = json!({
        "type": "object",
        "properties": {"@type": {"type": "string"}},
        "required": ["@type"],
        "additionalProperties": true,
    });
    json!({
        "type": "object",
        "properties": {
            "code": {"type": "integer", "description": "The gRPC status code."},
            "message": {"type": "string", "description": "The cause, and what to do."},
            "details": {"type": "array", "items": detail_schema},
        },
        "required": ["code", "message", "details"],
    })
}
