//! The command-line flags that locate a Copse server and identify the caller.

use std::{ffi::OsString, fmt};

use anyhow::{Context, Result};
use clap::{Args, Command, FromArgMatches};
use copse_core::{Namespace, text};
use copse_runtime::{
    Routes, TlsRoots,
    auth::{Claims, Secret, with_token},
};
use tonic::{Request, Status};

use crate::{Api, TREE_SERVICES, WORKFLOW_SERVICES, token_file::TokenFile};

pub const DEFAULT_PORT: u16 = 7070;

const ADDRESS_VARIABLE: &str = "COPSE_ADDRESS";
const NAMESPACE_VARIABLE: &str = "COPSE_NAMESPACE";
const TLS_CA_VARIABLE: &str = "COPSE_TLS_CA";

/// The `--help` heading of the connection flags.
pub const CONNECTION_HEADING: &str = "Connection";

// The flags are global, so that they are accepted before or after a subcommand.
#[derive(Args, Clone, Default)]
#[command(mut_arg("tls_ca", |flag| flag.global(true).help_heading(CONNECTION_HEADING)))]
pub struct ClientArgs {
    /// Where Copse listens: HOST:PORT or a URL, https:// for TLS, or several with commas between
    /// [default: 127.0.0.1:7070]
    #[arg(long, env = ADDRESS_VARIABLE, value_name = "HOST:PORT")]
    #[arg(global = true, help_heading = CONNECTION_HEADING)]
    address: Option<String>,

    /// The namespace to act in [default: the token's, or else `default`]
    #[arg(long, env = NAMESPACE_VARIABLE, value_parser = Namespace::parse)]
    #[arg(global = true, help_heading = CONNECTION_HEADING)]
    namespace: Option<Namespace>,

    /// The token for a Copse that has a key. Prefer the variable: other users can read flags
    #[arg(long, env = "COPSE_TOKEN", hide_env_values = true)]
    #[arg(global = true, help_heading = CONNECTION_HEADING)]
    token: Option<Secret>,

    /// A file that holds the token, in place of --token. It is reread, so a running host can be
    /// given a new one
    #[arg(long, env = "COPSE_TOKEN_FILE", value_name = "FILE", value_parser = TokenFile::new)]
    #[arg(global = true, help_heading = CONNECTION_HEADING)]
    token_file: Option<TokenFile>,

    /// Act as this bot or channel agent [default: the token's holder]
    #[arg(long = "as", env = "COPSE_CALLER", value_name = "BOT", value_parser = parse_caller)]
    #[arg(global = true, help_heading = CONNECTION_HEADING)]
    caller: Option<String>,

    #[command(flatten)]
    trust: TlsRoots,
}

fn parse_caller(input: &str) -> Result<String> {
    Ok(text::validate_id("--as", input)?.to_owned())
}

impl ClientArgs {
    /// Reads the settings from `COPSE_ADDRESS`, `COPSE_NAMESPACE`, `COPSE_TOKEN`, `COPSE_TOKEN_FILE`,
    /// `COPSE_CALLER` and `COPSE_TLS_CA`. [`Self::default`] ignores them.
    pub fn from_env() -> Result<Self> {
        let matches = Self::augment_args(Command::new("copse"))
            .try_get_matches_from(["copse"])
            .context("a COPSE_* environment variable is invalid")?;
        Ok(Self::from_arg_matches(&matches)?)
    }

    pub fn address(&self) -> String {
        let get_default_address = || format!("127.0.0.1:{DEFAULT_PORT}");
        self.address.clone().unwrap_or_else(get_default_address)
    }

    /// Returns the first address as a URL without a final slash.
    pub fn get_base_url(&self) -> String {
        let addresses = self.address();
        let address = addresses.split(',').next().unwrap_or_default().trim();
        let scheme = if address.contains("://") {
            ""
        } else {
            "http://"
        };
        format!("{scheme}{}", address.trim_end_matches('/'))
    }

    /// Whether `--address` or `COPSE_ADDRESS` is set.
    pub fn has_address(&self) -> bool {
        self.address.is_some()
    }

