//! Interprets the connection parameters: which servers to try, and how to secure a connection.

use std::{
    net::IpAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use sqlx::postgres::PgConnectOptions;

use super::parameters::{Parameters, read_parameters};

const DEFAULT_PORT: u16 = 5432;
/// The connect timeout for each address. Failover time (stall detection plus this timeout) must be
/// under 15 s.
const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// The maximum `connect_timeout`. It must be well below `OPERATION_TIMEOUT`, so that an operation
/// has time to try the next address.
const MAX_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The parsed connection settings. They hold the password, so this type does not implement `Debug`.
pub(super) struct Settings {
    pub hosts: Vec<Host>,
    pub connect_timeout: Duration,
    /// False for `target_session_attrs=primary`, which accepts `default_transaction_read_only`.
    pub requires_read_write: bool,
    pub ssl_mode: String,
    /// The file of the only trusted CA certificates. If `None`, `verify-full` uses the system trust
    /// store.
    pub root_certificate: Option<PathBuf>,
    pub parameters: Parameters,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Host {
    /// A DNS name, an IP address, or the directory of a Unix socket.
    pub name: String,
    /// If set, DNS resolution of `name` is skipped.
    pub ip_address: Option<IpAddr>,
    pub port: u16,
}

impl Settings {
    /// Parses `url` and the variables from `get_variable`. `home_directory` is used to find
    /// `.postgresql/root.crt`, as in libpq.
    pub fn parse(
        url: &str,
        get_variable: impl Fn(&str) -> Option<String>,
        home_directory: Option<&Path>,
    ) -> Result<Self> {
        let parameters = read_parameters(url, get_variable)?;
        let get_value = |name| parameters.get(name).map(String::as_str);
        let connect_timeout = match get_value("connect_timeout").map(str::parse::<i64>) {
            None | Some(Ok(..=0)) => DEFAULT_CONNECT_TIMEOUT,
            Some(Ok(seconds)) => Duration::from_secs(seconds as u64).min(MAX_CONNECT_TIMEOUT),
            Some(Err(_)) => bail!("connect_timeout must be a whole number of seconds"),
        };
        let (ssl_mode, root_certificate) = resolve_tls(&parameters, home_directory)?;
        Ok(Self {
            hosts: parse_hosts(&parameters)?,
            connect_timeout,
            requires_read_write: get_value("target_session_attrs") != Some("primary"),
            ssl_mode: ssl_mode.into(),
            root_certificate,
            parameters,
        })
    }

    pub fn get_application_name(&self) -> Option<&str> {
        let name = self.parameters.get("application_name");
        name.or(self.parameters.get("fallback_application_name"))
            .map(String::as_str)
    }
}

impl Host {
    pub fn is_unix_socket(&self) -> bool {
        self.name.starts_with('/') && self.ip_address.is_none()
    }
}

impl std::fmt::Display for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.name)?;
        match self.ip_address {
            Some(address) if self.name.parse() != Ok(address) => write!(f, " ({address})")?,
            _ => {}
        }
        write!(f, " port {}", self.port)
    }
}

fn parse_hosts(parameters: &Parameters) -> Result<Vec<Host>> {
    let [names, ip_addresses, ports] = ["host", "hostaddr", "port"].map(|name| {
        let list = parameters.get(name);
        list.map_or_else(Vec::new, |list| list.split(',').collect())
    });
    let host_count = names.len().max(ip_addresses.len()).max(1);
    ensure!(
        names.is_empty() || ip_addresses.is_empty() || names.len() == ip_addresses.len(),
        "host has {} entries, and hostaddr has {}",
        names.len(),
        ip_addresses.len()
    );
    ensure!(
        ports.len() <= 1 || ports.len() == host_count,
        "port has {} entries, and there are {host_count} hosts",
        ports.len()
    );
    let parse_host = |index: usize| {
        let [name, ip_address, port] = [
            names.get(index),
            ip_addresses.get(index),
            ports.get(index).or(ports.first()),
        ]
        .map(|entry| entry.copied().filter(|entry| !entry.is_empty()));
        Ok(Host {
            name: match name.or(ip_address) {
                Some(name) => name.into(),
                None => PgConnectOptions::new_without_pgpass().get_host().into(),
            },
            ip_address: ip_address
                .map(str::parse)
                .transpose()
                .context("hostaddr must hold IP addresses")?,
            port: port.map_or(Ok(DEFAULT_PORT), str::parse).context(
                "a port is not a number up to 65535; percent-encode special characters in the \
                 password",
            )?,
        })
    };
    (0..host_count).map(parse_host).collect()
}

