//! Turns an `authorization` value into claims, through a cache that each thread owns.
//!
//! Signatures, issuers' rules and revocations are evaluated only when a token enters the cache. A
//! change to any of them advances the `Generation`, so a cached token costs no lock and no I/O.

use std::{cell::RefCell, sync::Arc, time::Duration};

use copse_core::{Error, Namespace, Result, Timestamp};
use copse_proto::v1::ErrorReason;
use copse_runtime::auth::{Claims, get_unix_time, jwt};
use foldhash::HashMap;
use http::HeaderValue;
use jsonwebtoken::errors::ErrorKind;

use super::{
    build_invalid_token_error, build_permission_error, generation::Generation, issuers::Issuers,
    keys::Keys, revocations::Revocations,
};
use crate::Permit;

const MAX_TOKEN_BYTES: usize = 12 << 10;
const MAX_TOKENS_PER_THREAD: usize = 4096;
/// How far a token's issue time may be ahead of this machine's clock. A token from further ahead
/// would escape the revocations of its holder until then.
const MAX_CLOCK_SKEW: Duration = Duration::from_secs(60);
const NOT_YET_VALID_MESSAGE: &str =
    "the token is not valid yet; if it is new, compare this server's clock with its signer's";

thread_local! {
    /// Verified tokens, keyed by `authorization` value.
    static TOKEN_CACHE: RefCell<HashMap<Box<[u8]>, VerifiedToken>> = RefCell::default();
}

pub(super) struct Verifier {
    pub keys: Arc<Keys>,
    pub revocations: Revocations,
    pub issuers: Option<Arc<Issuers>>,
    generation: Generation,
}

struct VerifiedToken {
    /// In order of precedence; never empty. Only an outside token can have several.
    grants: Vec<Arc<Grant>>,
    is_outside: bool,
    generation: u64,
}

/// A token's claims in one namespace or in all, with the header values that they imply.
pub(super) struct Grant {
    pub claims: Arc<Claims>,
    pub namespace: Option<HeaderValue>,
    pub caller: Option<HeaderValue>,
    is_revoked: bool,
}

impl Verifier {
    /// `issuers` must advance the generation of `keys`.
    pub fn new(keys: Arc<Keys>, issuers: Option<Arc<Issuers>>) -> Arc<Self> {
        Arc::new(Self {
            revocations: Revocations::new(keys.generation.clone()),
            generation: keys.generation.clone(),
            keys,
            issuers,
        })
    }

    /// Returns what the token in `authorization` grants to a call whose namespace header is
    /// `namespace`. Fails if the token is invalid, expired or revoked.
    pub fn verify(
        &self,
        authorization: &[u8],
        namespace: Option<&HeaderValue>,
    ) -> Result<Arc<Grant>> {
        let grant = self.with_token(authorization, |token| {
            token.grants[0].claims.check_expiry()?;
            token.select_grant(namespace).cloned()
        })?;
        if grant.is_revoked {
            let message = "the token has been revoked, or one that it was issued from has; get a \
                           new one";
            return Err(Error::new(ErrorReason::TokenRevoked, message));
        }
        Ok(grant)
    }

    /// Returns the claims of all the grants of a token, which may be expired or revoked.
    pub fn list_claims(&self, authorization: &[u8]) -> Result<Vec<Arc<Claims>>> {
        self.with_token(authorization, |token| {
            let all_claims = token.grants.iter().map(|grant| grant.claims.clone());
            Ok(all_claims.collect())
        })
    }

    /// Waits a few seconds at most for what the verification of `authorization` lacks: the
    /// revocations, or a key that its issuer may have added.
    pub async fn wait_until_verifiable(&self, authorization: &[u8]) {
        // The caller is not authenticated yet, so the anonymous budget bounds the waiting calls.
        let (Ok(token), Ok(_permit)) = (parse_bearer(authorization), Permit::acquire_anonymous())
        else {
            return;
        };
        self.revocations.wait_until_loaded().await;
        if let Some(issuers) = &self.issuers {
            issuers.wait_for_key(token).await;
        }
    }

    fn with_token<T>(
        &self,
        authorization: &[u8],
        read: impl FnOnce(&VerifiedToken) -> Result<T>,
    ) -> Result<T> {
        let generation = self.generation.get_value();
        TOKEN_CACHE.with_borrow_mut(|cache| {
            if let Some(token) = cache.get(authorization)
                && token.generation == generation
            {
                return read(token);
            }
            let token = self.verify_uncached(parse_bearer(authorization)?, generation)?;
            let result = read(&token);
            if cache.len() >= MAX_TOKENS_PER_THREAD {
                cache.retain(|_, _| fastrand::bool());
            }
            cache.insert(authorization.into(), token);
            result
        })
    }

    fn verify_uncached(&self, token: &str, generation: u64) -> Result<VerifiedToken> {
        let outside_result = self
            .issuers
            .as_ref()
            .and_then(|issuers| issuers.verify(token));
        let is_outside = outside_result.is_some();
        let all_claims = outside_result.unwrap_or_else(|| Ok(vec![self.keys.verify(token)?]))?;
        let latest_issue_time = Timestamp::EPOCH + get_unix_time() + MAX_CLOCK_SKEW;
        if all_claims[0].issued_at > Some(latest_issue_time) {
            return Err(build_invalid_token_error(NOT_YET_VALID_MESSAGE));
        }
        let token_id = jwt::compute_token_id(token);
        let create_grant = |mut claims: Claims| -> Result<_> {
            claims.token_id = token_id.clone();
            let namespace = claims.namespace.as_ref().map(Namespace::as_str);
            Ok(Arc::new(Grant {
                namespace: namespace.map(to_header_value).transpose()?,
                caller: claims.get_caller_id().map(to_header_value).transpose()?,
                is_revoked: self.revocations.is_revoked(&claims)?,
                claims: Arc::new(claims),
            }))
        };
        Ok(VerifiedToken {
            grants: all_claims
                .into_iter()
                .map(create_grant)
                .collect::<Result<_>>()?,
            is_outside,
            generation,
        })
    }
}

