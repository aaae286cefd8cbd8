//! The crypto provider of `jsonwebtoken`, on `ring`, which TLS already uses. The library's own
//! providers would each add a second cryptography library to the build.

use jsonwebtoken::{
    Algorithm, AlgorithmFamily, DecodingKey, DecodingKeyKind, EncodingKey,
    crypto::{CryptoProvider, JwtSigner, JwtVerifier, KeyUtils},
    errors::{ErrorKind, Result},
    signature::{Error, Signer, Verifier},
};
use ring::{
    hmac,
    signature::{self, RsaParameters, RsaPublicKeyComponents, UnparsedPublicKey},
};

static PROVIDER: CryptoProvider = CryptoProvider {
    signer_factory: create_signer,
    verifier_factory: create_verifier,
    key_utils: KeyUtils::new_unimplemented(),
};

/// Makes this the process's provider. It must precede any signing or verification.
pub(super) fn install_provider() {
    // An error means that it is already installed.
    let _ = PROVIDER.install_default();
}

/// Copse signs only with HS256.
struct HmacSigner(hmac::Key);

struct KeyVerifier(Algorithm, VerificationKey);

enum VerificationKey {
    Hmac(Box<hmac::Key>),
    Rsa(RsaPublicKeyComponents<Vec<u8>>, &'static RsaParameters),
    Curve(UnparsedPublicKey<Vec<u8>>),
}

fn create_signer(algorithm: &Algorithm, key: &EncodingKey) -> Result<Box<dyn JwtSigner>> {
    if *algorithm != Algorithm::HS256 || key.family() != AlgorithmFamily::Hmac {
        return Err(ErrorKind::InvalidAlgorithm.into());
    }
    let key = hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes());
    Ok(Box::new(HmacSigner(key)))
}

fn create_verifier(algorithm: &Algorithm, key: &DecodingKey) -> Result<Box<dyn JwtVerifier>> {
    // This prevents the use of a public key as an HMAC secret.
    if algorithm.family() != key.family() {
        return Err(ErrorKind::InvalidAlgorithm.into());
    }
    let key = match key.kind() {
        DecodingKeyKind::SecretOrDer(bytes) => {
            let create_curve_key = |curve: &'static dyn signature::VerificationAlgorithm| {
                VerificationKey::Curve(UnparsedPublicKey::new(curve, bytes.clone()))
            };
            match algorithm {
                Algorithm::HS256 => {
                    VerificationKey::Hmac(Box::new(hmac::Key::new(hmac::HMAC_SHA256, bytes)))
                }
                Algorithm::ES256 => create_curve_key(&signature::ECDSA_P256_SHA256_FIXED),
                Algorithm::ES384 => create_curve_key(&signature::ECDSA_P384_SHA384_FIXED),
                Algorithm::EdDSA => create_curve_key(&signature::ED25519),
                _ => return Err(ErrorKind::InvalidAlgorithm.into()),
            }
        }
        DecodingKeyKind::RsaModulusExponent { n, e } => {
            let parameters = match algorithm {
                Algorithm::RS256 => &signature::RSA_PKCS1_2048_8192_SHA256,
                Algorithm::RS384 => &signature::RSA_PKCS1_2048_8192_SHA384,
                Algorithm::RS512 => &signature::RSA_PKCS1_2048_8192_SHA512,
                Algorithm::PS256 => &signature::RSA_PSS_2048_8192_SHA256,
                Algorithm::PS384 => &signature::RSA_PSS_2048_8192_SHA384,
                Algorithm::PS512 => &signature::RSA_PSS_2048_8192_SHA512,
                _ => return Err(ErrorKind::InvalidAlgorithm.into()),
            };
            // Some issuers publish integers with a leading zero byte, which `ring` rejects.
            let [n, e] = [n, e].map(|integer| {
                let significant_bytes = integer.iter().skip_while(|&&byte| byte == 0);
                significant_bytes.copied().collect::<Vec<u8>>()
            });
            VerificationKey::Rsa(RsaPublicKeyComponents { n, e }, parameters)
        }
    };
    Ok(Box::new(KeyVerifier(*algorithm, key)))
}

impl Signer<Vec<u8>> for HmacSigner {
    fn try_sign(&self, message: &[u8]) -> std::result::Result<Vec<u8>, Error> {
        Ok(hmac::sign(&self.0, message).as_ref().to_vec())
    }
}

impl JwtSigner for HmacSigner {
    fn algorithm(&self) -> Algorithm {
        Algorithm::HS256
    }
}

impl Verifier<Vec<u8>> for KeyVerifier {
    fn verify(&self, message: &[u8], signature: &Vec<u8>) -> std::result::Result<(), Error> {
        let result = match &self.1 {
            VerificationKey::Hmac(key) => hmac::verify(key, message, signature),
            VerificationKey::Rsa(key, parameters) => key.verify(parameters, message, signature),
            VerificationKey::Curve(key) => key.verify(message, signature),
        };
        result.map_err(|_| Error::new())
    }
}

impl JwtVerifier for KeyVerifier {
    fn algorithm(&self) -> Algorithm {
        self.0
    }
}
