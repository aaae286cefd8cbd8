//! Request metadata that clients write and servers read.

use copse_core::{NAMESPACE_HEADER, Namespace};
use tonic::Request;

/// The metadata key for the id of the bot or channel agent on whose behalf a call is made.
pub const CALLER_HEADER: &str = "copse-caller";

/// The metadata key that marks a `RecordActivity` call from the workflow service, whose turns'
/// usage is already in the metrics of steps.
pub const STEP_TURNS_HEADER: &str = "copse-step-turns";

/// Wraps `message` in a request for `namespace`, for a call to another service.
pub fn create_request<T>(namespace: &Namespace, message: T) -> Request<T> {
    let mut request = Request::new(message);
    let name = namespace.as_str().parse().expect("namespaces are ASCII");
    request.metadata_mut().insert(NAMESPACE_HEADER, name);
    request
}
