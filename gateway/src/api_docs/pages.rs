//! Renders the descriptors as Markdown: an index, a page for each service, and a page of types.

use std::collections::BTreeMap;

use copse_client::json_schema::get_comment;
use copse_proto::v1::{AccessLevel, ErrorReason};
use copse_runtime::auth::{Rule, get_rules};
use prost_reflect::{
    EnumDescriptor, FieldDescriptor, Kind, MessageDescriptor, MethodDescriptor, ServiceDescriptor,
};

use super::comments;

/// Marks the start of the generated part of a page.
pub const GENERATED_NOTICE: &str =
    "<!-- Generated from proto/ from here on. CONTRIBUTING.md says how to remake it. -->\n";

/// Returns the text of every page, keyed by its path relative to `docs/`.
pub fn render_all(conventions: &str) -> BTreeMap<String, String> {
    let mut pages: BTreeMap<_, _> = comments::list_services()
        .map(|service| {
            (
                format!("api/{}", get_page_filename(&service)),
                render_service_page(&service),
            )
        })
        .collect();
    pages.insert("api/types.md".into(), render_types_page());
    pages.insert(
        "api.md".into(),
        format!("{conventions}{GENERATED_NOTICE}{}", render_index()),
    );
    pages
}

fn render_index() -> String {
    let mut services: Vec<_> = comments::list_services().collect();
    services.sort_by_key(|service| std::cmp::Reverse(service.methods().len()));
    let rows = services.iter().map(|service| {
        let page_path = format!("api/{}", get_page_filename(service));
        let methods = service
            .methods()
            .map(|method| format_link(method.name(), &page_path));
        let methods = methods.collect::<Vec<_>>().join(", ");
        [format!("[{}]({page_path})", service.name()), methods]
    });
    format!(
        "\n## Services\n{}\nThe messages and enums that they share are under [types](api/types.md).\n",
        format_table(["Service", "RPCs"], rows)
    )
}

fn render_service_page(service: &ServiceDescriptor) -> String {
    let file = service.parent_file();
    let rows = service.methods().map(|method| {
        let rule = get_rule(&method);
        let tool = rule.tool.as_ref().map(|tool| format_code_span(&tool.name));
        let equivalent_tools = rule.policy_tools.iter().skip(rule.tool.iter().len());
        let equivalent_tools: Vec<_> = equivalent_tools
            .map(|name| format_code_span(name))
            .collect();
        [
            format_link(method.name(), ""),
            format_access_level(rule),
            tool.unwrap_or_default(),
            equivalent_tools.join(", "),
        ]
    });
    let mut page = format!(
        "{GENERATED_NOTICE}\n# {}\n{}\nDefined in [`{source}`](../../proto/{source}). The [conventions](../api.md) hold for every call.\n{}",
        service.name(),
        format_paragraph(&get_comment(&file, service.path())),
        format_table(["RPC", "Token", "MCP tool", "Equivalent tools"], rows),
        source = file.name(),
    );
    page.extend(
        service
            .methods()
            .map(|method| render_method_section(&method)),
    );
    page
}

fn render_method_section(method: &MethodDescriptor) -> String {
    let rule = get_rule(method);
    let mut summary = format!(
        "`{}` · token: {}",
        &rule.path[1..],
        format_access_level(rule)
    );
    if let Some(tool) = &rule.tool {
        summary += &format!(" · MCP tool: `{}`", tool.name);
    }
    let render_message = |title: &str, message: MessageDescriptor, is_streaming: bool| {
        let stream_prefix = if is_streaming { "a stream of " } else { "" };
        let name = message.name();
        format!(
            "\n**{title}**: {stream_prefix}`{name}`\n{}",
            render_message_body(&message)
        )
    };
    format!(
        "\n## {}\n\n{summary}\n{}{}{}",
        method.name(),
        format_paragraph(&get_comment(&method.parent_file(), method.path())),
        render_message("Request", method.input(), method.is_client_streaming()),
        render_message("Response", method.output(), method.is_server_streaming()),
    )
}

fn render_types_page() -> String {
    let messages = comments::list_messages()
        .filter(|message| find_method_using(message).is_none())
        .map(|message| (message.name().to_owned(), render_message_body(&message)));
    let enums = comments::list_enums()
        .map(|enum_type| (enum_type.name().to_owned(), render_enum_body(&enum_type)));
    let groups: [(_, BTreeMap<_, _>); 2] =
        [("Messages", messages.collect()), ("Enums", enums.collect())];

    let mut page = format!(
        "{GENERATED_NOTICE}\n# Types\n\nThe messages and enums of the [API](../api.md). Requests and responses are with their RPCs.\n"
    );
    for (title, types) in &groups {
        let links: Vec<_> = types.keys().map(|name| format_link(name, "")).collect();
        page += &format!("\n**{title}**: {}\n", links.join(", "));
    }
    for (title, types) in &groups {
        page += &format!("\n## {title}\n");
        page.extend(
            types
                .iter()
                .map(|(name, body)| format!("\n### {name}\n{body}")),
        );
    }
    page
}

