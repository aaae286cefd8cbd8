//! Each RPC's `rule` option, read from the descriptors.

use std::sync::LazyLock;

use copse_proto::v1::{
    AccessLevel, MethodRule, Tool, channel_service_server, host_service_server,
    policy_service_server,
};
use foldhash::HashMap;
use heck::ToSnakeCase;

#[derive(Debug)]
pub struct Rule {
    /// The gRPC path, `/copse.v1.Service/Method`.
    pub path: String,
    /// The required access level, or `Unspecified` if the RPC declares none.
    pub level: AccessLevel,
    /// Whether a service token may call the RPC, regardless of `level`.
    pub allows_service_token: bool,
    /// Whether a viewer token may call the RPC.
    pub allows_viewer_token: bool,
    /// Whether an approver token may call the RPC.
    pub allows_approver_token: bool,
    pub tool: Option<Tool>,
    /// The tools that the tool policy must allow for the caller: `tool`, then the declared
    /// `equivalent_tools`.
    pub policy_tools: Vec<String>,
    /// The method's name in snake case, by which `run_bot_denied_tools` can deny any RPC.
    pub snake_case_name: String,
    /// Whether the RPC is a stream or a long poll, and so can outlive its token.
    pub is_long_lived: bool,
    pub is_client_streaming: bool,
    pub is_check: bool,
    /// Whether the RPC's result can depend on the `Identity` of `copse-caller`, and not only on its
    /// id.
    pub identifies_caller: bool,
}

/// Returns the rule of every RPC, keyed by path.
pub fn get_rules() -> &'static HashMap<String, Rule> {
    static RULES: LazyLock<HashMap<String, Rule>> = LazyLock::new(load_rules);
    &RULES
}

/// Returns the RPCs that are MCP tools, sorted by tool name.
pub fn get_tools() -> &'static [(&'static Rule, &'static Tool)] {
    static TOOLS: LazyLock<Vec<(&Rule, &Tool)>> = LazyLock::new(|| {
        let pair_with_tool = |rule: &'static Rule| Some((rule, rule.tool.as_ref()?));
        let mut tools: Vec<_> = get_rules().values().filter_map(pair_with_tool).collect();
        tools.sort_by_key(|(_, tool)| &tool.name);
        tools
    });
    &TOOLS
}

fn load_rules() -> HashMap<String, Rule> {
    let descriptor_pool = copse_proto::get_descriptor_pool();
    let option = descriptor_pool
        .get_extension_by_name("copse.v1.rule")
        .expect("options.proto declares copse.v1.rule");
    let mut rules = HashMap::default();
    for service in descriptor_pool.services() {
        for method in service.methods() {
            let method_rule: MethodRule = method
                .options()
                .get_extension(&option)
                .as_message()
                .and_then(|message| message.transcode_to().ok())
                .unwrap_or_default();
            let mcp_tool = method_rule.tool.iter().map(|tool| &tool.name);
            let rule = Rule {
                path: format!("/{}/{}", service.full_name(), method.name()),
                level: method_rule.level(),
                allows_service_token: method_rule.service,
                allows_viewer_token: method_rule.viewer,
                allows_approver_token: method_rule.viewer || method_rule.approver,
                policy_tools: mcp_tool
                    .chain(&method_rule.equivalent_tools)
                    .cloned()
                    .collect(),
                snake_case_name: method.name().to_snake_case(),
                tool: method_rule.tool,
                is_long_lived: method_rule.waits
                    || method.is_server_streaming()
                    || method.is_client_streaming(),
                is_client_streaming: method.is_client_streaming(),
                is_check: service.full_name() == policy_service_server::SERVICE_NAME,
                identifies_caller: needs_caller_identity(service.full_name(), method.name()),
            };
            rules.insert(rule.path.clone(), rule);
        }
    }
    rules
}

/// Whether `method` of `service` needs the caller's `Identity`. A write may store the caller, or
/// return the caller's stored response. Only channel reads depend on the `copse-caller` that a host
/// sends, so other reads skip the tree lookup.
fn needs_caller_identity(service: &str, method: &str) -> bool {
    const READ_PREFIXES: [&str; 5] = ["Find", "Get", "List", "Wait", "Watch"];
    match service {
        channel_service_server::SERVICE_NAME => true,
        host_service_server::SERVICE_NAME | policy_service_server::SERVICE_NAME => false,
        _ => !READ_PREFIXES
            .iter()
            .any(|prefix| method.starts_with(prefix)),
    }
}
