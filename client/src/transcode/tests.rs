use copse_proto::{MAX_REQUEST_ITEMS, get_descriptor_pool};
use prost::Message;
use prost_reflect::{FieldDescriptor, Kind};
use serde_json::{Value, json};

use super::*;

fn get_message_descriptor(name: &str) -> MessageDescriptor {
    get_descriptor_pool()
        .get_message_by_name(&format!("copse.v1.{name}"))
        .unwrap()
}

fn get_parse_error(name: &str, text: &str) -> String {
    encode_json(&get_message_descriptor(name), text.as_bytes())
        .unwrap_err()
        .to_string()
}

fn generate_message(message: &MessageDescriptor, rng: &mut fastrand::Rng, depth: usize) -> Value {
    let (mut fields, mut oneofs) = (serde_json::Map::new(), Vec::new());
    for field in message.fields().filter(|_| depth < 6) {
        let oneof = field.containing_oneof();
        if rng.u8(..4) == 0 || oneofs.contains(&oneof) {
            continue;
        }
        oneofs.extend(oneof.map(Some));
        let value = match field.kind() {
            Kind::Message(entry) if field.is_map() => {
                json!({"k é": generate_value(&entry.map_entry_value_field(), rng, depth)})
            }
            _ if field.is_list() => (0..2).map(|_| generate_value(&field, rng, depth)).collect(),
            _ => generate_value(&field, rng, depth),
        };
        let name = rng.choice([field.name(), field.json_name()]).unwrap();
        fields.insert(name.into(), value);
    }
    fields.into()
}

fn generate_value(field: &FieldDescriptor, rng: &mut fastrand::Rng, depth: usize) -> Value {
    match field.kind() {
        Kind::String => "é\n".repeat(rng.usize(1..90)).into(),
        Kind::Bytes => "+/8AYw==".into(),
        Kind::Bool => true.into(),
        Kind::Int32 => rng.i32(..).into(),
        Kind::Int64 => rng.i64(..).into(),
        Kind::Uint32 => rng.u32(1..).into(),
        Kind::Uint64 => rng.u64(1..).to_string().into(),
        Kind::Double => rng.f64().into(),
        Kind::Enum(names) => names.values().last().unwrap().name().into(),
        Kind::Message(nested_message) => match nested_message.name() {
            "Struct" => json!({"é": [1, -2.5, 1e300, null, true, "", [], {}], "a": {"b": 0}}),
            "Duration" => "1.5s".into(),
            "Timestamp" => "2030-01-31T09:00:00+01:00".into(),
            _ => generate_message(&nested_message, rng, depth + 1),
        },
        kind => panic!(
            "{} is a {kind:?}, which the deserializer does not support",
            field.full_name()
        ),
    }
}

#[test]
fn deserialization_matches_prost_reflect_for_every_message() {
    let seed = fastrand::u64(..);
    let mut rng = fastrand::Rng::with_seed(seed);
    let messages = get_descriptor_pool().all_messages();
    for message in
        messages.filter(|message| message.package_name() == "copse.v1" && !message.is_map_entry())
    {
        let json = generate_message(&message, &mut rng, 0);
        let expected = DynamicMessage::deserialize(message.clone(), &json).unwrap();
        let (actual, expected) = (
            to_json(&deserialize_message(&message, &json).unwrap()),
            to_json(&expected),
        );
        assert_eq!(actual, expected, "seed {seed}");
    }
}

#[test]
fn serialization_matches_prost_reflect_for_every_message() {
    let seed = fastrand::u64(..);
    let mut rng = fastrand::Rng::with_seed(seed);
    let messages = get_descriptor_pool().all_messages();
    for message in
        messages.filter(|message| message.package_name() == "copse.v1" && !message.is_map_entry())
    {
        let is_packed = |field: FieldDescriptor| field.is_packed();
        assert!(
            !message.fields().any(is_packed),
            "the serializer does not support packed fields"
        );
        for json in [json!({}), generate_message(&message, &mut rng, 0)] {
            let reference = DynamicMessage::deserialize(message.clone(), &json).unwrap();
            // The 3-byte prefix encodes an unknown field, as a newer server might send.
            let encoded = [&[0xf8, 0x7f, 1], &reference.encode_to_vec()[..]].concat();
            let mut text = Vec::new();
            write_json(&message, &encoded, &mut text).unwrap();
            let expected = to_json(&reference).to_string();
            assert_eq!(String::from_utf8(text).unwrap(), expected, "seed {seed}");
        }
    }
}

