//! `copse settings`: shows and changes settings. Their names, types and descriptions come from the
//! proto descriptors.

use anyhow::{Error, Result};
use clap::Args;
use copse_client::{
    format, json_schema,
    transcode::{self, normalize_name},
};
use copse_core::text::{find_closest_match, quote_text};
use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, MethodDescriptor};
use serde_json::{Map, Value, json};
use tonic::Status;

use super::{
    call,
    connection::Clients,
    error::Hint,
    input,
    output::{self, DIM, Page, Text, apply_style},
};

/// For each service, the RPCs that get and update its settings.
const SETTINGS_METHODS: [[&str; 2]; 2] = [
    ["GetSettings", "UpdateSettings"],
    ["GetWorkflowSettings", "UpdateWorkflowSettings"],
];

#[derive(Args)]
pub struct SettingsArgs {
    /// NAME prints a setting, and NAME=VALUE changes it. A list has commas between its items
    #[arg(value_name = "NAME[=VALUE]")]
    settings: Vec<String>,

    /// Return a setting to its default; may be repeated
    #[arg(long, value_name = "NAME")]
    reset: Vec<String>,
}

#[derive(Clone)]
struct Setting {
    field: FieldDescriptor,
    get_method: MethodDescriptor,
    update_method: MethodDescriptor,
}

pub async fn run_command(args: SettingsArgs, clients: &Clients) -> Result<()> {
    let (mut selected_settings, mut update_methods, mut request) =
        (Vec::new(), Vec::new(), Map::new());
    let mut cleared_names = Vec::new();
    for name in &args.reset {
        let setting = Setting::find_by_name(name)?;
        cleared_names.push(setting.field.name().to_owned());
        update_methods.push(setting.update_method.clone());
        selected_settings.push(setting);
    }
    for argument in &args.settings {
        let (name, value) = argument.split_once('=').unzip();
        let setting = Setting::find_by_name(name.unwrap_or(argument))?;
        if let Some(value) = value {
            request.insert(setting.field.name().into(), setting.parse_value(value)?);
            update_methods.push(setting.update_method.clone());
        }
        selected_settings.push(setting);
    }
    input::check_unique_names(selected_settings.iter().map(|setting| setting.field.name()))?;
    request.insert("clear".into(), cleared_names.into());
    update_methods.dedup();
    match &update_methods[..] {
        [] => {}
        [update_method] => {
            let request =
                transcode::deserialize_message(&update_method.input(), Value::from(request))
                    .map_err(Status::from)?;
            clients
                .get_api_with_timeout()
                .call_unary(update_method, request)
                .await?;
        }
        _ => {
            let message = "two services keep these settings, so they cannot change together; use a command for each";
            return Err(Status::invalid_argument(message).into());
        }
    }

    let is_listing = selected_settings.is_empty();
    let settings = if is_listing {
        Setting::list_all()
    } else {
        selected_settings
    };
    let values = fetch_values(clients, &settings).await?;
    let pairs = settings.iter().zip(&values);
    if clients.is_json {
        let pairs =
            pairs.map(|(setting, value)| (setting.field.json_name().to_owned(), value.clone()));
        return output::print_json(&json!({"settings": pairs.collect::<Map<_, _>>()}));
    }
    match &values[..] {
        _ if is_listing => render_table(pairs),
        [value] if update_methods.is_empty() => Page::from_line(format_value(value)),
        _ => pairs.fold(Page::default(), |page, (setting, value)| {
            page.with_line(format!("{}={}", setting.field.name(), format_value(value)))
        }),
    }
    .print()
}

async fn fetch_values(clients: &Clients, settings: &[Setting]) -> Result<Vec<Value>> {
    let mut values = Vec::new();
    for service_settings in settings.chunk_by(|a, b| a.get_method == b.get_method) {
        let method = &service_settings[0].get_method;
        let response = clients
            .get_api_with_timeout()
            .call_unary(method, DynamicMessage::new(method.input()))
            .await?;
        let all_values = &transcode::to_json(&response)["settings"];
        values.extend(
            service_settings
                .iter()
                .map(|setting| all_values[setting.field.json_name()].clone()),
        );
    }
    Ok(values)
}

impl Setting {
    fn list_all() -> Vec<Self> {
        let mut settings = Vec::new();
        for methods in SETTINGS_METHODS {
            let [get_method, update_method] = methods
                .map(|name| call::find_method(name).expect("the API defines each settings method"));
            let kind = get_method
                .output()
                .get_field_by_name("settings")
                .map(|field| field.kind());
            let fields = kind
                .iter()
                .flat_map(Kind::as_message)
                .flat_map(|message| message.fields());
            settings.extend(fields.map(|field| Self {
                field,
                get_method: get_method.clone(),
                update_method: update_method.clone(),
            }));
        }
        settings
    }

    fn find_by_name(query: &str) -> Result<Self> {
        let settings = Self::list_all();
        if let Some(setting) = settings
            .iter()
            .find(|setting| normalize_name(setting.field.name()) == normalize_name(query))
        {
            return Ok(setting.clone());
        }
        let hint =
            match find_closest_match(query, settings.iter().map(|setting| setting.field.name())) {
                Some(name) => format!("Did you mean {name}?"),
                None => "`copse settings` lists them, and `copse settings NAME=VALUE` changes one."
                    .into(),
            };
        let message = format!("there is no setting {}", quote_text(query));
        Err(Error::new(Status::invalid_argument(message)).context(Hint(hint)))
    }

    fn parse_value(&self, text: &str) -> Result<Value, Status> {
        match self.field.kind() {
            Kind::Bool => parse_switch(text).map(Value::from),
            Kind::String => Ok(text.into()),
            Kind::Message(_) => {
                let names = text
                    .split(',')
                    .map(str::trim)
                    .filter(|name| !name.is_empty());
                Ok(json!({"names": names.collect::<Vec<_>>()}))
            }
            _ => text
                .trim()
                .parse::<u32>()
                .map(Value::from)
                .map_err(|_| "write a whole number".into()),
        }
        .map_err(|hint| {
            Status::invalid_argument(format!(
                "{} cannot be {}; {hint}",
                self.field.name(),
                quote_text(text)
            ))
        })
    }
}

pub fn parse_switch(text: &str) -> Result<bool, String> {
    transcode::parse_bool(text.trim()).ok_or_else(|| "write on or off".into())
}

/// Formats `value` in the syntax that [`Setting::parse_value`] accepts.
fn format_value(value: &Value) -> String {
    match value {
        Value::Bool(is_enabled) => if *is_enabled { "on" } else { "off" }.into(),
        Value::String(text) => text.clone(),
        Value::Object(list) => list.values().map(format_value).collect(),
        Value::Array(items) => items.iter().map(format_value).collect::<Vec<_>>().join(","),
        number => number.to_string(),
    }
}

fn render_table<'a>(settings: impl Iterator<Item = (&'a Setting, &'a Value)>) -> Page {
    let rows = settings.map(|(Setting { field, .. }, value)| {
        let value_text = match value["names"].as_array() {
            Some(names) => format::format_count(names.len(), "name"),
            None => format_value(value),
        };
        let description = json_schema::get_comment(&field.parent_file(), field.path());
        [
            Text::from(field.name()),
            value_text.into(),
            apply_style(description, DIM),
        ]
    });
    Page::default().with_table(["SETTING", "VALUE", "MEANING"], rows)
}
