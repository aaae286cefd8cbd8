//! `copse delegate`: gives a task to a tree bot, and returns at once.

use anyhow::Result;
use clap::Args;
use copse_proto::v1::DelegateTaskRequest;

use super::{budget::BudgetArgs, connection::Clients, output::Page, run::parse_task};

#[derive(Args)]
pub struct DelegateArgs {
    /// The bot's id or name. In a step, it must be a direct child of the step's bot
    bot: String,

    /// What to do, or - to read that from standard input
    task: String,

    #[command(flatten)]
    budget: BudgetArgs,
}

pub async fn run_command(args: DelegateArgs, clients: &Clients) -> Result<()> {
    let request = DelegateTaskRequest {
        bot: args.bot,
        task: Some(parse_task(&args.task)?),
        host_id: String::new(),
        budget: args.budget.to_budget(),
    };
    let response = clients.get_workflow_client().delegate_task(request).await?;
    clients.print_response(response.get_ref(), |response| {
        Page::from_line(response.run.as_ref().map_or("", |run| &run.id))
    })
}
