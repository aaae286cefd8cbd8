//! libpq's connection parameters, from a URL and the `PG*` variables.
//!
//! sqlx ignores unknown parameters, and so may connect with less security than was requested. Here
//! each parameter is implemented, safely ignored, or rejected. No error quotes a value, since a
//! password with an unescaped delimiter can be parsed as part of any value.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use copse_core::text;
use percent_encoding::percent_decode_str;

/// The accepted values of a parameter. `None` accepts every value, and an empty list rejects every
/// value.
type AcceptedValues = Option<&'static [&'static str]>;

const ANY: AcceptedValues = None;
const UNSUPPORTED: AcceptedValues = Some(&[]);
const SSL_MODES: &[&str] = &[
    "disable",
    "allow",
    "prefer",
    "require",
    "verify-ca",
    "verify-full",
];

/// Each parameter's name, environment variable (empty for none) and accepted values.
#[rustfmt::skip]
const PARAMETERS: &[(&str, &str, AcceptedValues)] = &[
    ("host", "PGHOST", ANY),
    ("hostaddr", "PGHOSTADDR", ANY),
    ("port", "PGPORT", ANY),
    ("dbname", "PGDATABASE", ANY),
    ("user", "PGUSER", ANY),
    ("password", "PGPASSWORD", ANY),
    // sqlx reads PGOPTIONS itself.
    ("options", "", ANY),
    ("application_name", "PGAPPNAME", ANY),
    ("fallback_application_name", "", ANY),
    ("connect_timeout", "PGCONNECT_TIMEOUT", ANY),
    ("target_session_attrs", "PGTARGETSESSIONATTRS", Some(&["read-write", "primary", "any"])),
    ("sslmode", "PGSSLMODE", Some(SSL_MODES)),
    ("sslrootcert", "PGSSLROOTCERT", ANY),
    ("sslcert", "PGSSLCERT", ANY),
    ("sslkey", "PGSSLKEY", ANY),
    ("requiressl", "PGREQUIRESSL", Some(&["0", "1"])),
    ("ssl", "", Some(&["true"])),

    // Ignored parameters: the encoding is always UTF-8, and stall detection replaces TCP
    // keepalives.
    ("client_encoding", "PGCLIENTENCODING", ANY),
    ("keepalives", "", ANY),
    ("keepalives_idle", "", ANY),
    ("keepalives_interval", "", ANY),
    ("keepalives_count", "", ANY),
    ("tcp_user_timeout", "", ANY),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS", Some(&["disable", "random"])),
    ("sslcompression", "PGSSLCOMPRESSION", ANY),
    ("sslnegotiation", "PGSSLNEGOTIATION", Some(&["postgres", "direct"])),
    ("krbsrvname", "PGKRBSRVNAME", ANY),
    ("gsslib", "PGGSSLIB", ANY),
    ("gssdelegation", "PGGSSDELEGATION", ANY),

    // Parameters that are accepted only with values that every connection satisfies.
    ("channel_binding", "PGCHANNELBINDING", Some(&["disable", "prefer"])),
    ("gssencmode", "PGGSSENCMODE", Some(&["disable", "prefer"])),
    ("sslcertmode", "PGSSLCERTMODE", Some(&["allow"])),
    ("sslsni", "PGSSLSNI", Some(&["1"])),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION", Some(&["TLSv1", "TLSv1.1", "TLSv1.2"])),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION", Some(&["TLSv1.3"])),
    ("min_protocol_version", "PGMINPROTOCOLVERSION", Some(&["3.0"])),
    ("max_protocol_version", "PGMAXPROTOCOLVERSION", ANY),

    ("require_auth", "PGREQUIREAUTH", UNSUPPORTED),
    ("requirepeer", "PGREQUIREPEER", UNSUPPORTED),
    ("sslcrl", "PGSSLCRL", UNSUPPORTED),
    ("sslcrldir", "PGSSLCRLDIR", UNSUPPORTED),
    ("sslpassword", "", UNSUPPORTED),
    // sqlx reads PGPASSFILE itself.
    ("passfile", "", UNSUPPORTED),
    // A service file may set any other parameter.
    ("service", "PGSERVICE", UNSUPPORTED),
];

