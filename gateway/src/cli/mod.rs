//! The command-line interface, which `docs/cli.md` documents.
//!
//! Each command group has a module with its arguments, RPCs and output. These modules are shared:
//!
//! ```text
//! parse_args        flags before the command, and the usage line of an error
//! with_connection   connects, runs a command and reports its error
//! connection        the service clients, with a timeout on each call
//! name_resolution   resolves a name or a partial id to an id, or suggests names
//! input             text from a file or standard input, and confirmations
//! output            JSON, and text that is safe to print
//! tree_printer      the lines of a drawn tree
//! error             converts an error to a message, a hint and an exit code
//! ```

mod audit;
mod backup;
mod bot;
mod budget;
mod call;
mod channel;
mod check;
mod completions;
mod connection;
mod delegate;
mod error;
mod input;
mod mcp;
mod name_resolution;
mod namespace;
mod notify;
mod output;
mod params;
mod parse_args;
mod run;
mod runs;
mod settings;
mod team;
mod tidy;
mod token;
mod tree;
mod tree_printer;
mod webhook;
mod with_connection;
mod workflow;

use clap::{Parser, Subcommand};

pub use self::parse_args::parse_command_line;
use self::{error::ExitStatus, with_connection::WithConnection};
use crate::serve;

/// Builds the examples section of a command's `--help`. A test parses each line.
macro_rules! examples {
    ($($line:literal),+ $(,)?) => { concat!("Examples:", $("\n  ", $line),+) };
}
pub(crate) use examples;

#[derive(Parser)]
#[command(name = "copse", version, about)]
#[command(after_help = examples![
    "copse run weekly 'Report on this week' --agent claude",
    "copse serve",
    "copse bot register Chief --main",
    "copse bot create Tester --role 'Tests each release'",
    "copse tree",
    "copse check Chief Tester",
    "copse --address copse.example.com:7070 runs list",
])]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run Copse: both services and their gateway, or the gateway alone
    #[command(after_help = examples![
        "copse serve",
        "copse serve --listen 0.0.0.0:7070 --key-file copse.key --data ./data",
    ])]
    Serve(Box<serve::ServeArgs>),
    /// Draw the bots, with their tags and roles
    #[command(after_help = examples![
        "copse tree",
        "copse tree Engineering --depth 2",
        "copse tree --ids",
    ])]
    Tree(Box<WithConnection<tree::TreeArgs>>),
    /// Add, find, show, move and remove bots
    #[command(alias = "bots", after_help = examples![
        "copse bot register Chief --main",
        "copse bot create Tester --role 'Tests each release'",
        "copse bot show Tester",
    ])]
    Bot(Box<WithConnection<bot::BotArgs>>),
    /// Apply or export a team file, which declares a tree of bots
    #[command(alias = "teams", after_help = examples!["copse team apply team.yaml --dry-run", "copse team export"])]
    Team(Box<WithConnection<team::TeamArgs>>),
    /// Say whether a bot may message another, or use a tool, and why
    ///
    /// Exits with 0 for allow, 6 for deny and 7 for abstain.
    #[command(after_help = examples![
        "copse check Chief Tester",
        "copse check Tester --tool move_bot",
    ])]
    Check(Box<WithConnection<check::CheckArgs>>),
    /// Merge duplicates, archive idle bots and group related ones, now
    #[command(after_help = examples!["copse tidy --dry-run", "copse tidy"])]
    Tidy(Box<WithConnection<tidy::TidyArgs>>),
    /// List the last reorganizations of the tree, or show one
    #[command(after_help = examples!["copse journal", "copse journal Tester"])]
    Journal(Box<WithConnection<tidy::JournalArgs>>),
    /// Reverse a reorganization, such as a tidy or a move
    #[command(after_help = examples!["copse undo", "copse undo Tester"])]
    Undo(Box<WithConnection<tidy::UndoArgs>>),
    /// Show or change the namespace's settings
    #[command(after_help = examples![
        "copse settings",
        "copse settings max_children=12 daily_tidy=off",
        "copse settings --reset max_children",
    ])]
    Settings(Box<WithConnection<settings::SettingsArgs>>),
    /// List who changed what, newest first
    #[command(after_help = examples![
        "copse audit",
        "copse audit --holder alice --since 7d",
        "copse audit --action ApplyWorkflows --target delivery --json",
    ])]
    Audit(Box<WithConnection<audit::AuditArgs>>),
    /// Check, save, export and draw workflows
    #[command(alias = "workflows", after_help = examples![
        "copse workflow validate review.yaml",
        "copse workflow apply review.yaml",
        "copse workflow draw delivery",
    ])]
    Workflow(Box<WithConnection<workflow::WorkflowArgs>>),
    /// Give a goal to a bot, which delegates it down the tree, and print the answer. It needs no
    /// server
    ///
    /// Exits with 0 if the bot answered, 8 if the run failed, and 130 if it was interrupted.
    #[command(after_help = examples![
        "copse ask 'Add CSV export, with tests and docs' --agent claude --max-cost 5",
        "copse ask 'Plan the release' --team team.yaml --exec ./agent.sh",
        "copse ask --bot Tester 'Test the importer' --address 127.0.0.1:7070",
    ])]
    Ask(Box<WithConnection<run::ask::AskArgs>>),
    /// Give a task to a bot, and print the run's id. In a step, the next turn has the result
    #[command(after_help = examples!["copse delegate Tester 'Test the importer'"])]
    Delegate(Box<WithConnection<delegate::DelegateArgs>>),
    /// Take one task through a workflow, and print the result. It needs no server
    ///
    /// Exits with 0 if the run completed or was not needed, 8 if it failed, 9 if a verdict halted it,
    /// 10 if it needs a person, and 130 if it was interrupted.
    #[command(after_help = examples![
        "copse run weekly 'Report on this week' --agent claude",
        "copse run review.yaml 'Write a haiku' --exec ./agent.sh --print writer",
        "copse run delivery 'Add a dark theme' --exec ./agent.sh --address 127.0.0.1:7070",
    ])]
    Run(Box<WithConnection<run::RunArgs>>),
    /// Start, list, follow, steer and approve runs
    #[command(after_help = examples![
        "copse runs start delivery 'Add a dark theme' --follow",
        "copse runs list",
        "copse runs show 'dark theme'",
    ])]
    Runs(Box<WithConnection<runs::RunsArgs>>),
    /// Enable or disable the webhook that starts a workflow
    #[command(after_help = examples!["copse webhook enable review"])]
    Webhook(Box<WithConnection<webhook::WebhookArgs>>),
    /// Send notifications about approvals and runs to Slack or another URL
    #[command(after_help = examples!["copse notify set slack --url-file slack-url.txt", "copse notify list"])]
    Notify(Box<WithConnection<notify::NotifyArgs>>),
    /// Show the work that agents have delegated
    #[command(alias = "channels", after_help = examples!["copse channel list", "copse channel lineage report"])]
    Channel(Box<WithConnection<channel::ChannelArgs>>),
    /// Write a backup of every namespace, or of the one in --namespace, while Copse serves
    #[command(after_help = examples!["copse backup copse.backup", "copse backup acme.backup --namespace acme"])]
    Backup(Box<WithConnection<backup::BackupArgs>>),
    /// Restore every namespace in a backup, or the one in --namespace, into either kind of database
    #[command(after_help = examples!["copse restore copse.backup", "copse restore copse.backup --namespace acme --replace"])]
    Restore(Box<WithConnection<backup::RestoreArgs>>),
    /// List or delete namespaces
    #[command(alias = "namespaces", after_help = examples!["copse namespace list", "copse namespace delete staging"])]
    Namespace(Box<WithConnection<namespace::NamespaceArgs>>),
    /// Call any method of the API, with JSON
    #[command(after_help = examples![
        "copse call",
        r#"copse call GetUsage '{"bot": "Chief"}'"#,
        "copse call IngestCard @card.json",
    ])]
    Call(Box<WithConnection<call::CallArgs>>),
    /// Carry out workflow steps with a coding agent, or any command
    #[command(after_help = examples!["copse host --agent claude --permissions full", "copse host --agent claude --agent codex", "copse host --exec ./agent.sh --workflow delivery"])]
    Host(Box<copse_host::HostArgs>),
    /// Offer a bot its tools over MCP, on standard input and output
    #[command(after_help = examples!["copse mcp", "copse mcp --as Researcher"])]
    Mcp(Box<WithConnection<mcp::McpArgs>>),
    /// Print a token for a Copse that has a key, or revoke tokens
    #[command(after_help = examples![
        "copse token --kind owner --key-file copse.key",
        "copse token --kind bot --bot Researcher --ttl 12h",
    ])]
    Token(Box<token::TokenArgs>),
    /// Print a shell's completion script
    #[command(after_help = examples![
        "copse completions bash > ~/.local/share/bash-completion/completions/copse",
        "copse completions fish > ~/.config/fish/completions/copse.fish",
    ])]
    Completions(completions::CompletionsArgs),
    /// Ask the host whether a tool call may run. The agents of --agent run this as their hook
    #[command(hide = true, after_help = examples!["copse tool-hook"])]
    ToolHook,
}

