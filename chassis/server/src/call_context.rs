//! Parses a call's caller and namespace. They come from metadata, which a token may constrain, and
//! never from a request field.

use copse_core::{Error, Identity, NAMESPACE_HEADER, Namespace, Result, SmolStr, text};
use copse_runtime::{CALLER_HEADER, auth::Claims};
use copse_store::{Call, idempotency::IdempotencyKey};
use tonic::{Request, metadata::MetadataMap};

const IDEMPOTENCY_KEY: &str = "idempotency-key";

const MAX_IDEMPOTENCY_KEY_CHARS: usize = 256;

/// Reads the namespace, caller and idempotency key from the metadata of `request`. If its RPC is
/// audited, the call also has its actor and its audit event.
pub fn parse_call<T: prost::Name>(request: &Request<T>) -> Result<Call> {
    let (metadata, claims) = (request.metadata(), Claims::from_request(request));
    let caller = get_single_entry(metadata, CALLER_HEADER)?
        .map(|caller| text::validate_id(CALLER_HEADER, caller))
        .transpose()?;
    let identity = request.extensions().get::<Identity>().cloned();
    let identity = identity.or_else(|| caller.map(Identity::from));
    let idempotency_key = get_single_entry(metadata, IDEMPOTENCY_KEY)?
        .map(|key| text::validate_name(IDEMPOTENCY_KEY, key, MAX_IDEMPOTENCY_KEY_CHARS))
        .transpose()?
        .map(|key| {
            let holder = claims
                .map(|claims| claims.get_idempotency_scope())
                .unwrap_or_default();
            let caller = identity.as_ref().map(Identity::as_key);
            IdempotencyKey::new(&holder, caller, key, request.get_ref())
        });
    let has_bot_token = claims.is_some_and(|claims| claims.is_bot());
    let call = Call::new(parse_namespace(metadata)?, request.get_ref().encoded_len());
    let call = call
        .with_caller(caller.map(SmolStr::new), identity, has_bot_token)
        .with_idempotency_key(idempotency_key);
    Ok(crate::audit::attach_event(call, request))
}

/// Reads the namespace from `metadata`. Without an entry it is the default namespace.
pub fn parse_namespace(metadata: &MetadataMap) -> Result<Namespace> {
    get_single_entry(metadata, NAMESPACE_HEADER)?
        .map_or_else(|| Ok(Namespace::default()), Namespace::parse)
}

fn get_single_entry<'a>(metadata: &'a MetadataMap, name: &'static str) -> Result<Option<&'a str>> {
    let mut values = metadata.get_all(name).iter();
    let Some(value) = values.next() else {
        return Ok(None);
    };
    if values.next().is_some() {
        return Err(Error::invalid_field(name, "must be given only once"));
    }
    str::from_utf8(value.as_encoded_bytes())
        .map(Some)
        .map_err(|_| Error::invalid_field(name, "must be UTF-8 text"))
}

#[cfg(test)]
mod tests {
    use copse_proto::v1::ReleaseBotsRequest;

    use super::*;

    fn parse_entries(entries: &[(&'static str, &str)]) -> Result<Call> {
        let mut request = Request::new(ReleaseBotsRequest::default());
        for (name, value) in entries {
            request.metadata_mut().append(*name, value.parse().unwrap());
        }
        parse_call(&request)
    }

    #[test]
    fn no_metadata_means_the_owner_of_the_default_namespace() {
        let call = parse_entries(&[]).unwrap();
        assert_eq!((call.namespace.as_str(), call.caller), ("default", None));
    }

    #[test]
    fn an_empty_or_duplicate_entry_is_rejected_rather_than_defaulted() {
        assert!(parse_entries(&[(NAMESPACE_HEADER, "")]).is_err());
        assert!(parse_entries(&[(NAMESPACE_HEADER, "a,b")]).is_err());
        assert!(parse_entries(&[(CALLER_HEADER, "")]).is_err());
        assert!(parse_entries(&[(CALLER_HEADER, "a"), (CALLER_HEADER, "b")]).is_err());
    }
}
