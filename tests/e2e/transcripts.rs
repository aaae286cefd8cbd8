//! Transcripts and prompts, from `copse host` through the API.

use std::{fs, time::Duration};

use copse_proto::v1::{GetTranscriptRequest, GetTranscriptResponse, Node, StopRunRequest};
use copse_tests::{Deployment, get_workspace_root, wait_until};
use tonic::{Code, Status};

use crate::{api::ApiClient, command_probe::CommandProbe, doc_runner::DocRunner};

/// Long-polls the transcript of the node `job`.
async fn get_transcript(
    api: &ApiClient,
    run_id: &str,
    attempt: u32,
    offset: u32,
) -> Result<GetTranscriptResponse, Status> {
    let request = GetTranscriptRequest {
        run: run_id.into(),
        node: "job".into(),
        attempt,
        offset,
        wait: Duration::from_mins(1).try_into().ok(),
        delivery: 0,
    };
    let response = api.get_workflow_client().get_transcript(request).await?;
    Ok(response.into_inner())
}

fn list_texts(response: &GetTranscriptResponse) -> Vec<&str> {
    response
        .entries
        .iter()
        .map(|entry| entry.text.as_str())
        .collect()
}

#[tokio::test]
async fn standard_error_streams_across_a_restart_and_after_a_withdrawal() {
    let mut deployment = Deployment::start_on_sqlite().await.unwrap();
    let (api, probe) = (ApiClient::from_deployment(&deployment), CommandProbe::new());
    api.save_one_step_workflow("job", Node::default()).await;
    let script = "exec 3>&2; trap 'echo stopping >&3; exit 1' TERM
        echo before >&2; wait_at_gate outage
        echo during >&2; log_line written; wait_at_gate never 2>/dev/null";
    let _host = probe.spawn_host(&deployment, script);
    let run_id = api.start_run("job", "Do it").await;
    let response = get_transcript(&api, &run_id, 0, 0).await.unwrap();
    assert_eq!(
        (list_texts(&response), response.complete),
        (vec!["before"], false)
    );

    deployment.kill().unwrap();
    probe.open_gate("outage");
    probe.wait_for_line("written").await;
    deployment.restart().await.unwrap();
    let api = ApiClient::from_deployment(&deployment);
    let response = get_transcript(&api, &run_id, 1, 1).await.unwrap();
    assert_eq!(list_texts(&response), ["during"]);

    let request = StopRunRequest {
        run: run_id.clone(),
    };
    api.get_workflow_client().stop_run(request).await.unwrap();
    let read_final_transcript = async || {
        let response = get_transcript(&api, &run_id, 0, 0).await.unwrap();
        (response.next_offset > 2).then_some(response)
    };
    let response = wait_until("the last entry", read_final_transcript)
        .await
        .unwrap();
    assert_eq!(
        (list_texts(&response), response.complete),
        (vec!["before", "during", "stopping"], true)
    );
}

#[tokio::test]
async fn each_attempt_keeps_its_own_prompt_and_both_ends_of_its_transcript() {
    let deployment = Deployment::start_on_sqlite().await.unwrap();
    let (api, probe) = (ApiClient::from_deployment(&deployment), CommandProbe::new());
    let build_node = |prompt: &str| Node {
        prompt: prompt.into(),
        fail_once: true,
        ..Node::default()
    };
    api.save_one_step_workflow("job", build_node("Old prompt."))
        .await;
    let script = r#"[ "$COPSE_ATTEMPT" = 2 ] && { echo second >&2; echo ok; exit; }
        log_line started; wait_at_gate saved; seq -f %02000g 2000 >&2; exit 1"#;
    let _host = probe.spawn_host_with_flags(&deployment, script, &["--log", "warn"]);
    let run_id = api.start_run("job", "Do it").await;
    probe.wait_for_line("started").await;
    api.save_one_step_workflow("job", build_node("New prompt."))
        .await;
    probe.open_gate("saved");
    api.wait_until_done(&run_id).await;

    let attempts = api.list_attempts(&run_id).await;
    let prompts: Vec<_> = attempts.iter().map(|attempt| &attempt.bot_prompt).collect();
    assert_eq!(prompts, ["Old prompt.", "New prompt."]);
    let response = get_transcript(&api, &run_id, 0, 0).await.unwrap();
    assert_eq!(
        (list_texts(&response), response.attempt),
        (vec!["second"], 2)
    );
    let response = get_transcript(&api, &run_id, 1, 0).await.unwrap();
    let texts = list_texts(&response);
    assert_eq!(
        [texts[0], texts[texts.len() - 1]].map(str::parse),
        [Ok(1), Ok(2000)]
    );
    assert!(texts.len() < 1500 && texts.iter().any(|text| text.contains("omitted")));
    let status = get_transcript(&api, &run_id, 3, 0).await.unwrap_err();
    assert_eq!(status.code(), Code::InvalidArgument);
}

#[tokio::test]
async fn the_manual_shows_a_live_transcript_and_a_spent_budget() {
    let mut runner = DocRunner::new().await;
    for (path, expected_text) in [
        ("docs/transcripts.md", "collecting the figures"),
        ("docs/budgets.md", "$6.00"),
    ] {
        let page = fs::read_to_string(get_workspace_root().join(path)).unwrap();
        assert!(runner.run_markdown(&page).await.contains(expected_text));
    }
}
