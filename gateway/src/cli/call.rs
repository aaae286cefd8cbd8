//! `copse call`: calls any RPC, with the request and the response in JSON.

use std::path::Path;

use anyhow::{Error, Result};
use clap::Args;
use copse_client::{METHODS, transcode};
use copse_core::text::{find_closest_match, quote_text};
use copse_runtime::auth::get_rules;
use futures_util::stream;
use http::HeaderValue;
use prost_reflect::MethodDescriptor;
use tonic::Status;

use super::{
    connection::Clients,
    error::Hint,
    input,
    output::{self, DIM, Page, Text, apply_style},
};

#[derive(Args)]
pub struct CallArgs {
    /// Such as ListBots, or in full, copse.v1.TreeService/ListBots [default: list them all]
    method: Option<String>,

    /// The request, @FILE, or - for standard input. A stream of requests is a list [default: {}]
    #[arg(value_name = "JSON")]
    request: Option<String>,

    /// Makes a write safe to repeat: for 24 hours, the same key gets the first answer
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<HeaderValue>,
}

pub async fn run_command(args: CallArgs, clients: &Clients) -> Result<()> {
    let Some(method_name) = args.method else {
        return list_methods(clients.is_json);
    };
    let (path, method) = find_method_entry(&method_name)?;
    let text = match args.request.as_deref().unwrap_or_default() {
        "-" => input::read_text(Path::new("-"))?,
        json => match json.strip_prefix('@') {
            Some(file) => input::read_text(Path::new(file))?,
            None => json.into(),
        },
    };
    let requests = if method.is_client_streaming() {
        transcode::encode_json_list(&method.input(), text.as_bytes())
    } else {
        transcode::encode_json(&method.input(), text.as_bytes()).map(|request| vec![request])
    };
    let requests = stream::iter(requests.map_err(Status::from)?);

    let mut api = if get_rules()[path].is_long_lived {
        clients.api.clone()
    } else {
        clients.get_api_with_timeout()
    };
    if let Some(key) = args.idempotency_key {
        api = api.with_header("idempotency-key", key);
    }
    let mut responses = api.call_streaming(method, requests).await?;
    while let Some(response) = responses.message().await? {
        let response = prost_reflect::DynamicMessage::decode(method.output(), response);
        output::print_json(&transcode::to_json(&response.map_err(anyhow::Error::from)?))?;
    }
    Ok(())
}

pub fn find_method(method_name: &str) -> Result<MethodDescriptor> {
    Ok(find_method_entry(method_name)?.1.clone())
}

/// Returns the path and descriptor of the method whose path ends with `method_name`, ignoring case.
fn find_method_entry(method_name: &str) -> Result<(&'static String, &'static MethodDescriptor)> {
    let normalize_path = |name: &str| transcode::normalize_name(name).replace('/', ".");
    let expected_suffix = format!(
        ".{}",
        normalize_path(method_name.trim().trim_start_matches('/'))
    );
    if let Some(entry) = METHODS
        .iter()
        .find(|(path, _)| normalize_path(path).ends_with(&expected_suffix))
    {
        return Ok(entry);
    }
    let name = method_name.rsplit(['/', '.']).next().unwrap_or_default();
    let hint = match find_closest_match(name, METHODS.values().map(MethodDescriptor::name)) {
        Some(name) => format!("Did you mean {name}?"),
        None => "`copse call` lists them.".into(),
    };
    let message = format!("there is no method {}", quote_text(method_name));
    Err(Error::new(Status::invalid_argument(message)).context(Hint(hint)))
}

fn list_methods(is_json: bool) -> Result<()> {
    if is_json {
        return output::print_json(&METHODS.keys().cloned().collect());
    }
    let rows = METHODS.values().map(|method| {
        let fields: Vec<_> = method
            .input()
            .fields()
            .map(|field| field.name().to_owned())
            .collect();
        [
            apply_style(method.parent_service().name(), DIM),
            Text::from(method.name()),
            fields.join(", ").into(),
        ]
    });
    Page::default()
        .with_table(["SERVICE", "METHOD", "FIELDS"], rows)
        .print()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_method_is_found_by_short_name_and_by_path() {
        for (path, descriptor) in METHODS.iter() {
            for method_name in [
                descriptor.name(),
                descriptor.full_name(),
                path,
                &descriptor.name().to_lowercase(),
            ] {
                assert_eq!(find_method(method_name).unwrap(), *descriptor);
            }
        }
        assert!(find_method("Bots").is_err());
    }
}
