//! Maps the claims of a verified outside token to a holder, groups, kinds and namespaces.

use std::{borrow::Cow, collections::BTreeSet, sync::Arc};

use copse_core::{Namespace, Result, SmolStr, Timestamp};
use copse_runtime::auth::{Claims, Holder, MAX_HOLDER_BYTES, Role};
use serde_json::Value;

use super::config::{IssuerConfig, Kind, RuleConfig, to_elements};
use crate::auth::{build_invalid_token_error, build_permission_error};

/// Returns one `Claims` for each namespace that a matching rule covers, in the rules' order. Only
/// the last can be for all namespaces. Fails if no rule matches.
pub fn map_claims(config: &IssuerConfig, mut payload: Value) -> Result<Vec<Claims>> {
    // At many issuers anyone can enter any address.
    let is_email_unverified = to_text(&payload["email_verified"]).as_deref() == Some("false");
    if is_email_unverified && let Some(fields) = payload.as_object_mut() {
        fields.remove("email");
    }
    let holder_claim = config.holder_claim.as_deref().unwrap_or("sub");
    let holder = to_text(get_claim(&payload, holder_claim))
        .and_then(|subject| Holder::from_outside_subject(&config.name, &subject))
        .ok_or_else(|| {
            build_invalid_token_error(&format!(
                "the token's `{holder_claim}` claim, which names its holder, is missing or \
                 unverified, or is not one line of under {MAX_HOLDER_BYTES} bytes"
            ))
        })?;
    let groups_claim = get_claim(&payload, config.groups_claim.as_deref().unwrap_or("groups"));
    let groups: Arc<[SmolStr]> = to_elements(groups_claim)
        .iter()
        .filter_map(|group| Some(format!("{}:{}", config.name, to_text(group)?).into()))
        .collect();
    let get_seconds = |name: &str| payload[name].as_f64();
    let expiry = get_seconds("exp").unwrap_or_default() as u64;
    let issued_at =
        get_seconds("iat").map(|seconds| Timestamp::from_millis((seconds * 1e3) as i64));
    let create_claims = |kind, namespace| {
        let holder = holder.clone();
        let role = match kind {
            Kind::Owner => Role::Owner { holder },
            Kind::Host => Role::Host { holder },
            Kind::Approver => Role::Approver { holder },
            Kind::Viewer => Role::Viewer { holder },
        };
        Claims {
            issued_at,
            groups: groups.clone(),
            ..Claims::with_expiry(role, namespace, expiry)
        }
    };

    let (mut all_claims, mut covered_namespaces) = (Vec::new(), BTreeSet::new());
    for rule in config
        .rules
        .iter()
        .filter(|rule| matches_rule(rule, &payload))
    {
        if rule.all_namespaces {
            all_claims.push(create_claims(rule.kind, None));
            break;
        }
        for name in &rule.namespaces {
            if covered_namespaces.insert(name) {
                all_claims.push(create_claims(
                    rule.kind,
                    Some(Namespace::new(name.as_str())),
                ));
            }
        }
    }
    if all_claims.is_empty() {
        return Err(build_permission_error(format!(
            "the token of {holder} is valid, but no rule in this server's --issuers-file matches it"
        )));
    }
    Ok(all_claims)
}

fn matches_rule(rule: &RuleConfig, payload: &Value) -> bool {
    rule.claims.iter().all(|(name, patterns)| {
        let mut values = to_elements(get_claim(payload, name))
            .iter()
            .filter_map(to_text);
        values.any(|value| {
            let mut patterns = to_elements(patterns).iter().filter_map(to_text);
            patterns.any(|pattern| matches_pattern(&pattern, &value))
        })
    })
}

/// Returns the claim `name`, which may be a JSON Pointer, or null if it is absent.
fn get_claim<'a>(payload: &'a Value, name: &str) -> &'a Value {
    if name.starts_with('/') {
        payload.pointer(name).unwrap_or(&Value::Null)
    } else {
        &payload[name]
    }
}

