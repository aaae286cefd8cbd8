//! The flag that sets a task's params.

use std::collections::BTreeMap;

use clap::Args;
use tonic::Status;

use super::input;

#[derive(Args)]
pub struct ParamArgs {
    /// A value for one of the workflow's params. Repeat the flag for each
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = parse_param)]
    params: Vec<(String, String)>,
}

impl ParamArgs {
    /// Returns `Task.params`. Fails if a name is repeated.
    pub fn to_params(&self) -> Result<BTreeMap<String, String>, Status> {
        input::check_unique_names(self.params.iter().map(|(name, _)| name.as_str()))?;
        Ok(self.params.iter().cloned().collect())
    }
}

fn parse_param(argument: &str) -> Result<(String, String), &'static str> {
    match argument.split_once('=') {
        Some((name, value)) if !name.is_empty() => Ok((name.into(), value.into())),
        _ => Err("write NAME=VALUE, such as repo=app"),
    }
}
