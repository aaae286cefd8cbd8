//! The errors in a workflow file, with their source locations.

use std::{
    collections::{HashMap, HashSet},
    fmt, iter,
};

use copse_core::Violation;
use serde::Serialize;

/// The diagnostic count above which decoding stops, so that a non-workflow file is rejected
/// quickly.
pub const MAX_DIAGNOSTICS: usize = 100;

/// A position in a file. `line` and `column` are 1-based, and `column` counts characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct SourceLocation {
    pub line: usize,
    pub column: usize,
}

#[derive(Debug, Serialize)]
pub struct Diagnostic {
    #[serde(flatten)]
    pub location: Option<SourceLocation>,
    /// The field's path, such as `edges[2].when.eq`, or empty.
    pub field: String,
    pub message: String,
}

impl Diagnostic {
    pub fn without_location(message: impl Into<String>) -> Self {
        Self {
            location: None,
            field: String::new(),
            message: message.into(),
        }
    }

    pub fn at_location(location: SourceLocation, message: impl Into<String>) -> Self {
        Self {
            location: Some(location),
            ..Self::without_location(message)
        }
    }

    pub fn with_field(self, field: &str) -> Self {
        let field = field.to_owned();
        Self { field, ..self }
    }
}

/// All diagnostics of one file, sorted by location.
#[derive(Debug, Serialize)]
pub struct FileDiagnostics {
    pub file: String,
    #[serde(rename = "problems")]
    pub diagnostics: Vec<Diagnostic>,
}

impl FileDiagnostics {
    pub(crate) fn new(file: &str, mut diagnostics: Vec<Diagnostic>) -> Self {
        diagnostics.sort_by_key(|diagnostic| diagnostic.location);
        if diagnostics.len() > MAX_DIAGNOSTICS {
            diagnostics.truncate(MAX_DIAGNOSTICS);
            diagnostics.push(Diagnostic::without_location("has more problems than these"));
        }
        let file = file.to_owned();
        Self { file, diagnostics }
    }

    /// Formats each diagnostic as `file:line:column: field: message`, which editors recognize.
    pub fn format_lines(&self) -> impl Iterator<Item = String> {
        self.diagnostics.iter().map(|diagnostic| {
            let mut prefix = format!("{}:", self.file);
            if let Some(SourceLocation { line, column }) = diagnostic.location {
                prefix += &format!("{line}:{column}:");
            }
            if !diagnostic.field.is_empty() {
                prefix += &format!(" {}:", diagnostic.field);
            }
            format!("{prefix} {}", diagnostic.message)
        })
    }
}

impl fmt::Display for FileDiagnostics {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.format_lines().collect::<Vec<_>>().join("\n"))
    }
}

impl std::error::Error for FileDiagnostics {}

/// The source location of each field of a file, by field path. The root message has the empty path.
#[derive(Debug, Default)]
pub struct SourceMap {
    pub location_by_path: HashMap<String, SourceLocation>,
    /// The paths of the fields whose values could not be decoded.
    pub invalid_paths: HashSet<String>,
}

impl SourceMap {
    /// Converts each violation to a diagnostic at its field or, if the file omits the field, at its
    /// nearest ancestor. Violations within `invalid_paths` are dropped, because those values
    /// already have a diagnostic.
    pub fn locate_violations(
        &self,
        violations: Vec<Violation>,
    ) -> impl Iterator<Item = Diagnostic> {
        violations.into_iter().filter_map(|violation| {
            let field = violation.field.trim_start_matches("workflow.");
            let ancestor_paths = || iter::successors(Some(field), |path| get_parent_path(path));
            if ancestor_paths().any(|path| self.invalid_paths.contains(path)) {
                return None;
            }
            Some(Diagnostic {
                location: ancestor_paths()
                    .find_map(|path| self.location_by_path.get(path).copied()),
                field: field.to_owned(),
                message: violation.description,
            })
        })
    }
}

fn get_parent_path(path: &str) -> Option<&str> {
    (!path.is_empty()).then(|| &path[..path.rfind(['.', '[']).unwrap_or(0)])
}
