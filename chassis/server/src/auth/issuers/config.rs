//! The format of `--issuers-file`, and its validation.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use copse_core::Namespace;
use serde::Deserialize;
use serde_json::Value;

use super::key_source::{KeyLocation, KeySource, parse_url};

const MAX_FILE_BYTES: usize = 1 << 20;
const MAX_ISSUERS: usize = 64;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct IssuersFile {
    issuers: Vec<IssuerConfig>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct IssuerConfig {
    pub name: String,
    pub issuer: String,
    pub audience: Audience,
    discovery_url: Option<String>,
    jwks_url: Option<String>,
    jwks_file: Option<PathBuf>,
    ca_file: Option<PathBuf>,
    bearer_token_file: Option<PathBuf>,
    pub holder_claim: Option<String>,
    pub groups_claim: Option<String>,
    pub rules: Vec<RuleConfig>,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "audience must be a string or a list of strings; quote a number"
)]
pub enum Audience {
    One(String),
    Several(Vec<String>),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RuleConfig {
    /// Each claim's pattern, or its list of alternative patterns.
    pub claims: BTreeMap<String, Value>,
    pub kind: Kind,
    #[serde(default)]
    pub namespaces: Vec<String>,
    #[serde(default)]
    pub all_namespaces: bool,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Owner,
    Host,
    Approver,
    Viewer,
}

impl Audience {
    pub fn as_slice(&self) -> &[String] {
        match self {
            Self::One(audience) => std::slice::from_ref(audience),
            Self::Several(audiences) => audiences,
        }
    }
}

/// Returns the elements of `value` if it is a list, and otherwise `value` alone.
pub fn to_elements(value: &Value) -> &[Value] {
    value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice)
}

pub fn parse_issuers(text: &str) -> Result<Vec<IssuerConfig>> {
    let byte_count = text.len();
    ensure!(
        byte_count <= MAX_FILE_BYTES,
        "it has {byte_count} bytes; the limit is {MAX_FILE_BYTES}"
    );
    // Without `strict_booleans`, a group named `no` would be false. A snippet would quote the file,
    // which may be a key that was passed to the wrong flag.
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    let IssuersFile { issuers } =
        serde_saphyr::from_str_with_options(text.trim_start_matches('\u{feff}'), options)?;
    let issuer_count = issuers.len();
    ensure!(
        issuer_count <= MAX_ISSUERS,
        "it has {issuer_count} issuers; the limit is {MAX_ISSUERS}"
    );
    let (mut names, mut urls) = (BTreeSet::new(), BTreeSet::new());
    for config in &issuers {
        let (name, url) = (&config.name, &config.issuer);
        config
            .validate()
            .with_context(|| format!("issuer {name:?}"))?;
        ensure!(names.insert(name), "two issuers have the name {name:?}");
        ensure!(
            urls.insert(url),
            "the issuer {url:?} is listed twice; list it once, with all its audiences and rules"
        );
    }
    Ok(issuers)
}

impl IssuerConfig {
    fn validate(&self) -> Result<()> {
        validate_name("name", &self.name)?;
        ensure!(!self.issuer.is_empty(), "issuer is empty");
        let audiences = self.audience.as_slice();
        ensure!(
            !audiences.is_empty() && audiences.iter().all(|audience| !audience.is_empty()),
            "audience is empty"
        );
        ensure!(
            !self.rules.is_empty(),
            "rules is empty, so no token would be accepted"
        );
        for (rule_number, rule) in (1..).zip(&self.rules) {
            rule.validate()
                .with_context(|| format!("rule {rule_number}"))?;
        }
        Ok(())
    }

    /// Returns the source of the issuer's keys, with its paths resolved against `directory`.
    pub fn to_key_source(&self, directory: &Path) -> Result<KeySource> {
        let location = match (&self.discovery_url, &self.jwks_url, &self.jwks_file) {
            (None, None, None) => {
                let base_url = self.issuer.trim_end_matches('/');
                let url = format!("{base_url}/.well-known/openid-configuration");
                KeyLocation::Discovery(parse_url("issuer", &url)?)
            }
            (Some(url), None, None) => KeyLocation::Discovery(parse_url("discovery_url", url)?),
            (None, Some(url), None) => KeyLocation::Url(parse_url("jwks_url", url)?),
            (None, None, Some(path)) => KeyLocation::File(directory.join(path)),
            _ => bail!("give only one of discovery_url, jwks_url and jwks_file"),
        };
        let resolve_path = |path: &PathBuf| directory.join(path);
        Ok(KeySource {
            issuer: self.issuer.clone(),
            location,
            ca_file: self.ca_file.as_ref().map(resolve_path),
            bearer_token_file: self.bearer_token_file.as_ref().map(resolve_path),
        })
    }
}

