//! The parts of access control that clients share with servers: the token format and each RPC's
//! rule. `copse_server::auth` enforces them.

mod bearer;
mod claims;
mod crypto;
mod holder;
mod issuance;
pub mod jwt;
mod method_rules;
mod role;
mod secret;

pub use self::{
    bearer::{format_bearer, with_token, with_token_source},
    claims::{Claims, MAX_LIFETIME, STEP_CREDENTIAL_PREFIX, get_unix_time},
    holder::{Holder, MAX_HOLDER_BYTES},
    issuance::TokenRecord,
    method_rules::{Rule, get_rules, get_tools},
    role::Role,
    secret::Secret,
};