#[test]
fn a_parse_error_names_the_field_location_and_expected_value() {
    let unknown_field_json = "{\"reports\": [{},\n {\"reply\": {\"txet\": 1}}]}";
    assert_eq!(
        get_parse_error("ReportRequest", unknown_field_json),
        "reports[1].reply.txet: unknown field (did you mean \"text\"?) at line 2 column 18"
    );
    for (name, text, expected) in [
        (
            "LeaveRequest",
            r#"{"zzz": 1}"#,
            "(LeaveRequest has host_id)",
        ),
        (
            "LeaveRequest",
            r#"{"hostID": 1}"#,
            r#"did you mean "hostId"?"#,
        ),
        (
            "LeaveRequest",
            r#"{"hostId": "a", "host_id": "b"}"#,
            "host_id: is given twice",
        ),
        ("LeaveRequest", r#"{"hostId": 7}"#, "expected a string"),
        (
            "LeaveRequest",
            "{} {}",
            "not valid JSON: trailing characters at line 1 column 4",
        ),
        ("LeaveRequest", "[]", "expected an object"),
        (
            "StepReply",
            r#"{"outputs": {"a": "", "a": ""}}"#,
            r#"outputs["a"]: is given twice"#,
        ),
        (
            "StepReport",
            r#"{"accepted": {}, "reply": {}}"#,
            "reply: cannot be given beside accepted",
        ),
        (
            "CheckSendRequest",
            r#"{"kind": "report"}"#,
            "kind: must be one of SEND_KIND_MESSAGE, ",
        ),
        (
            "PollRequest",
            r#"{"wait": "5m"}"#,
            r#"wait: must be a number of seconds, such as "30s""#,
        ),
        (
            "PollRequest",
            r#"{"maxSteps": -1}"#,
            "from 0 to 4294967295, not -1",
        ),
        ("PollRequest", r#"{"maxSteps": 1.5}"#, "not 1.5"),
        ("PollRequest", r#"{"workflows": [null]}"#, "workflows[0]: "),
    ] {
        let error = get_parse_error(name, text);
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn blank_input_a_bom_and_null_encode_as_an_empty_message() {
    for text in ["", " \r\n", "\u{feff}", "\u{feff}{\"wait\": null}\r\n"] {
        let encoded = encode_json(&get_message_descriptor("PollRequest"), text.as_bytes());
        assert!(encoded.unwrap().is_empty(), "{text:?}");
    }
}

#[test]
fn item_count_is_limited_and_long_values_are_truncated_in_errors() {
    let build_batch = |count| format!(r#"{{"requests": [{}{{}}]}}"#, "{},".repeat(count - 1));
    let largest_batch = build_batch(MAX_REQUEST_ITEMS);
    assert!(
        encode_json(
            &get_message_descriptor("BatchCheckSendRequest"),
            largest_batch.as_bytes()
        )
        .is_ok()
    );
    let error = get_parse_error("BatchCheckSendRequest", &build_batch(MAX_REQUEST_ITEMS + 1));
    assert!(error.starts_with("requests: the lists and maps"), "{error}");

    let long_request = json!({"confirm": "é".repeat(100_000)}).to_string();
    assert!(get_parse_error("PollRequest", &long_request).len() < 2000);
}

#[test]
fn a_struct_keeps_its_integers_and_its_depth_is_limited() {
    let descriptor = get_message_descriptor("NodeOutput");
    let schema = r#"{"maxItems":3,"minimum":0.5}"#;
    let encoded = encode_json(&descriptor, format!(r#"{{"schema": {schema}}}"#).as_bytes());
    let mut text = Vec::new();
    write_json(&descriptor, &encoded.unwrap(), &mut text).unwrap();
    assert!(String::from_utf8(text).unwrap().contains(schema));

    let build_request = |depth| {
        let schema = (1..depth).fold(json!({}), |schema, _| json!({"a": schema}));
        json!({"workflow": {"nodes": [{"outputs": [{"schema": schema}]}]}})
    };
    let descriptor = get_message_descriptor("SaveWorkflowRequest");
    assert!(deserialize_message(&descriptor, &build_request(28)).is_ok());
    let error = get_parse_error("SaveWorkflowRequest", &build_request(29).to_string());
    assert!(error.contains("nests more than 28 deep"), "{error}");
    assert!(get_parse_error("NodeOutput", r#"{"schema": []}"#).contains("expected an object"));
}