fn render_message_body(message: &MessageDescriptor) -> String {
    let rows = message.fields().map(|field| {
        let description = format_comment(&comments::get_field_comment(&field));
        [
            format_code_span(field.name()),
            format_field_type(&field),
            description,
        ]
    });
    let mut body = format_paragraph(&get_comment(&message.parent_file(), message.path()));
    body += &match message.fields().len() {
        0 => "\nNo fields.\n".to_owned(),
        _ => format_table(["Field", "Type", "Meaning"], rows),
    };
    for oneof in message.oneofs().filter(|oneof| !oneof.is_synthetic()) {
        let names: Vec<_> = oneof
            .fields()
            .map(|field| format_code_span(field.name()))
            .collect();
        body += &format!("\nOnly one of these is set: {}.\n", names.join(", "));
    }
    body
}

fn render_enum_body(enum_type: &EnumDescriptor) -> String {
    let file = enum_type.parent_file();
    let rows = enum_type.values().map(|value| {
        let description = format_comment(&get_comment(&file, value.path()));
        [
            format_code_span(value.name()),
            value.number().to_string(),
            description,
        ]
    });
    format_paragraph(&get_comment(&file, enum_type.path()))
        + &format_table(["Value", "Number", "Meaning"], rows)
}

fn format_field_type(field: &FieldDescriptor) -> String {
    match field.kind() {
        Kind::Message(entry) if field.is_map() => format!(
            "map of {} to {}",
            format_kind(&entry.map_entry_key_field().kind()),
            format_kind(&entry.map_entry_value_field().kind())
        ),
        kind if field.is_list() => format!("list of {}", format_kind(&kind)),
        kind if field.field_descriptor_proto().proto3_optional() => {
            format!("optional {}", format_kind(&kind))
        }
        kind => format_kind(&kind),
    }
}

fn format_kind(kind: &Kind) -> String {
    match kind {
        Kind::Message(message) if message.package_name() != "copse.v1" => {
            format!("[{}](../json.md#make-a-call)", message.name())
        }
        Kind::Message(message) => match find_method_using(message) {
            Some(method) => format!(
                "[{}]({}#{})",
                message.name(),
                get_page_filename(method.parent_service()),
                method.name().to_lowercase()
            ),
            None => format_link(message.name(), "types.md"),
        },
        Kind::Enum(enum_type) => format_link(enum_type.name(), "types.md"),
        scalar => format!("{scalar:?}"),
    }
}

/// Returns the first RPC that has `message` as its request or response.
fn find_method_using(message: &MessageDescriptor) -> Option<MethodDescriptor> {
    comments::list_services().find_map(|service| {
        service
            .methods()
            .find(|method| [method.input(), method.output()].contains(message))
    })
}

fn get_rule(method: &MethodDescriptor) -> &'static Rule {
    &get_rules()[&format!("/{}/{}", method.parent_service().full_name(), method.name())]
}

fn format_access_level(rule: &Rule) -> String {
    let level = rule.level.as_str_name().trim_start_matches("ACCESS_LEVEL_");
    let allows_service = rule.allows_service_token && rule.level != AccessLevel::Service;
    let suffix = if allows_service { " or service" } else { "" };
    let readers = match (rule.allows_viewer_token, rule.allows_approver_token) {
        (true, _) => " or viewer",
        (false, true) => " or approver",
        (false, false) => "",
    };
    format!(
        "[{}](../api.md#access){suffix}{readers}",
        level.to_lowercase()
    )
}

fn get_page_filename(service: &ServiceDescriptor) -> String {
    format!(
        "{}.md",
        service.name().trim_end_matches("Service").to_lowercase()
    )
}

fn format_link(heading: &str, page_path: &str) -> String {
    format!("[{heading}]({page_path}#{})", heading.to_lowercase())
}

fn format_code_span(text: &str) -> String {
    format!("`{text}`")
}

fn format_paragraph(text: &str) -> String {
    match text {
        "" => String::new(),
        _ => format!("\n{}\n", format_comment(text)),
    }
}

/// Converts a proto comment to Markdown. Outside code spans, it links the names of `ErrorReason`
/// values and escapes `<`.
fn format_comment(text: &str) -> String {
    let is_separator = |c: char| !c.is_ascii_alphanumeric() && c != '_';
    let link_error_reason = |fragment: &str| {
        let (word, separator) = fragment.split_at(fragment.trim_end_matches(is_separator).len());
        match ErrorReason::from_str_name(&format!("ERROR_REASON_{word}")) {
            Some(_) => format!("[`{word}`](types.md#errorreason){separator}"),
            None => fragment.replace('<', "&lt;"),
        }
    };
    let spans = text
        .split('`')
        .enumerate()
        .map(|(index, span)| match index % 2 {
            0 => span
                .split_inclusive(is_separator)
                .map(link_error_reason)
                .collect(),
            _ => span.to_owned(),
        });
    spans.collect::<Vec<String>>().join("`")
}

fn format_table<const N: usize>(
    headings: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let mut table = format!("\n| {} |\n|{}\n", headings.join(" | "), "---|".repeat(N));
    for row in rows {
        let cells = row.map(|cell| cell.replace('|', "\\|").replace("\n\n", "<br>"));
        table += &format!("| {} |\n", cells.join(" | "));
    }
    table
}
