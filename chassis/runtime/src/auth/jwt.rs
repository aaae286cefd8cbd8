//! The options with which Copse calls `jsonwebtoken`.

use jsonwebtoken::{
    Algorithm, DecodingKey, EncodingKey, Header, Validation, dangerous, errors::Result,
};
use ring::digest;
use serde::{Serialize, de::DeserializeOwned};
use smol_str::SmolStr;

use super::crypto::install_provider;

/// The number of bytes of a token's digest that form its id.
pub const TOKEN_ID_BYTES: usize = 12;
/// How far a token's `nbf` may be ahead of this machine's clock.
const NOT_BEFORE_LEEWAY_SECONDS: u64 = 10;

/// Signs `claims` with HS256. `key` must be an HMAC secret.
pub fn sign_token(key: &EncodingKey, claims: &impl Serialize) -> String {
    install_provider();
    let mut header = Header::new(Algorithm::HS256);
    // The optional `typ` is omitted to keep the token short, since every call sends it.
    header.typ = None;
    jsonwebtoken::encode(&header, claims, key).expect("claims serialize to JSON")
}

/// Returns the claims of `token`, if `key` signed it with `algorithm` and its `crit`, `nbf` and
/// `aud` are valid. It must have one of `audiences`, or no `aud` if that is empty.
///
/// The caller must check the expiry, which it does on every use of a cached token.
pub fn verify_token<T: DeserializeOwned>(
    token: &str,
    key: &DecodingKey,
    algorithm: Algorithm,
    audiences: &[String],
) -> Result<T> {
    install_provider();
    let mut validation = Validation::new(algorithm);
    validation.validate_exp = false;
    validation.validate_nbf = true;
    validation.leeway = NOT_BEFORE_LEEWAY_SECONDS;
    if !audiences.is_empty() {
        validation.set_audience(audiences);
        validation.set_required_spec_claims(&["exp", "aud"]);
    }
    Ok(jsonwebtoken::decode(token, key, &validation)?.claims)
}

pub fn decode_unverified<T: DeserializeOwned>(token: &str) -> Option<T> {
    dangerous::insecure_decode_claims(token).ok()
}

/// Returns the id of `token`: a digest of its header and claims. So a token needs no `jti` to be
/// revoked. The signature is excluded, because an ECDSA signature has a second valid form.
pub fn compute_token_id(token: &str) -> SmolStr {
    let (signing_input, _) = token.rsplit_once('.').unwrap_or_default();
    let digest = digest::digest(&digest::SHA256, signing_input.as_bytes());
    hex::encode(&digest.as_ref()[..TOKEN_ID_BYTES]).into()
}
