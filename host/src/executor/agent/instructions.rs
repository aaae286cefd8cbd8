//! Builds the system prompt: the bot's prompt, then what the agent must know about its host.

use std::path::Path;

use copse_proto::v1::StepBot;

use super::{
    PermissionMode, StepPermissions, presets::Preset, read_only_command::READ_ONLY_COMMANDS,
    tool_gate::MCP_SERVER_NAME,
};

pub fn build_system_prompt(
    bot: &StepBot,
    preset: &Preset,
    permissions: StepPermissions,
    run_directory: &Path,
) -> String {
    let mut paragraphs = vec![
        bot.prompt.trim_end().to_owned(),
        format!(
            "You are carrying out one step of a Copse workflow, unattended: nobody can answer a \
             question. When the work is complete, give the step's outputs to the tool \
             `submit_outputs` of the MCP server `{MCP_SERVER_NAME}`. Your last message is the \
             step's reply. The run's directory, for files that do not belong in your working \
             directory, is {}.",
            run_directory.display()
        ),
    ];
    let mode = permissions.get_mode();
    paragraphs.extend(match mode {
        PermissionMode::ReadOnly => Some(format!(
            "You may not change any file. The only commands that you may run are \
             {READ_ONLY_COMMANDS}."
        )),
        PermissionMode::Workspace if preset.has_sandbox => Some(
            "You may change files only in your working directory and the run's directory. Do not \
             commit, leave your sandbox or use the network unless the step requires it."
                .into(),
        ),
        PermissionMode::Workspace => Some(format!(
            "You may change files only in your working directory and the run's directory. The only \
             commands that you may run are {READ_ONLY_COMMANDS}."
        )),
        PermissionMode::Full => None,
    });
    if mode != PermissionMode::Full && permissions.is_block_fatal() {
        paragraphs.push(
            "A call beyond these permissions fails the step. If the step cannot be done without \
             one, make the call: do not report unfinished work as done."
                .into(),
        );
    }
    paragraphs.retain(|paragraph| !paragraph.is_empty());
    paragraphs.join("\n\n")
}
