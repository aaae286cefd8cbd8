//! The API error: a documented reason, a message with the remedy, and the invalid fields.

use std::fmt;

use copse_proto::v1::ErrorReason;

/// The size limit of the violations that an error's message summarizes.
pub(crate) const MAX_SUMMARY_BYTES: usize = 1000;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub reason: ErrorReason,
    pub message: String,
    pub violations: Vec<Violation>,
}

/// A validation error for one field, which `field` identifies by its path in the request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub field: String,
    pub description: String,
}

impl Violation {
    pub fn new(field: impl Into<String>, description: impl Into<String>) -> Self {
        Self {
            field: field.into(),
            description: description.into(),
        }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.description)
    }
}

impl Error {
    pub fn new(reason: ErrorReason, message: impl Into<String>) -> Self {
        Self {
            reason,
            message: message.into(),
            violations: Vec::new(),
        }
    }

    pub fn invalid_field(field: impl Into<String>, description: impl Into<String>) -> Self {
        let violation = Violation::new(field, description);
        Self::from_violations(ErrorReason::InvalidRequest, vec![violation])
    }

    pub fn from_violations(reason: ErrorReason, violations: Vec<Violation>) -> Self {
        let summarized_violations = truncate_violations(&violations, MAX_SUMMARY_BYTES);
        let mut lines: Vec<_> = summarized_violations
            .iter()
            .map(Violation::to_string)
            .collect();
        if summarized_violations.len() < violations.len() {
            lines.push(format!(
                "and {} more",
                violations.len() - summarized_violations.len()
            ));
        }
        Self {
            reason,
            message: lines.join("; "),
            violations,
        }
    }

    /// Logs `cause`, and returns an `INTERNAL` error that exposes no details to the client.
    pub fn internal(cause: impl fmt::Display) -> Self {
        tracing::error!("internal error: {cause:#}");
        Self::new(
            ErrorReason::Internal,
            "Copse hit an internal error and changed nothing; the server's log has the cause",
        )
    }

    pub fn shutting_down() -> Self {
        Self::new(ErrorReason::ShuttingDown, "this server is stopping; retry")
    }
}

/// Returns the longest prefix of `violations` that fits in `max_bytes`, with at least one element.
pub(crate) fn truncate_violations(violations: &[Violation], max_bytes: usize) -> &[Violation] {
    let mut total_bytes = 0;
    let overflow_index = violations.iter().position(|violation| {
        total_bytes += violation.field.len() + violation.description.len() + 8;
        total_bytes > max_bytes
    });
    &violations[..overflow_index.map_or(violations.len(), |index| index.max(1))]
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
