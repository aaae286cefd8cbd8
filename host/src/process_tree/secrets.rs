//! Keeps the credentials of the host, of a server and of its database from a step's processes.

use std::{
    env,
    ffi::{OsStr, OsString},
    process::Command,
    sync::LazyLock,
};

/// The only `COPSE_*` variables that a step inherits. Any other may be a secret, or name its file.
const INHERITED_COPSE_VARIABLES: [&str; 7] = [
    "COPSE_ADDRESS",
    "COPSE_NAMESPACE",
    "COPSE_TLS_CA",
    "COPSE_TIMEOUT",
    "COPSE_LOG",
    "COPSE_LOG_FORMAT",
    "COPSE_WORK_DIR",
];
/// The variables from which a server's PostgreSQL driver reads a credential or its file.
const DATABASE_VARIABLES: [&str; 5] = [
    "PGPASSWORD",
    "PGPASSFILE",
    "PGSERVICEFILE",
    "PGSSLKEY",
    "PGSSLPASSWORD",
];
/// The variables whose values are also removed under any other name, such as `DATABASE_URL`.
const SECRET_VALUE_VARIABLES: [&str; 4] = [
    "COPSE_TOKEN",
    "COPSE_KEY",
    "COPSE_DATABASE_URL",
    "PGPASSWORD",
];
/// The minimum size of a secret that is searched for in other values. A shorter one, such as the
/// password `postgres`, occurs in unrelated values.
const MIN_SEARCHED_SECRET_BYTES: usize = 16;

/// Prevents `command` from inheriting the host's secrets.
pub fn remove_secret_variables(command: &mut Command) {
    static NAMES: LazyLock<Vec<OsString>> =
        LazyLock::new(|| list_secret_names(&env::vars_os().collect::<Vec<_>>()));
    for name in NAMES.iter() {
        command.env_remove(name);
    }
}

/// On Linux, prevents the user's unprivileged processes from reading this process's environment and
/// memory, through `/proc` or `ptrace`. It also disables core dumps.
pub fn protect_host_memory() {
    #[cfg(target_os = "linux")]
    {
        use rustix::process::{DumpableBehavior, set_dumpable_behavior};
        if let Err(error) = set_dumpable_behavior(DumpableBehavior::NotDumpable) {
            tracing::warn!("steps can read this process's environment: prctl failed: {error}");
        }
    }
}

fn list_secret_names(variables: &[(OsString, OsString)]) -> Vec<OsString> {
    let secret_values: Vec<_> = variables
        .iter()
        .filter(|(name, _)| {
            SECRET_VALUE_VARIABLES
                .iter()
                .any(|secret_name| name == secret_name)
        })
        .map(|(_, value)| value.to_string_lossy())
        .filter(|value| value.len() >= MIN_SEARCHED_SECRET_BYTES)
        .collect();
    let contains_secret = |value: &OsStr| {
        let value = value.to_string_lossy();
        secret_values.iter().any(|secret| value.contains(&**secret))
    };
    variables
        .iter()
        .filter(|(name, value)| is_secret_name(&name.to_string_lossy()) || contains_secret(value))
        .map(|(name, _)| name.clone())
        .collect()
}

fn is_secret_name(name: &str) -> bool {
    if name.starts_with("COPSE_") {
        return !INHERITED_COPSE_VARIABLES.contains(&name);
    }
    if name.starts_with("OTEL_EXPORTER_OTLP_") {
        return name.ends_with("_HEADERS") || name.ends_with("_CLIENT_KEY");
    }
    DATABASE_VARIABLES.contains(&name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_found_by_name_and_by_value() {
        let url = "postgres://copse:hunter2@db/copse";
        let secrets = [
            ("COPSE_DATABASE_URL", url),
            ("DATABASE_URL", url),
            ("COPSE_TOKEN_FILE", "/run/token"),
            ("COPSE_TLS_KEY", "/run/key.pem"),
            ("COPSE_FUTURE_SETTING", "1"),
            ("PGPASSWORD", "postgres"),
            ("OTEL_EXPORTER_OTLP_HEADERS", "api-key=1"),
            ("OTEL_EXPORTER_OTLP_TRACES_HEADERS", "api-key=1"),
        ];
        let others = [
            ("COPSE_ADDRESS", "127.0.0.1:7070"),
            ("PATH", "/usr/lib/postgresql/bin"),
            ("PGHOST", "db"),
            ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:4317"),
            ("ANTHROPIC_API_KEY", "dummy"),
        ];
        let variables: Vec<(OsString, OsString)> = secrets
            .iter()
            .chain(&others)
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        assert_eq!(list_secret_names(&variables), secrets.map(|(name, _)| name));
    }
}
