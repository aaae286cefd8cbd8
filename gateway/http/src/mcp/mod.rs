//! The Model Context Protocol. `docs/mcp.md` is the manual.
//!
//! ```text
//!   http ──┐                ListTools: returns the tools that the caller may use
//!          ├─▶ McpServer ─▶
//!   stdio ─┘                tool: arguments, coercion, agent_ids ─▶ the RPC ─▶ response
//! ```
//!
//! There is no per-tool code: each tool is derived from an RPC's `option (rule).tool`.

mod agent_ids;
mod arguments;
mod coercion;
mod excerpt;
mod field_mask;
pub mod http;
mod response;
mod schema_size;
mod stdio;
#[cfg(test)]
mod tests;
mod tool;

use copse_client::Api;
use copse_core::{
    Error,
    text::{self, find_closest_match},
};
use copse_proto::v1::{
    ErrorReason, ListToolsRequest, ListToolsResponse, tree_service_client::TreeServiceClient,
};
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CacheScope, CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock,
        Implementation, ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
    },
    service::RequestContext,
};
use tonic::{Code, Status};

pub use self::stdio::StdioServer;

const INSTRUCTIONS: &str = "\
    Copse keeps a team of bots organised: a tree of lasting bots, workflows that temporary bots \
    carry out step by step, and channels in which agents divide a goal. You act as the bot that \
    this connection belongs to, and see only the tools that it may use. Copse carries no message \
    between bots. Answers leave out what is empty, zero or false.";

/// Returns the total number of tools, regardless of the caller's permissions.
pub fn count_tools() -> usize {
    tool::get_tools().len()
}

/// One caller's clients for the services, and the tools that it is currently allowed to use.
#[derive(Clone)]
struct Caller {
    api: Api,
    /// The client for long-polling RPCs, which have no client-side timeout.
    long_poll_api: Api,
    permissions: ListToolsResponse,
}

impl Caller {
    async fn fetch_permissions(api: Api, long_poll_api: Api) -> Result<Self, Status> {
        let mut tree_client = TreeServiceClient::new(api.clone());
        let permissions = tree_client
            .list_tools(ListToolsRequest {})
            .await?
            .into_inner();
        Ok(Self {
            api,
            long_poll_api,
            permissions,
        })
    }
}

/// Determines the caller of an MCP request. Each transport implements it.
trait CallerResolver: Send + Sync + 'static {
    fn resolve_caller(
        &self,
        context: &RequestContext<RoleServer>,
    ) -> impl Future<Output = Result<Caller, Status>> + Send;
}

struct McpServer<D>(D);

impl<D: CallerResolver> ServerHandler for McpServer<D> {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("copse", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let caller = self.0.resolve_caller(&context).await;
        let caller =
            caller.map_err(|status| ErrorData::internal_error(format_tool_error(&status), None))?;
        let tools = caller
            .permissions
            .tools
            .iter()
            .filter_map(|name| tool::get_tools().get(&**name));
        let definitions = tools.map(|tool| tool.definition.clone()).collect();
        Ok(ListToolsResult::with_all_items(definitions)
            .with_cache_scope(CacheScope::Private)
            .with_ttl_ms(0))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let Some(tool) = tool::get_tools().get(&*request.name) else {
            let suggestion = find_closest_match(&request.name, tool::get_tools().keys());
            let hint = suggestion
                .map(|name| format!(" (did you mean {name}?)"))
                .unwrap_or_default();
            let message = format!("there is no tool {}{hint}", text::quote_text(&request.name));
            return Err(ErrorData::invalid_params(message, None));
        };
        let call_future = async {
            let caller = self.0.resolve_caller(&context).await?;
            if let Some(reason) = caller.permissions.denied.get(&*request.name) {
                return Err(Status::permission_denied(reason));
            }
            tool.call(&caller, request.arguments.unwrap_or_default())
                .await
        };
        // Cancelling the request also cancels a long poll.
        let outcome = context.ct.run_until_cancelled(call_future).await;
        let result = match outcome.unwrap_or(Err(Status::cancelled("the call was cancelled"))) {
            Ok(value) => CallToolResult::structured(value),
            Err(status) => {
                CallToolResult::error(vec![ContentBlock::text(format_tool_error(&status))])
            }
        };
        Ok(result.into())
    }
}

/// Returns the message of `status`, with a hint for the model if the message is intended for a
/// host.
fn format_tool_error(status: &Status) -> String {
    let hint = match (status.code(), Error::get_reason(status)) {
        (_, Some(ErrorReason::BotNotFound)) => "\nfind_bots shows the bots below you.",
        (_, Some(ErrorReason::WorkflowNotFound)) => "\nlist_workflows shows what can be run.",
        (_, Some(ErrorReason::ConceptNotFound)) => "\nget_channel shows a channel's concepts.",
        (_, Some(ErrorReason::ChannelNotFound)) => {
            "\nlist_concepts shows the channels in which you have work."
        }
        (Code::Unauthenticated, _) => "\nNo argument can mend this. Tell the owner.",
        (Code::Unavailable | Code::DeadlineExceeded, _) => {
            "\nCopse did not answer, and a change may still have been made. Look before you repeat it."
        }
        _ => "",
    };
    format!("{}{hint}", status.message())
}