impl RuleConfig {
    fn validate(&self) -> Result<()> {
        ensure!(
            !self.claims.is_empty(),
            r#"claims is empty; to match every token of the issuer, write {{sub: "*"}}"#
        );
        for (name, value) in &self.claims {
            let patterns = to_elements(value);
            // YAML would round a long number, and drop a leading zero.
            ensure!(
                !patterns.is_empty()
                    && patterns
                        .iter()
                        .all(|pattern| pattern.is_string() || pattern.is_boolean()),
                "claims.{name} must be a string, a boolean or a list of them; quote a number, and \
                 name a nested claim as /outer/inner"
            );
        }
        ensure!(
            self.all_namespaces == self.namespaces.is_empty(),
            "give either namespaces or `all_namespaces: true`"
        );
        for namespace in &self.namespaces {
            validate_name("namespace", namespace)?;
        }
        Ok(())
    }
}

fn validate_name(field: &str, name: &str) -> Result<()> {
    match Namespace::parse(name) {
        Ok(_) => Ok(()),
        Err(error) => bail!("{field} {name:?} {}", error.violations[0].description),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "\
issuers:
  - name: sso # A comment.
    issuer: https://sso.example/
    audience: copse
    rules:
      - {claims: {groups: [no, dev]}, kind: viewer, namespaces: [a]}
";

    fn load_source(text: &str) -> Result<KeySource> {
        parse_issuers(text)?[0].to_key_source(Path::new(""))
    }

    #[test]
    fn common_variants_of_a_file_are_equivalent() {
        let json = r#"{"issuers": [{"name": "sso", "issuer": "https://sso.example/",
	"audience": ["copse"], "rules": [{"claims": {"groups": ["no", "dev"]}, "kind": "viewer",
	"namespaces": ["a"]}]}]}"#;
        let windows_text = format!("\u{feff}---\n{FILE}").replace('\n', "\r\n");
        for text in [FILE, FILE.trim_end(), &windows_text, json] {
            let issuers = parse_issuers(text).unwrap();
            assert_eq!(issuers[0].audience.as_slice(), ["copse"]);
            assert_eq!(issuers[0].rules[0].claims["groups"][0], "no");
            let url = "https://sso.example/.well-known/openid-configuration";
            let expected = KeyLocation::Discovery(url.parse().unwrap());
            assert_eq!(load_source(text).unwrap().location, expected);
        }
    }

    #[test]
    fn an_error_names_its_cause() {
        let second_issuer = FILE
            .replace("issuers:\n", "")
            .replace("name: sso", "name: two");
        for (text, expected) in [
            (FILE.replace("    audience: copse\n", ""), "audience"),
            (FILE.replace("copse", "[]"), "audience is empty"),
            (FILE.replace("audience", "audiences"), "audiences"),
            (
                FILE.replace("name: sso", "name: a:b"),
                "name \"a:b\" must be",
            ),
            (FILE.replace("https", "http"), "must be an https URL"),
            (FILE.replace("viewer", "service"), "service"),
            (FILE.replace("[a]", "[]"), "rule 1: give either namespaces"),
            (FILE.replace("[a]", "['*']"), "namespace \"*\" must be"),
            (FILE.replace("{groups: [no, dev]}", "{}"), "claims is empty"),
            (FILE.replace("dev", "7"), "quote a number"),
            (
                FILE.replace("dev", "108234567890123456789"),
                "number out of range at line 6",
            ),
            (
                format!("{FILE}    jwks_url: https://a\n    jwks_file: a"),
                "only one of",
            ),
            (format!("{FILE}{second_issuer}"), "is listed twice"),
        ] {
            let message = format!("{:#}", load_source(&text).err().expect(&text));
            assert!(message.contains(expected), "{message}");
        }
    }
}
