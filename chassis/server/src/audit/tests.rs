use copse_proto::v1::*;
use prost::Message;

use super::*;

/// An RPC whose name starts with none of these prefixes is treated as a write.
const READ_PREFIXES: [&str; 9] = [
    "BatchCheck",
    "Check",
    "Find",
    "Get",
    "List",
    "Resolve",
    "StreamCheck",
    "Wait",
    "Watch",
];

/// The writes that are routine work. Every other write needs `option (rule).audited`.
const ROUTINE_WRITES: &[&str] = &[
    // The host protocol, and a step's own outputs.
    "Poll",
    "Report",
    "Leave",
    "RecordActivity",
    "SubmitOutputs",
    // The bots of runs.
    "LeaseBots",
    "ReleaseBots",
    // Changes nothing until `RestoreNamespace`.
    "UploadBackupBlock",
    // Feeds from other systems.
    "IngestCard",
    "DeliverWebhook",
    // Channel traffic, which has its own event log.
    "OpenChannel",
    "JoinChannel",
    "AddConcept",
    "StartConcept",
    "SpawnChannel",
    "FinishConcept",
    "Heartbeat",
    "Reclaim",
    "Handoff",
    "PostEvent",
];

#[test]
fn every_write_is_audited_or_routine() {
    let mut unclassified_names = Vec::new();
    let services = copse_proto::get_descriptor_pool().services();
    for service in services.filter(|service| service.package_name() == "copse.v1") {
        for method in service.methods() {
            let name = method.name();
            let is_exempt = ROUTINE_WRITES.contains(&name)
                || READ_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
            let rule = RULES.get(method.input().name());
            if rule.is_some_and(|rule| rule.action == name) == is_exempt {
                unclassified_names.push(name.to_owned());
            }
        }
    }
    assert_eq!(unclassified_names, [""; 0]);
}

fn describe_call<T: prost::Name>(request: &T, response: &impl Message) -> AuditEvent {
    let rule = &RULES[T::NAME];
    let paths = rule.iter_paths();
    let request_values = paths
        .map(|path| path.format_value(Source::Request, &request.encode_to_vec()))
        .collect();
    let event = PendingEvent {
        rule,
        request_values,
    };
    event.describe_call(&response.encode_to_vec())
}

#[test]
fn a_summary_shows_switches_and_only_the_presence_of_a_text() {
    let request = UpdateBotRequest {
        bot: "Tester".into(),
        prompt: Some("confidential".into()),
        granted: Some(false),
        connectors: [("github".into(), false), ("slack".into(), true)].into(),
        ..Default::default()
    };
    let bot = Bot {
        id: "b1".into(),
        name: "Tester".into(),
        prompt: "confidential".into(),
        ..Default::default()
    };
    let response = UpdateBotResponse {
        bot: Some(bot),
        revision: 1,
    };
    let event = describe_call(&request, &response);
    assert_eq!((&*event.target, &*event.target_name), ("b1", "Tester"));
    assert_eq!(
        event.summary,
        "prompt=… granted=false connectors=github:false,slack:true"
    );
}

#[test]
fn a_value_cannot_add_a_pair_and_a_long_list_is_counted() {
    let names = (0..20).map(|index| index.to_string()).collect();
    let request = UpdateSettingsRequest {
        root_name: Some("x max_depth=1".into()),
        run_bot_denied_tools: Some(ToolNames { names }),
        ..Default::default()
    };
    assert_eq!(
        describe_call(&request, &()).summary,
        "root_name=\"x max_depth=1\" \
         run_bot_denied_tools.names=0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,+4"
    );
}
