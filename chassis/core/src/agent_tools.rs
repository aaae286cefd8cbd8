//! The built-in tools of coding agents whose effect exceeds one step.

/// Returns the Copse tool that has the same effect as a coding agent's tool `name`. A run bot that is
/// denied the former is denied both.
pub fn get_equivalent_tool(name: &str) -> Option<&'static str> {
    // For its newer models, Codex prefixes these tools with a namespace and no separator.
    match name.strip_prefix("collaboration").unwrap_or(name) {
        // Claude Code
        "Agent" | "Task" | "Workflow" | "TeamCreate" => Some("create_child_bot"),
        "SendMessage" | "PushNotification" => Some("message_bot"),
        "ListAgents" => Some("list_bots"),
        "CronCreate" | "CronDelete" | "ScheduleWakeup" | "RemoteTrigger" => Some("run_workflow"),
        // Codex
        "spawn_agent" | "spawn_agents_on_csv" | "resume_agent" => Some("create_child_bot"),
        "send_input" | "send_message" | "followup_task" => Some("message_bot"),
        "create_goal" => Some("run_workflow"),
        // Gemini CLI and OpenCode
        "invoke_agent" | "task" => Some("create_child_bot"),
        _ => None,
    }
}
