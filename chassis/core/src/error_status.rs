//! Conversions between [`Error`] and a gRPC status.

use std::collections::HashMap;

use copse_proto::{
    ERROR_DOMAIN,
    status::{Code, ErrorDetails, Status, StatusExt},
    v1::ErrorReason,
};

use crate::error::{Error, Violation, truncate_violations};

/// The metadata key for the number of leading violations that a gRPC error omits.
pub const VIOLATION_OFFSET: &str = "copse-violation-offset";
/// The `ErrorInfo` key for the total number of violations, if an error may not list them all.
pub const VIOLATION_COUNT: &str = "violation_count";

/// The size limit of the violations in a status. The server truncates them further to fit gRPC's
/// headers.
const MAX_DETAIL_BYTES: usize = 64 << 10;

impl Error {
    pub fn timed_out(message: impl Into<String>) -> Status {
        Self::new(ErrorReason::TimedOut, message).into()
    }

    pub fn no_such_method(message: impl Into<String>) -> Status {
        Self::new(ErrorReason::NoSuchMethod, message).into()
    }

    /// Returns the reason that a Copse server attached to `status`.
    pub fn get_reason(status: &Status) -> Option<ErrorReason> {
        ErrorReason::from_str_name(&status.get_details_error_info()?.reason)
    }

    /// Returns the violations in the `BadRequest` details of `status`.
    pub fn get_violations(status: &Status) -> Vec<Violation> {
        let details = status.get_details_bad_request().into_iter();
        details
            .flat_map(|details| details.field_violations)
            .map(|violation| Violation::new(violation.field, violation.description))
            .collect()
    }

    /// Returns the total number of violations, if `status` contains only one page of them.
    pub fn get_violation_count(status: &Status) -> Option<usize> {
        let metadata = status.get_details_error_info()?.metadata;
        metadata.get(VIOLATION_COUNT)?.parse().ok()
    }

    /// Converts to a status with an explicit `code`, for the rare error whose code differs from its
    /// reason's default.
    pub fn into_status(self, code: Code) -> Status {
        let mut details =
            ErrorDetails::with_error_info(self.reason.as_str_name(), ERROR_DOMAIN, HashMap::new());
        for violation in truncate_violations(&self.violations, MAX_DETAIL_BYTES) {
            details.add_bad_request_violation(&violation.field, &violation.description);
        }
        Status::with_error_details(code, self.message, details)
    }

    pub fn get_code(&self) -> Code {
        use ErrorReason::*;
        match self.reason {
            InvalidRequest | IdempotencyKeyReused | InvalidWorkflow => Code::InvalidArgument,
            NotPermitted | OsUserNotPermitted | Fenced => Code::PermissionDenied,
            NamespaceLocked => Code::Unavailable,
            NamespaceNotEmpty | ResponseDeleted => Code::FailedPrecondition,
            InvalidBackup => Code::InvalidArgument,
            StoreFull => Code::ResourceExhausted,
            StoreCorrupt => Code::DataLoss,
            TokenInvalid | TokenExpired | TokenRevoked => Code::Unauthenticated,
            CursorExpired => Code::OutOfRange,
            Overloaded => Code::ResourceExhausted,
            StoreUnavailable | StoreTooNew | ServiceUnavailable | ShuttingDown => Code::Unavailable,
            TimedOut => Code::DeadlineExceeded,
            NoSuchMethod => Code::Unimplemented,
            Unspecified | Internal => Code::Internal,
            BotNotFound | ReorgNotFound | WorkflowNotFound | RunNotFound | CardNotFound
            | EndpointNotFound | ChannelNotFound | ConceptNotFound => Code::NotFound,
            NameTaken | IdTaken => Code::AlreadyExists,
            NoKey | RevisionNotReached | LevelFull | TooDeep | InvalidMove | NotAMember
            | LimitAlreadyExceeded | NoRoot | BotArchived | AlreadyUndone | VersionConflict
            | WrongRunState | ChannelClosed | WrongConceptState | BudgetExhausted
            | ChainTooDeep | NotReclaimable | LimitReached => Code::FailedPrecondition,
        }
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = error.get_code();
        error.into_status(code)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::MAX_SUMMARY_BYTES;

    #[test]
    fn a_status_carries_the_reason_and_the_field() {
        let status = Status::from(Error::invalid_field("name", "is empty"));
        assert_eq!(status.code(), Code::InvalidArgument);
        assert_eq!(status.message(), "name: is empty");
        assert_eq!(
            Error::get_reason(&status),
            Some(ErrorReason::InvalidRequest)
        );
        let fields = status.get_details_bad_request().unwrap().field_violations;
        assert_eq!(fields[0].field, "name");
    }

    #[test]
    fn a_message_summarizes_the_violations_that_the_details_list() {
        let violations = (0..1000)
            .map(|index| Violation::new(format!("edges[{index}].target"), "names no node"))
            .collect();
        let status = Status::from(Error::from_violations(
            ErrorReason::InvalidWorkflow,
            violations,
        ));
        assert!(status.message().ends_with("more"));
        assert!(status.message().len() < 2 * MAX_SUMMARY_BYTES);
        assert_eq!(Error::get_violations(&status).len(), 1000);
    }
}
