//! The HMAC-SHA256 signatures of GitHub and of Standard Webhooks.

use std::time::Duration;

use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};
use copse_core::{Error, Result, Timestamp, text};
use copse_proto::v1::{DeliverWebhookRequest, ErrorReason, WebhookSignature};
use ring::{
    hmac,
    rand::{self, SystemRandom},
};

pub const ID_HEADER: &str = "webhook-id";
pub const TIMESTAMP_HEADER: &str = "webhook-timestamp";
pub const SIGNATURE_HEADER: &str = "webhook-signature";
const GITHUB_SIGNATURE_HEADER: &str = "x-hub-signature-256";

const SECRET_PREFIX: &str = "whsec_";
const MIN_KEY_BYTES: usize = 16;
const MAX_SECRET_CHARS: usize = 256;
/// The maximum difference between a Standard Webhooks timestamp and the server's time.
const TIMESTAMP_TOLERANCE: Duration = Duration::from_mins(5);
/// The number of signatures that are tried. A sender lists several while it rotates its secret.
const MAX_SIGNATURES: usize = 8;

/// Returns a random secret that is valid for both schemes.
pub fn generate_secret() -> Result<String> {
    let key = rand::generate::<[u8; 32]>(&SystemRandom::new());
    let key = key.map_err(|_| Error::internal("the system has no source of random bytes"))?;
    Ok(format!("{SECRET_PREFIX}{}", BASE64.encode(key.expose())))
}

/// Returns the key of `secret`, or an error that does not quote it.
pub fn parse_secret(scheme: WebhookSignature, secret: &str) -> Result<hmac::Key> {
    let secret = text::validate_name("secret", secret, MAX_SECRET_CHARS)?;
    let key_bytes = if scheme == WebhookSignature::Github {
        secret.into()
    } else {
        let encoded_key = secret.strip_prefix(SECRET_PREFIX).unwrap_or(secret);
        let create_error = |_| Error::invalid_field("secret", "must be whsec_ followed by base64");
        BASE64.decode(encoded_key).map_err(create_error)?
    };
    if key_bytes.len() < MIN_KEY_BYTES {
        let description = format!(
            "has {} bytes, and needs at least {MIN_KEY_BYTES}",
            key_bytes.len()
        );
        return Err(Error::invalid_field("secret", description));
    }
    Ok(hmac::Key::new(hmac::HMAC_SHA256, &key_bytes))
}

/// Returns the value of the Standard Webhooks signature header.
pub fn sign_payload(key: &hmac::Key, id: &str, timestamp: &str, body: &[u8]) -> String {
    let tag = hmac::sign(key, &build_signed_content(id, timestamp, body));
    format!("v1,{}", BASE64.encode(tag))
}

fn build_signed_content(id: &str, timestamp: &str, body: &[u8]) -> Vec<u8> {
    [id.as_bytes(), b".", timestamp.as_bytes(), b".", body].concat()
}

/// Returns the value of the header `name`, or an empty string.
pub fn get_header<'a>(request: &'a DeliverWebhookRequest, name: &str) -> &'a str {
    request.headers.get(name).map_or("", |value| value.trim())
}

/// Fails unless `request` is signed with `secret`. `hmac::verify` compares in constant time.
pub fn verify_request(
    scheme: WebhookSignature,
    secret: &str,
    request: &DeliverWebhookRequest,
    now: Timestamp,
) -> Result<()> {
    let key = parse_secret(scheme, secret)?;
    if scheme == WebhookSignature::Github {
        let digits = get_header(request, GITHUB_SIGNATURE_HEADER).strip_prefix("sha256=");
        let mut tag = [0; 32];
        let is_valid = digits.is_some_and(|digits| hex::decode_to_slice(digits, &mut tag).is_ok())
            && hmac::verify(&key, &request.body, &tag).is_ok();
        return if is_valid {
            Ok(())
        } else {
            Err(create_signature_error())
        };
    }
    let timestamp = get_header(request, TIMESTAMP_HEADER);
    let content = build_signed_content(get_header(request, ID_HEADER), timestamp, &request.body);
    let is_valid = get_header(request, SIGNATURE_HEADER)
        .split_whitespace()
        .filter_map(|signature| BASE64.decode(signature.strip_prefix("v1,")?).ok())
        .take(MAX_SIGNATURES)
        .any(|tag| hmac::verify(&key, &content, &tag).is_ok());
    if !is_valid {
        return Err(create_signature_error());
    }
    let seconds = timestamp.parse::<i64>().ok();
    let sent_at = seconds.map(|seconds| Timestamp::from_millis(seconds.saturating_mul(1000)));
    if !sent_at
        .is_some_and(|time| (now - TIMESTAMP_TOLERANCE..=now + TIMESTAMP_TOLERANCE).contains(&time))
    {
        let message = format!(
            "{TIMESTAMP_HEADER} is {}, expected Unix seconds within {} of {}",
            text::quote_text(timestamp),
            TIMESTAMP_TOLERANCE.as_secs(),
            now.as_millis() / 1000
        );
        return Err(Error::new(ErrorReason::TokenInvalid, message));
    }
    Ok(())
}

/// Returns the error for every delivery that is not authenticated. It does not reveal whether the
/// workflow exists.
pub fn create_signature_error() -> Error {
    let message = "the delivery's signature is missing or does not match, or this URL has no \
                   enabled webhook; check the URL, the secret and webhook.signature";
    Error::new(ErrorReason::TokenInvalid, message)
}
