//! `copse token`: signs a token with the key, or requests one from a running server.

mod revocation;

use std::{
    io::{self, Write},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum, builder::BoolishValueParser};
use copse_client::ClientArgs;
use copse_proto::v1::{
    IssueTokenRequest, TokenKind, tree_service_client::TreeServiceClient,
    tree_service_server::SERVICE_NAME,
};
use copse_runtime::auth::{Claims, Holder, MAX_LIFETIME, Role};
use copse_server::auth::KeyArgs;

use super::error::{self, ExitStatus};

const DEFAULT_LIFETIME: Duration = Duration::from_hours(30 * 24);
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(10);

// Hides `--as`, because a token is issued to its holder regardless of the acting bot.
#[derive(Args)]
#[command(mut_arg("caller", |flag| flag.hide(true)))]
#[command(mut_arg("key_file", |flag| flag.global(true)), mut_arg("key", |flag| flag.global(true)))]
#[command(subcommand_negates_reqs = true)]
pub struct TokenArgs {
    #[command(subcommand)]
    command: Option<revocation::Command>,

    /// What the token may do
    #[arg(long, env = "COPSE_KIND", required = true)]
    kind: Option<Kind>,

    /// For a bot token: the registered bot's id or name, which Copse at --address looks up
    #[arg(long, env = "COPSE_BOT", conflicts_with = "agent")]
    bot: Option<String>,

    /// For a bot token: the id of a channel agent that is not a registered bot
    #[arg(long, env = "COPSE_AGENT", value_name = "ID")]
    agent: Option<String>,

    /// How long it lasts, such as 90s, 15m, 12h or 365d [default: 30d from a key, 1d from a token]
    #[arg(long, env = "COPSE_TTL", value_parser = parse_lifetime)]
    ttl: Option<Duration>,

    /// Who holds the token: the name in the audit log, in `approvers` and for `copse token revoke`
    #[arg(long, env = "COPSE_HOLDER", value_name = "NAME")]
    holder: Option<String>,

    /// Make the token good in every namespace
    #[arg(long, env = "COPSE_ALL_NAMESPACES", value_parser = BoolishValueParser::new())]
    all_namespaces: bool,

    #[command(flatten)]
    keys: KeyArgs,

    #[command(flatten)]
    copse: ClientArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    Owner,
    Host,
    Approver,
    Viewer,
    Bot,
    Service,
}

pub async fn run_command(mut args: TokenArgs) -> ExitStatus {
    if let Some(command) = args.command.take() {
        return revocation::run_command(command, &args.keys).await;
    }
    let client_args = args.copse.clone();
    error::report_result(print_token(args).await, Some(&client_args), false)
}

async fn print_token(args: TokenArgs) -> Result<()> {
    let access = args.keys.load().await?;
    let ttl = args.ttl.or(access.has_key().then_some(DEFAULT_LIFETIME));
    let request = IssueTokenRequest {
        kind: args.kind.map(TokenKind::from).unwrap_or_default().into(),
        bot: args.bot.unwrap_or_default(),
        agent: args.agent.unwrap_or_default(),
        ttl: ttl.map(TryInto::try_into).transpose()?,
        holder: args.holder.unwrap_or_default(),
        all_namespaces: args.all_namespaces,
    };
    let namespace = (!args.all_namespaces).then(|| args.copse.namespace());
    let token = match ttl.filter(|_| access.has_key()) {
        Some(ttl) if request.bot.is_empty() => {
            access.sign_token(&Claims::new(Role::from_request(&request)?, namespace, ttl))?
        }
        // The server issues a bot token, because only its roster can resolve `request.bot` to the
        // currently registered bot.
        Some(ttl) => {
            let holder = Holder::parse_or_generate("")?;
            let issuer_claims =
                Claims::new(Role::Host { holder }, namespace, ttl + 2 * RESPONSE_TIMEOUT);
            issue_token(
                &args.copse.with_token(access.sign_token(&issuer_claims)?),
                request,
            )
            .await?
        }
        None => {
            ensure!(
                args.copse.has_token(),
                "give --key-file or --key to sign a token, or --token to be issued a narrower one"
            );
            issue_token(&args.copse, request).await?
        }
    };
    Ok(writeln!(io::stdout(), "{token}")?)
}

async fn issue_token(client_args: &ClientArgs, request: IssueTokenRequest) -> Result<String> {
    let mut request = client_args.create_request(request);
    request.set_timeout(RESPONSE_TIMEOUT);
    let mut tree_client = TreeServiceClient::new(client_args.create_routes(&[SERVICE_NAME])?);
    let response = tree_client.issue_token(request).await;
    let response = response.with_context(|| format!("no token from {client_args}"))?;
    Ok(response.into_inner().token)
}

impl From<Kind> for TokenKind {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Owner => Self::Owner,
            Kind::Host => Self::Host,
            Kind::Approver => Self::Approver,
            Kind::Viewer => Self::Viewer,
            Kind::Bot => Self::Bot,
            Kind::Service => Self::Service,
        }
    }
}

pub(super) fn parse_lifetime(text: &str) -> Result<Duration, &'static str> {
    let units = [('s', 1), ('m', 60), ('h', 3600), ('d', 86_400)];
    let seconds = units.into_iter().find_map(|(unit, seconds)| {
        let count: u64 = text.strip_suffix(unit)?.parse().ok()?;
        count.checked_mul(seconds)
    });
    seconds
        .map(Duration::from_secs)
        .filter(|lifetime| !lifetime.is_zero() && *lifetime <= MAX_LIFETIME)
        .ok_or("give a whole number with s, m, h or d, from 1s to 3650d")
}
