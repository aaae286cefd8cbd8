//! An OIDC issuer on loopback. It builds its tokens without the library that Copse verifies with.

use std::{
    fs,
    path::PathBuf,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use axum::{Router, routing::get};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use copse_runtime::auth::get_unix_time;
use copse_tests::{Deployment, SIGNING_KEY, Storage, Token, Topology};
use ring::{
    hmac,
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair},
};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;

/// An ES256 key.
pub struct IssuerKey {
    id: &'static str,
    pair: EcdsaKeyPair,
}

pub struct Issuer {
    pub url: String,
    pub key: IssuerKey,
    published_keys: Arc<Mutex<Value>>,
    fetch_count: Arc<AtomicUsize>,
    directory: TempDir,
}

impl IssuerKey {
    pub fn generate(id: &'static str) -> Self {
        let (algorithm, random) = (&ECDSA_P256_SHA256_FIXED_SIGNING, SystemRandom::new());
        let document = EcdsaKeyPair::generate_pkcs8(algorithm, &random).unwrap();
        let pair = EcdsaKeyPair::from_pkcs8(algorithm, document.as_ref(), &random).unwrap();
        Self { id, pair }
    }

    pub fn get_public_bytes(&self) -> &[u8] {
        self.pair.public_key().as_ref()
    }

    pub fn sign_token(&self, claims: &Value) -> Token {
        self.sign_with_header(json!({}), claims)
    }

    /// Signs `claims`, with `fields` added to the header.
    pub fn sign_with_header(&self, fields: Value, claims: &Value) -> Token {
        let header = merge_fields(json!({"alg": "ES256", "kid": self.id}), fields);
        encode_token(&header, claims, |input| {
            self.pair
                .sign(&SystemRandom::new(), input)
                .unwrap()
                .as_ref()
                .to_vec()
        })
    }
}

impl Issuer {
    /// Starts the issuer `sso`. Its file gives each of the groups `owner`, `host`, `approver` and
    /// `viewer` that kind in the default namespace, and makes `owner` a viewer of `staging`.
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let issuer = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            key: IssuerKey::generate("first"),
            published_keys: Arc::default(),
            fetch_count: Arc::default(),
            directory: tempfile::tempdir().unwrap(),
        };
        issuer.publish_key(&issuer.key);
        issuer.write_file(&["owner", "host", "approver", "viewer"]);
        let discovery = json!({"issuer": issuer.url, "jwks_uri": format!("{}/keys", issuer.url)});
        let (keys, fetch_count) = (issuer.published_keys.clone(), issuer.fetch_count.clone());
        let serve_keys = move || {
            fetch_count.fetch_add(1, Ordering::Relaxed);
            std::future::ready(keys.lock().unwrap().to_string())
        };
        let serve_discovery = move || std::future::ready(discovery.to_string());
        let router = Router::new()
            .route("/.well-known/openid-configuration", get(serve_discovery))
            .route("/keys", get(serve_keys));
        tokio::spawn(axum::serve(listener, router).into_future());
        issuer
    }

    /// Replaces the published key. A symmetric and an unknown key are listed with it.
    pub fn publish_key(&self, key: &IssuerKey) {
        let (x, y) = key.get_public_bytes()[1..].split_at(32);
        *self.published_keys.lock().unwrap() = json!({"keys": [
            {"kty": "oct", "kid": "symmetric", "k": BASE64.encode("published")},
            {"kty": "future", "kid": "future"},
            {"kty": "EC", "crv": "P-256", "kid": key.id, "x": BASE64.encode(x), "y": BASE64.encode(y)},
        ]});
    }

    /// Writes the issuers file, with a rule for each of `kinds`.
    pub fn write_file(&self, kinds: &[&str]) {
        let build_rule = |group: &str, kind: &str, namespace: &str| json!({"claims": {"groups": group}, "kind": kind, "namespaces": [namespace]});
        let mut rules: Vec<_> = kinds
            .iter()
            .map(|kind| build_rule(kind, kind, "default"))
            .collect();
        rules.push(build_rule("owner", "viewer", "staging"));
        let issuer =
            json!({"name": "sso", "issuer": self.url, "audience": "copse", "rules": rules});
        fs::write(
            self.get_file_path(),
            json!({"issuers": [issuer]}).to_string(),
        )
        .unwrap();
    }

    pub fn get_file_path(&self) -> PathBuf {
        self.directory.path().join("issuers.json")
    }

    pub fn get_fetch_count(&self) -> usize {
        self.fetch_count.load(Ordering::Relaxed)
    }

    /// Starts a deployment that has the tests' key, and accepts this issuer.
    pub async fn start_deployment(&self, topology: Topology, storage: Storage) -> Deployment {
        let deployment = Deployment::start_with(topology, storage, |_, spec| {
            spec.env("COPSE_KEY", SIGNING_KEY)
                .env("COPSE_ISSUERS_FILE", self.get_file_path())
                .env("COPSE_ALLOWED_ORIGINS", "http://localhost:5173")
        });
        deployment.await.unwrap()
    }

    /// Returns valid claims of `subject` in `group`, changed by `fields`.
    pub fn build_claims(&self, subject: &str, group: &str, fields: Value) -> Value {
        let now = get_unix_time().as_secs_f64();
        let claims = json!({
            "iss": self.url, "aud": ["other", "copse"], "sub": subject, "groups": [group],
            "iat": now, "exp": now as u64 + 86_400,
        });
        merge_fields(claims, fields)
    }

    pub fn issue_token(&self, subject: &str, group: &str) -> Token {
        self.key
            .sign_token(&self.build_claims(subject, group, json!({})))
    }
}

/// Returns `object` with `fields` set. A null removes its field.
pub fn merge_fields(mut object: Value, fields: Value) -> Value {
    let entries = object.as_object_mut().unwrap();
    entries.extend(fields.as_object().unwrap().clone());
    entries.retain(|name, _| fields.get(name) != Some(&Value::Null));
    object
}

pub fn encode_token(header: &Value, claims: &Value, sign: impl Fn(&[u8]) -> Vec<u8>) -> Token {
    let input = [header, claims]
        .map(|part| BASE64.encode(part.to_string()))
        .join(".");
    Token::from_text(&format!(
        "{input}.{}",
        BASE64.encode(sign(input.as_bytes()))
    ))
}

/// Signs `claims` as release 0.1.0 did, with `fields` added to the header.
pub fn sign_with_hmac(secret: impl AsRef<[u8]>, fields: Value, claims: &Value) -> Token {
    let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_ref());
    let header = merge_fields(json!({"alg": "HS256"}), fields);
    encode_token(&header, claims, |input| {
        hmac::sign(&key, input).as_ref().to_vec()
    })
}

/// Returns the claims of an owner token for all namespaces as release 0.1.0 wrote them, changed by
/// `fields`.
pub fn build_legacy_claims(holder: &str, fields: Value) -> Value {
    let expiry = get_unix_time().as_secs() + 86_400;
    merge_fields(
        json!({"kind": "owner", "sub": holder, "ns": null, "exp": expiry}),
        fields,
    )
}