/// The parameters that have a non-empty value.
pub(super) type Parameters = BTreeMap<&'static str, String>;

/// Parses the parameters in `url`, and calls `get_variable` for each parameter that `url` omits.
pub(super) fn read_parameters(
    url: &str,
    get_variable: impl Fn(&str) -> Option<String>,
) -> Result<Parameters> {
    let mut parameters = parse_url(url)?;
    for &(name, variable, accepted_values) in PARAMETERS {
        let mut source = format!("the parameter {name}");
        if !parameters.contains_key(name)
            && !variable.is_empty()
            && let Some(value) = get_variable(variable).filter(|value| !value.is_empty())
        {
            parameters.insert(name, value);
            source = format!("the variable {variable}");
        }
        let (Some(value), Some(accepted_values)) = (parameters.get(name), accepted_values) else {
            continue;
        };
        ensure!(
            !accepted_values.is_empty(),
            "{source} is set, and Copse does not support it"
        );
        ensure!(
            accepted_values.contains(&value.as_str()),
            "{source} has a value that Copse does not support; the supported values are {}{}",
            accepted_values.join(", "),
            match name {
                "channel_binding" => ". To authenticate the server, use sslmode=verify-full",
                "target_session_attrs" => ". Copse needs a writable primary",
                _ => "",
            }
        );
    }
    Ok(parameters)
}

/// `postgres://[user[:password]@][host[:port],…][/dbname][?name=value&…]`
fn parse_url(url: &str) -> Result<Parameters> {
    let rest = url
        .strip_prefix("postgres://")
        .or_else(|| url.strip_prefix("postgresql://"))
        .context("it must start with postgres://; for SQLite, use --data")?;
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, dbname) = rest.split_once('/').unwrap_or((rest, ""));
    ensure!(
        !dbname.contains('@'),
        "it has an @ after a /; percent-encode special characters in the password and the \
         database name"
    );
    let (credentials, host_list) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (hosts, ports): (Vec<_>, Vec<_>) = host_list.split(',').map(split_host_and_port).unzip();
    let (hosts, ports) = (hosts.join(","), ports.join(","));

    let mut pairs = vec![
        ("user", user),
        ("password", password),
        ("host", &hosts),
        ("port", &ports),
        ("dbname", dbname),
    ];
    let get_names = || PARAMETERS.iter().map(|&(name, ..)| name);
    let may_hold_password = query.contains('@') || query.contains("password=");
    for (position, pair) in (1..).zip(query.split('&').filter(|pair| !pair.is_empty())) {
        let (name, value) = pair
            .split_once('=')
            .with_context(|| format!("query parameter {position} has no ="))?;
        let name = decode_component(name)?;
        let Some(known_name) = get_names().find(|known_name| *known_name == name) else {
            let label = if may_hold_password {
                position.to_string()
            } else {
                text::quote_text(&name)
            };
            let suggestion = text::find_closest_match(&name, get_names())
                .map(|closest_name| format!("; did you mean {closest_name}?"))
                .unwrap_or_default();
            bail!("query parameter {label} is unknown{suggestion}");
        };
        pairs.push(match (known_name, value) {
            ("ssl", "true") | ("requiressl", "1") => ("sslmode", "require"),
            pair => pair,
        });
    }
    let pairs = pairs.into_iter().filter(|(_, value)| !value.is_empty());
    pairs
        .map(|(name, value)| Ok((name, decode_component(value)?)))
        .collect()
}

/// Splits `address` into host and port, and removes the brackets of an IPv6 address. A missing port
/// is returned as an empty string.
fn split_host_and_port(address: &str) -> (&str, &str) {
    let bracketed_host = address
        .strip_prefix('[')
        .and_then(|rest| rest.split_once(']'));
    match bracketed_host {
        Some((host, rest)) => (host, rest.strip_prefix(':').unwrap_or(rest)),
        None => address.split_once(':').unwrap_or((address, "")),
    }
}

fn decode_component(component: &str) -> Result<String> {
    let decoded_text = percent_decode_str(component).decode_utf8().ok();
    let decoded_text = decoded_text.filter(|text| !text.contains('\0'));
    Ok(decoded_text
        .context("it has a percent-encoded value that is not UTF-8, or holds %00")?
        .into_owned())
}