/// Returns the effective `sslmode`, and the root certificate file.
fn resolve_tls<'a>(
    parameters: &'a Parameters,
    home_directory: Option<&Path>,
) -> Result<(&'a str, Option<PathBuf>)> {
    let get_value = |name| parameters.get(name).map(String::as_str);
    let find_default_file = |name| {
        let path = home_directory?.join(".postgresql").join(name);
        path.exists().then_some(path)
    };
    let ssl_mode = get_value("sslmode");
    let ssl_mode = ssl_mode.or((get_value("requiressl") == Some("1")).then_some("require"));
    if get_value("sslrootcert") == Some("system") {
        ensure!(
            matches!(ssl_mode, None | Some("verify-full")),
            "sslrootcert=system needs sslmode=verify-full, because anyone can get a certificate \
             from a public authority"
        );
        return Ok(("verify-full", None));
    }
    let ssl_mode = match ssl_mode {
        None | Some("allow") => "prefer",
        Some(ssl_mode) => ssl_mode,
    };
    ensure!(
        get_value("sslnegotiation") != Some("direct") || !["disable", "prefer"].contains(&ssl_mode),
        "sslnegotiation=direct needs sslmode=require or stronger"
    );
    if ssl_mode == "disable" {
        return Ok((ssl_mode, None));
    }
    let root_certificate = get_value("sslrootcert")
        .map(PathBuf::from)
        .or_else(|| find_default_file("root.crt"));
    ensure!(
        root_certificate.is_some() || ssl_mode != "verify-ca",
        "sslmode=verify-ca needs sslrootcert; for a public authority, use sslmode=verify-full"
    );
    if let (Some(_), Some(path)) = (&root_certificate, find_default_file("root.crl")) {
        bail!(
            "{} exists, and Copse does not support revocation lists",
            path.display()
        );
    }
    Ok((ssl_mode, root_certificate))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_with_variables(url: &str, variables: &[(&str, &str)]) -> Result<Settings> {
        let get_variable = |name: &str| {
            let pair = variables.iter().find(|(variable, _)| *variable == name);
            pair.map(|(_, value)| value.to_string())
        };
        Settings::parse(url, get_variable, None)
    }

    fn get_error(url: &str, variables: &[(&str, &str)]) -> String {
        format!(
            "{:#}",
            parse_with_variables(url, variables).err().expect(url)
        )
    }

    #[test]
    fn hosts_come_from_the_authority_the_query_or_the_environment() {
        let variables = [("PGHOST", "env-a,env-b"), ("PGPORT", "7")];
        for (url, expected) in [
            (
                "postgres://a:1,b,[::1]:3/db",
                "a port 1;b port 5432;::1 port 3",
            ),
            ("postgresql://u:p@a/db", "a port 7"),
            ("postgres:///db?host=a,b&port=1,2", "a port 1;b port 2"),
            ("postgres://x:9?host=a,b", "a port 9;b port 9"),
            ("postgres://%2Frun%2Fpg:1/db", "/run/pg port 1"),
            ("postgres://a:1?hostaddr=127.0.0.2", "a (127.0.0.2) port 1"),
            ("postgres://", "env-a port 7;env-b port 7"),
        ] {
            let hosts = parse_with_variables(url, &variables).unwrap().hosts;
            let hosts: Vec<_> = hosts.iter().map(Host::to_string).collect();
            assert_eq!(hosts.join(";"), expected, "{url}");
        }
    }

    #[test]
    fn credentials_are_percent_decoded() {
        let url = "postgres://me%40corp:p%2Fs@s+:#@a/my%20db";
        let parameters = parse_with_variables(url, &[]).unwrap().parameters;
        assert_eq!(parameters["user"], "me@corp");
        assert_eq!(parameters["password"], "p/s@s+:#");
        assert_eq!(parameters["dbname"], "my db");
    }

    #[test]
    fn the_url_takes_precedence_for_tls() {
        let tls_variables = [("PGSSLMODE", "verify-full"), ("PGSSLROOTCERT", "/ca")];
        for (query, variables, ssl_mode, root_certificate) in [
            ("", &[][..], "prefer", None),
            ("ssl=true", &[], "require", None),
            ("", &[("PGREQUIRESSL", "1")], "require", None),
            ("sslrootcert=system", &[], "verify-full", None),
            ("", &tls_variables, "verify-full", Some("/ca")),
            ("sslmode=require", &tls_variables, "require", Some("/ca")),
            ("sslmode=disable", &tls_variables, "disable", None),
        ] {
            let settings =
                parse_with_variables(&format!("postgres://a?{query}"), variables).unwrap();
            assert_eq!(settings.ssl_mode, ssl_mode, "{query}");
            assert_eq!(
                settings.root_certificate,
                root_certificate.map(PathBuf::from)
            );
        }
    }

    #[test]
    fn the_default_root_certificate_is_used() {
        let home_directory = tempfile::tempdir().unwrap();
        let path = home_directory.path().join(".postgresql/root.crt");
        std::fs::create_dir(path.parent().unwrap()).unwrap();
        std::fs::write(&path, "").unwrap();
        let parse_settings = || {
            Settings::parse(
                "postgres://a?sslmode=require",
                |_| None,
                Some(home_directory.path()),
            )
        };
        assert_eq!(
            parse_settings().unwrap().root_certificate.as_ref(),
            Some(&path)
        );
        std::fs::write(path.with_extension("crl"), "").unwrap();
        assert!(
            parse_settings()
                .err()
                .unwrap()
                .to_string()
                .contains("revocation")
        );
    }

    #[test]
    fn unknown_and_unsupported_parameters_are_rejected() {
        for (query, expected) in [
            ("ssl_mode=require", "did you mean sslmode?"),
            ("sslmode=required", "supported values are disable, allow"),
            ("sslmode", "parameter 1 has no ="),
            ("channel_binding=require", "use sslmode=verify-full"),
            ("gssencmode=require", "parameter gssencmode"),
            ("require_auth=scram-sha-256", "parameter require_auth"),
            (
                "ssl_min_protocol_version=TLSv1.3",
                "ssl_min_protocol_version",
            ),
            ("sslcrl=/crl", "parameter sslcrl"),
            ("target_session_attrs=standby", "writable primary"),
            (
                "sslrootcert=system&sslmode=require",
                "needs sslmode=verify-full",
            ),
            ("sslmode=verify-ca", "needs sslrootcert"),
            ("port=1,2", "port has 2 entries"),
            ("connect_timeout=soon", "whole number"),
        ] {
            let error = get_error(&format!("postgres://a/db?{query}"), &[]);
            assert!(error.contains(expected), "{query}: {error}");
        }
        for (name, value) in [
            ("PGCHANNELBINDING", "require"),
            ("PGSSLMODE", "verify_full"),
            ("PGSERVICE", "production"),
        ] {
            assert!(get_error("postgres://a", &[(name, value)]).contains(name));
        }
    }

    #[test]
    fn no_error_quotes_a_part_of_the_password() {
        for url in [
            "postgres://u:secret/secret@a/db",
            "postgres://u:12/secret@a/db",
            "postgres://u:secret?secret@a/db",
            "postgres://u:12?secret=secret@a/db",
            "postgres://u:secret",
            "postgres://a/db?password=secret&secret=secret",
            "postgres://u:secret%ff@a/db",
            "mysql://u:secret@a/db",
        ] {
            let error = get_error(url, &[]);
            assert!(!error.contains("secret"), "{error}");
        }
    }
}
