//! Identifies who makes a call, and describes its audit event as the RPC's `rule` option specifies.
//! The store [records](copse_core::audit::run_audited) the event.

mod field_path;

use std::sync::{Arc, LazyLock};

use copse_core::{Actor, Error, Result, SmolStr, audit::AuditQuery};
use copse_proto::v1::{AuditEvent, ErrorReason, ListAuditEventsRequest, MethodRule};
use copse_runtime::auth::Claims;
use copse_store::{AuditDescriber, Call};
use foldhash::HashMap;
use prost_reflect::MethodDescriptor;
use tonic::Request;

use self::field_path::{FieldPath, Source};

/// The rules of the audited RPCs, keyed by the name of the request message.
static RULES: LazyLock<HashMap<String, AuditRule>> = LazyLock::new(load_rules);

#[derive(Debug)]
struct AuditRule {
    action: String,
    target: Vec<FieldPath>,
    target_name: Vec<FieldPath>,
    summary: Vec<FieldPath>,
}

impl AuditRule {
    fn iter_paths(&self) -> impl Iterator<Item = &FieldPath> {
        let paths = self.target.iter().chain(&self.target_name);
        paths.chain(&self.summary)
    }
}

fn load_rules() -> HashMap<String, AuditRule> {
    let descriptor_pool = copse_proto::get_descriptor_pool();
    let option = descriptor_pool
        .get_extension_by_name("copse.v1.rule")
        .expect("rule.proto declares copse.v1.rule");
    let load_rule = |method: MethodDescriptor| {
        let options = method.options();
        let rule: MethodRule = options
            .get_extension(&option)
            .as_message()?
            .transcode_to()
            .ok()?;
        let parse_paths = |paths: &str| -> Vec<_> {
            let paths = paths.split_whitespace();
            paths
                .flat_map(|path| FieldPath::parse(&method, path))
                .collect()
        };
        let audit_rule = AuditRule {
            action: method.name().into(),
            target: parse_paths(&rule.audit_target),
            target_name: parse_paths(&rule.audit_target_name),
            summary: parse_paths(&rule.audit_summary),
        };
        rule.audited
            .then(|| (method.input().name().to_owned(), audit_rule))
    };
    let mut rules = HashMap::default();
    for service in descriptor_pool.services() {
        rules.extend(service.methods().filter_map(load_rule));
    }
    rules
}

/// The audit event of one call, before its response is known.
#[derive(Debug)]
struct PendingEvent {
    rule: &'static AuditRule,
    /// The value of each of the rule's paths in the request, in order.
    request_values: Vec<Option<String>>,
}

impl AuditDescriber for PendingEvent {
    fn needs_response(&self) -> bool {
        let mut paths = self.rule.iter_paths();
        paths.any(|path| path.source == Source::Response)
    }

    fn describe_call(&self, encoded_response: &[u8]) -> AuditEvent {
        let paths = self.rule.iter_paths().zip(&self.request_values);
        let mut values: Vec<_> = paths
            .map(|(path, request_value)| {
                let response_value = || path.format_value(Source::Response, encoded_response);
                request_value.clone().or_else(response_value)
            })
            .collect();
        let mut take_first_value = |path_count: usize| {
            let first_value = values.drain(..path_count).flatten().next();
            first_value.unwrap_or_default()
        };
        let target = take_first_value(self.rule.target.len());
        let target_name = take_first_value(self.rule.target_name.len());
        let pairs = self.rule.summary.iter().zip(values);
        let pairs: Vec<_> = pairs
            .filter_map(|(path, value)| Some(path.format_pair(&value?)))
            .collect();
        AuditEvent {
            action: self.rule.action.clone(),
            target,
            target_name,
            summary: pairs.join(" "),
            ..AuditEvent::default()
        }
    }
}

/// Adds the actor and the audit event of `request` to `call`, if its RPC is audited.
pub(crate) fn attach_event<T: prost::Name>(call: Call, request: &Request<T>) -> Call {
    let Some(rule) = RULES.get(T::NAME) else {
        return call;
    };
    let encoded_request = request.get_ref().encode_to_vec();
    let request_values = rule
        .iter_paths()
        .map(|path| path.format_value(Source::Request, &encoded_request))
        .collect();
    attach_actor(call, request).with_audit_event(Arc::new(PendingEvent {
        rule,
        request_values,
    }))
}

/// Adds the actor of `request` to `call`, for a command that records it. `parse_call` does this
/// for an audited RPC.
pub fn attach_actor<T>(call: Call, request: &Request<T>) -> Call {
    let bot = call.caller.clone().filter(|caller| caller != "owner");
    let mut actor = Actor {
        bot: bot.unwrap_or_default(),
        ..Actor::default()
    };
    if let Some(claims) = Claims::from_request(request) {
        actor.holder = SmolStr::new(claims.get_holder().unwrap_or_default());
        actor.groups = claims.get_groups().to_vec();
        actor.token_kind = SmolStr::new_static(claims.role.get_kind_name());
    }
    call.with_actor(actor)
}

/// Validates `request`, which `call` makes. A bot may not read the audit log.
pub fn parse_query(call: &Call, request: &ListAuditEventsRequest) -> Result<AuditQuery> {
    check_not_bot(call, "read the audit log")?;
    let mut actions: Vec<_> = RULES.values().map(|rule| rule.action.as_str()).collect();
    actions.sort_unstable();
    AuditQuery::parse(request, &actions)
}

/// Rejects `call` if it is made as a bot. A server without a key checks no access level.
pub fn check_not_bot(call: &Call, operation: &str) -> Result<()> {
    if call.caller.as_ref().is_some_and(|caller| caller != "owner") {
        let message = format!("only the owner may {operation}");
        return Err(Error::new(ErrorReason::NotPermitted, message));
    }
    Ok(())
}

#[cfg(test)]
mod tests;