fn to_text(value: &Value) -> Option<Cow<'_, str>> {
    match value {
        Value::String(text) => Some(text.into()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string().into()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}

/// Whether all of `text` matches `pattern`, in which `*` matches any text.
fn matches_pattern(pattern: &str, text: &str) -> bool {
    let Some((prefix, pattern)) = pattern.split_once('*') else {
        return pattern == text;
    };
    let (middle_parts, suffix) = pattern.rsplit_once('*').unwrap_or(("", pattern));
    let middle_text = text
        .strip_prefix(prefix)
        .and_then(|text| text.strip_suffix(suffix));
    middle_text.is_some_and(|middle_text| {
        middle_parts
            .split('*')
            .try_fold(middle_text, |text, part| Some(text.split_once(part)?.1))
            .is_some()
    })
}

#[cfg(test)]
mod tests {
    use copse_proto::v1::ErrorReason;
    use serde_json::json;

    use super::{super::config::parse_issuers, *};

    const FILE: &str = r#"
issuers:
  - name: sso
    issuer: https://sso.example
    audience: copse
    holder_claim: email
    rules:
      - {claims: {groups: [dev, ops], /org/id: "7"}, kind: owner, namespaces: [a]}
      - {claims: {groups: ops}, kind: approver, namespaces: [a, b]}
      - {claims: {email: "*@example.com"}, kind: viewer, all_namespaces: true}
      - {claims: {email: "*@example.com"}, kind: owner, namespaces: [c]}
"#;

    fn map_payload(payload: Value) -> Result<Vec<Claims>> {
        map_claims(&parse_issuers(FILE).unwrap()[0], payload)
    }

    #[test]
    fn each_namespace_gets_the_kind_of_the_first_matching_rule() {
        let payload = json!({"email": "a@example.com", "groups": ["x", "ops"], "org": {"id": 7}});
        let all_claims = map_payload(payload).unwrap();
        let grants: Vec<_> = all_claims
            .iter()
            .map(|claims| {
                let namespace = claims.namespace.as_ref().map(Namespace::as_str);
                (claims.role.get_description(), namespace)
            })
            .collect();
        let expected = [
            ("an owner token", Some("a")),
            ("an approver token", Some("b")),
            ("a viewer token", None),
        ];
        assert_eq!(grants, expected);
        assert_eq!(all_claims[0].get_holder(), Some("sso:a@example.com"));
        assert_eq!(
            all_claims[0].get_groups(),
            ["sso:x", "sso:ops"].map(SmolStr::new)
        );
    }

    #[test]
    fn a_token_without_a_matching_rule_or_a_verified_holder_is_rejected() {
        for (payload, expected) in [
            (
                json!({"email": "a@other.com", "groups": "dev"}),
                ErrorReason::NotPermitted,
            ),
            (
                json!({"email": "a@example.com.other.com"}),
                ErrorReason::NotPermitted,
            ),
            (json!({"groups": "ops"}), ErrorReason::TokenInvalid),
            (
                json!({"email": "a@example.com", "email_verified": false}),
                ErrorReason::TokenInvalid,
            ),
            (
                json!({"email": "a@example.com", "email_verified": "false"}),
                ErrorReason::TokenInvalid,
            ),
        ] {
            assert_eq!(map_payload(payload).unwrap_err().reason, expected);
        }
    }

    #[test]
    fn a_pattern_matches_the_whole_text() {
        for (pattern, text, expected) in [
            ("a", "ab", false),
            ("*", "", true),
            ("a*a", "a", false),
            ("a*a", "aa", true),
            ("a*b*c*d", "a-b-c-d", true),
            ("a*b*c*d", "a-c-b-d", false),
            ("a.?", "abc", false),
        ] {
            assert_eq!(matches_pattern(pattern, text), expected, "{pattern} {text}");
        }
    }
}
