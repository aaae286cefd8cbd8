//! The handler of `DelegateTask`.

use copse_core::{Result, budget::Budget};
use copse_proto::v1::{DelegateTaskRequest, DelegateTaskResponse};
use copse_server::omission;
use copse_workflow_core::engine::{DelegationTarget, Engine, Task};
use tonic::Request;

use super::{
    Store, TreeClient, bot_authorization, get_acting_bot, parse_reserved_host,
    step_credentials::get_calling_step, tree::LookupOptions,
};

pub async fn delegate_task(
    store: &Store,
    tree_client: &TreeClient,
    request: Request<DelegateTaskRequest>,
) -> Result<DelegateTaskResponse> {
    let call = copse_server::parse_call(&request)?.with_short_commands();
    let (caller, calling_step) = (get_acting_bot(&call), get_calling_step(&request));
    let request = request.into_inner();
    let reserved_host = parse_reserved_host(&call, &request.host_id)?;
    if let Some(task) = &request.task {
        omission::reject_markers("task", task)?;
    }
    let task = Task::parse(request.task.as_ref())?;
    let budget = Budget::parse(request.budget)?;

    let reference = request.bot.trim();
    let caller_id = caller.as_ref().map_or("", |bot| bot.get_id());
    let options = LookupOptions {
        suggestion_scope: Some(caller_id.into()),
        sender: caller_id.into(),
        ..LookupOptions::default()
    };
    let bots = tree_client
        .resolve_bots(&call.namespace, [reference.to_owned()].into(), options)
        .await?;
    let target = DelegationTarget::authorize(reference, caller.as_ref(), &bots)?;

    let command = move |engine: &mut Engine, cx: &mut _| {
        let caller = caller.clone().unwrap_or_default();
        let (mut run, already) =
            engine.delegate_task(cx, &target, &task, caller, calling_step.as_ref())?;
        if !already {
            engine.set_run_budget(cx, &mut run, budget);
            if let Some(host) = &reserved_host {
                engine.reserve_run(cx, &mut run, host);
            }
        }
        Ok(DelegateTaskResponse {
            run: Some(run),
            already,
            revision: cx.get_revision(),
            omitted: Vec::new(),
        })
    };
    let mut response = store.write(&call, command).await?;
    bot_authorization::redact_run(&call, &mut response.run);
    Ok(response)
}