    pub fn with_address(self, address: String) -> Self {
        let address = Some(address);
        Self { address, ..self }
    }

    pub fn caller(&self) -> Option<&str> {
        self.caller.as_deref()
    }

    pub fn with_caller(self, caller: Option<String>) -> Self {
        Self { caller, ..self }
    }

    /// Returns the token's claims, without verifying its signature.
    pub fn decode_claims(&self) -> Option<Claims> {
        Claims::decode_unverified(&self.get_token()?)
    }

    pub fn namespace(&self) -> Namespace {
        self.get_selected_namespace().unwrap_or_default()
    }

    /// Returns the namespace that `--namespace` or the token names, if either does.
    pub fn get_selected_namespace(&self) -> Option<Namespace> {
        let get_token_namespace = || self.decode_claims()?.namespace;
        self.namespace.clone().or_else(get_token_namespace)
    }

    /// Fails if `namespace` is not a valid name.
    pub fn with_namespace(self, namespace: &str) -> Result<Self> {
        let namespace = Some(Namespace::parse(namespace)?);
        Ok(Self { namespace, ..self })
    }

    pub fn has_token(&self) -> bool {
        self.get_token().is_some()
    }

    /// Returns the token unless it is empty, as it is after a failed `COPSE_TOKEN=$(…)`.
    fn get_token(&self) -> Option<String> {
        match &self.token_file {
            Some(file) => file.read_current_token().ok(),
            None => {
                Some(self.token.as_ref()?.expose().to_owned()).filter(|token| !token.is_empty())
            }
        }
    }

    pub fn has_token_file(&self) -> bool {
        self.token_file.is_some()
    }

    pub fn with_token(self, token: String) -> Self {
        let token = Some(token.into());
        Self {
            token,
            token_file: None,
            ..self
        }
    }

    /// Creates a transport for the generated clients of `services`. It connects on first use.
    pub fn create_routes(&self, services: &[&'static str]) -> Result<Routes> {
        let routes =
            Routes::from_urls(&self.address(), &self.trust, services).map_err(|cause| {
                Status::invalid_argument(format!("cannot use --address: {cause:#}"))
            })?;
        if let Some(file) = &self.token_file {
            return file.attach_to(routes);
        }
        match self.get_token() {
            Some(token) => Ok(with_token(routes, &token).map_err(Status::from)?),
            None => Ok(routes),
        }
    }

    /// Creates a client for all services with these settings. It connects on first use.
    pub fn create_api(&self) -> Result<Api> {
        let routes = self.create_routes(&[TREE_SERVICES, WORKFLOW_SERVICES].concat())?;
        Ok(self.create_api_with_routes(routes))
    }

    /// Creates a client with these settings over `routes`, which may be in-process services.
    pub fn create_api_with_routes(&self, routes: Routes) -> Api {
        let mut metadata = self.create_request(()).into_parts().0.into_headers();
        if let Some(caller) = self.caller() {
            let caller = caller
                .parse()
                .expect("a validated caller id is a valid header value");
            metadata.insert("copse-caller", caller);
        }
        Api::new(routes).with_caller_metadata(&metadata)
    }

    /// Wraps `message` in a request whose metadata names the namespace.
    pub fn create_request<T>(&self, message: T) -> Request<T> {
        copse_runtime::create_request(&self.namespace(), message)
    }

    /// Returns the environment variables that pass these arguments, except `token`, to a child
    /// process.
    pub fn get_environment_variables(&self) -> Vec<(&'static str, OsString)> {
        let mut variables = vec![
            (ADDRESS_VARIABLE, self.address().into()),
            (NAMESPACE_VARIABLE, self.namespace().as_str().into()),
        ];
        // The path is made absolute because the child has a different working directory.
        let ca_path = self.trust.tls_ca.iter().flat_map(std::path::absolute);
        variables.extend(ca_path.map(|path| (TLS_CA_VARIABLE, path.into())));
        variables
    }
}

impl fmt::Display for ClientArgs {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "namespace {} at {}", self.namespace(), self.address())
    }
}