impl VerifiedToken {
    /// Returns the first grant that covers `namespace`. A call that names none is in the default
    /// namespace if a grant covers that, and otherwise in the first grant's.
    fn select_grant(&self, namespace: Option<&HeaderValue>) -> Result<&Arc<Grant>> {
        // The auth layer compares the namespace of Copse's own tokens with the call's.
        if !self.is_outside {
            return Ok(&self.grants[0]);
        }
        let default_namespace = Namespace::default();
        let name = namespace.map_or(default_namespace.as_str().as_bytes(), HeaderValue::as_bytes);
        let covering_grant = self.grants.iter().find(|grant| {
            let granted_namespace = grant.namespace.as_ref();
            granted_namespace.is_none_or(|value| value.as_bytes() == name)
        });
        let fallback_grant = self.grants.first().filter(|_| namespace.is_none());
        covering_grant.or(fallback_grant).ok_or_else(|| {
            let names: Vec<_> = self
                .grants
                .iter()
                .filter_map(|grant| grant.claims.namespace.as_ref().map(Namespace::as_str))
                .take(10)
                .collect();
            build_permission_error(format!(
                "no rule gives this identity access to this namespace; name one that it may use, \
                 such as {}",
                names.join(", ")
            ))
        })
    }
}

fn parse_bearer(authorization: &[u8]) -> Result<&str> {
    let (_, token) = str::from_utf8(authorization)
        .ok()
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .ok_or_else(|| {
            build_invalid_token_error("authorization must be `Bearer `, then a token")
        })?;
    if token.len() > MAX_TOKEN_BYTES {
        return Err(build_invalid_token_error(&format!(
            "the token has {} bytes; the limit is {MAX_TOKEN_BYTES}",
            token.len()
        )));
    }
    Ok(token.trim())
}

fn to_header_value(text: &str) -> Result<HeaderValue> {
    HeaderValue::from_bytes(text.as_bytes())
        .map_err(|_| build_invalid_token_error("the token's claims have a control character"))
}

/// Describes `error` if the token's signature is valid and one of its standard claims is not.
pub(super) fn describe_claim_error(error: &jsonwebtoken::errors::Error) -> Option<String> {
    Some(match error.kind() {
        ErrorKind::ImmatureSignature => NOT_YET_VALID_MESSAGE.into(),
        ErrorKind::InvalidAudience => "the token's `aud` names another audience".into(),
        ErrorKind::MissingRequiredClaim(name) | ErrorKind::InvalidClaimFormat(name) => {
            format!("the token's `{name}` claim is missing or malformed")
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD_KEY: &str = "old-old-old-old-old-old-old-old-";
    const NEW_KEY: &str = "new-new-new-new-new-new-new-new-";

    fn create_verifier() -> Arc<Verifier> {
        Verifier::new(Keys::parse(OLD_KEY.lines()).unwrap(), None)
    }

    fn create_authorization(verifier: &Verifier, claims: &Claims) -> Vec<u8> {
        format!("bearer {}", verifier.keys.sign(claims)).into()
    }

    #[test]
    fn a_cached_token_is_valid_only_while_its_key_is_listed() {
        let verifier = create_verifier();
        let old_authorization = create_authorization(&verifier, &Claims::for_service());
        let [first_grant, second_grant] =
            [(); 2].map(|()| verifier.verify(&old_authorization, None).unwrap());
        assert!(Arc::ptr_eq(&first_grant, &second_grant));

        let both_keys = format!("\u{feff}{NEW_KEY}\r\n\r\n {OLD_KEY}\r\n");
        verifier.keys.replace(&both_keys).unwrap();
        let new_authorization = create_authorization(&verifier, &Claims::for_service());
        assert!(verifier.verify(&old_authorization, None).is_ok());

        verifier.keys.replace(NEW_KEY).unwrap();
        assert!(verifier.verify(&old_authorization, None).is_err());
        assert!(verifier.verify(&new_authorization, None).is_ok());
    }

    #[test]
    fn the_token_cache_is_bounded() {
        let (verifier, mut claims) = (create_verifier(), Claims::for_service());
        for _ in 0..MAX_TOKENS_PER_THREAD + 100 {
            claims.expiry += 1;
            let authorization = create_authorization(&verifier, &claims);
            assert!(verifier.verify(&authorization, None).is_ok());
        }
        assert!(TOKEN_CACHE.with_borrow(HashMap::len) <= MAX_TOKENS_PER_THREAD);
    }

    #[test]
    fn a_token_from_a_clock_that_is_far_ahead_is_not_valid_yet() {
        let (verifier, mut claims) = (create_verifier(), Claims::for_service());
        claims.issued_at = Some(Timestamp::EPOCH + get_unix_time() + Duration::from_hours(1));
        let result = verifier.verify(&create_authorization(&verifier, &claims), None);
        assert_eq!(result.err().unwrap().message, NOT_YET_VALID_MESSAGE);
    }
}