impl Cli {
    pub async fn run(self) -> ExitStatus {
        match self.command {
            Command::Serve(args) => {
                error::report_result(serve::run_command(*args).await, None, false)
            }
            Command::Tree(command) => command.run(tree::run_command).await,
            Command::Bot(command) => command.run(bot::run_command).await,
            Command::Team(command) => team::run_command(*command).await,
            Command::Check(command) => command.run(check::run_command).await,
            Command::Tidy(command) => command.run(tidy::run_tidy).await,
            Command::Journal(command) => command.run(tidy::run_journal).await,
            Command::Undo(command) => command.run(tidy::run_undo).await,
            Command::Audit(command) => command.run(audit::run_command).await,
            Command::Settings(command) => command.run(settings::run_command).await,
            Command::Workflow(command) => workflow::run_command(*command).await,
            Command::Run(command) => run::run_command(*command).await,
            Command::Ask(command) => run::ask::run_command(*command).await,
            Command::Delegate(command) => command.run(delegate::run_command).await,
            Command::Runs(command) => command.run(runs::run_command).await,
            Command::Webhook(command) => command.run(webhook::run_command).await,
            Command::Notify(command) => command.run(notify::run_command).await,
            Command::Channel(command) => command.run(channel::run_command).await,
            Command::Backup(command) => command.run(backup::run_backup).await,
            Command::Restore(command) => command.run(backup::run_restore).await,
            Command::Namespace(command) => command.run(namespace::run_command).await,
            Command::Call(command) => command.run(call::run_command).await,
            Command::Completions(args) => {
                error::report_result(completions::run_command(args), None, false)
            }
            Command::Host(args) => {
                let client_args = args.client.clone();
                error::report_result(copse_host::run_host(*args).await, Some(&client_args), false)
            }
            Command::ToolHook => match copse_host::run_tool_hook() {
                Ok(()) => ExitStatus::Success,
                Err(reason) => {
                    output::print_stderr(reason);
                    ExitStatus::Denied
                }
            },
            Command::Mcp(command) => command.run(mcp::run_command).await,
            Command::Token(args) => token::run_command(*args).await,
        }
    }
}

#[cfg(test)]
mod tests;
