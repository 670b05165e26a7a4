//! Oracle's request signatures, by an API key or as the instance that the head runs on.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::{KeyPair, KeySize};
use aws_lc_rs::signature::{KeyPair as _, RSA_PKCS1_SHA256};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use reqwest::{Method, RequestBuilder, Url};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::config::pool::{OciConfig, PrincipalConfig};
use crate::link::answer::read_answer;

/// A token is renewed this long before it expires.
const MARGIN_SECONDS: i64 = 60;

pub struct Key {
    id: String,
    pair: KeyPair,
    /// In seconds since 1970.
    expires_at: i64,
}

pub enum Credentials {
    ApiKey(Arc<Key>),
    Instance { config: PrincipalConfig, session: Mutex<Option<Arc<Key>>> },
}

impl Credentials {
    pub fn new(config: &OciConfig) -> Result<Self> {
        let Some(it) = &config.api_key else {
            let config = config.instance_principal.clone().context("it has no credentials")?;
            return Ok(Self::Instance { config, session: Mutex::default() });
        };
        let pair = private_key(&crate::config::read_secret(&it.key_file)?);
        let pair = pair.with_context(|| format!("cannot use {}", it.key_file.display()))?;
        let id = format!("{}/{}/{}", it.tenancy, it.user, it.fingerprint);
        Ok(Self::ApiKey(Arc::new(Key { id, pair, expires_at: i64::MAX })))
    }

    pub async fn key(&self, http: &reqwest::Client) -> Result<Arc<Key>> {
        let (config, mut session) = match self {
            Self::ApiKey(key) => return Ok(key.clone()),
            Self::Instance { config, session } => (config, session.lock().await),
        };
        if let Some(key) = session.as_ref().filter(|it| Timestamp::now().as_second() < it.expires_at - MARGIN_SECONDS) {
            return Ok(key.clone());
        }
        let key = federate(config, http).await.context("cannot sign in as this instance")?;
        Ok(session.insert(Arc::new(key)).clone())
    }

    /// Says whether the next key will be another.
    pub async fn forget(&self) -> bool {
        let Self::Instance { session, .. } = self else { return false };
        session.lock().await.take().is_some()
    }
}

fn private_key(pem: &str) -> Result<KeyPair> {
    ensure!(!pem.contains("ENCRYPTED"), "it has a passphrase; `openssl rsa -in FILE` prints it without");
    let pair = match PrivateKeyDer::from_pem_slice(pem.as_bytes()) {
        Ok(PrivateKeyDer::Pkcs1(der)) => KeyPair::from_der(der.secret_pkcs1_der()),
        Ok(PrivateKeyDer::Pkcs8(der)) => KeyPair::from_pkcs8(der.secret_pkcs8_der()),
        _ => bail!("it holds no private RSA key in PEM"),
    };
    pair.map_err(|why| anyhow!("it is no RSA key of at least 2048 bits ({why})"))
}

/// Trades the instance's certificate for a token that vouches for a new key.
async fn federate(config: &PrincipalConfig, http: &reqwest::Client) -> Result<Key> {
    // A proxy would answer with its own instance's identity.
    let metadata = super::client::http().no_proxy().build()?;
    let mut files = Vec::new();
    for file in ["cert", "intermediate", "key"] {
        let request = metadata.get(format!("{}/identity/{file}.pem", config.metadata_url.trim_end_matches('/')));
        let response = request.bearer_auth("Oracle").send().await?.error_for_status()?;
        files.push(String::from_utf8(read_answer(response, 1).await?)?);
    }
    let [leaf, intermediate] = [0, 1].map(|index| CertificateDer::from_pem_slice(files[index].as_bytes()));
    let (leaf, intermediate) = (leaf?, intermediate?);
    let tenancy = tenancy_in(&leaf).context("its certificate names no tenancy")?;
    let print = Vec::from_iter(digest(&SHA1_FOR_LEGACY_USE_ONLY, &leaf).as_ref().iter().map(|it| format!("{it:02X}")));
    let own =
        Key { id: format!("{tenancy}/fed-x509/{}", print.join(":")), pair: private_key(&files[2])?, expires_at: 0 };
    let pair = tokio::task::spawn_blocking(|| KeyPair::generate(KeySize::Rsa2048)).await?;
    let pair = pair.ok().context("cannot make a key")?;
    let public_key = pair.public_key().as_der().ok().context("cannot write a key")?;
    let body = json!({
        "certificate": BASE64_STANDARD.encode(&leaf),
        "publicKey": BASE64_STANDARD.encode(public_key.as_ref()),
        "intermediateCertificates": [BASE64_STANDARD.encode(&intermediate)],
    });
    let request = own.request(http, Method::POST, config.federation_url.parse()?, Some(&body), false)?;
    let answer: Value = serde_json::from_slice(&read_answer(request.send().await?.error_for_status()?, 1).await?)?;
    let token = super::text(&answer, "token");
    let claims =
        token.split('.').nth(1).and_then(|part| BASE64_URL_SAFE_NO_PAD.decode(part.trim_end_matches('=')).ok());
    let expires_at = claims.and_then(|claims| serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_i64());
    Ok(Key { id: format!("ST${token}"), pair, expires_at: expires_at.context("it was given no token")? })
}

fn tenancy_in(certificate: &[u8]) -> Option<String> {
    let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
    let values = || certificate.subject().iter_attributes().filter_map(|it| it.as_str().ok());
    ["opc-tenant:", "opc-identity:"]
        .iter()
        .find_map(|word| values().find_map(|it| it.strip_prefix(word)))
        .map(String::from)
}

impl Key {
    pub fn request(
        &self,
        http: &reqwest::Client,
        method: Method,
        url: Url,
        body: Option<&Value>,
        signs_host: bool,
    ) -> Result<RequestBuilder> {
        let body = body.map(Value::to_string);
        let lines = signed_lines(&method, &url, body.as_deref(), signs_host, Timestamp::now());
        let mut signature = vec![0; self.pair.public_modulus_len()];
        let random = aws_lc_rs::rand::SystemRandom::new();
        let signed = self.pair.sign(&RSA_PKCS1_SHA256, &random, signing_string(&lines).as_bytes(), &mut signature);
        signed.ok().context("cannot sign a request")?;
        let authorization = format!(
            r#"Signature algorithm="rsa-sha256",headers="{}",keyId="{}",signature="{}",version="1""#,
            Vec::from_iter(lines.iter().map(|(name, _)| *name)).join(" "),
            self.id,
            BASE64_STANDARD.encode(signature)
        );
        let headers = lines.into_iter().filter(|(name, _)| !matches!(*name, "(request-target)" | "host"));
        let request = headers.fold(http.request(method, url), |request, (name, value)| request.header(name, value));
        Ok(body.into_iter().fold(request.header("authorization", authorization), RequestBuilder::body))
    }
}

type Lines = Vec<(&'static str, String)>;

fn signed_lines(method: &Method, url: &Url, body: Option<&str>, signs_host: bool, now: Timestamp) -> Lines {
    let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
    let mut lines = vec![
        ("date", now.strftime("%a, %d %b %Y %H:%M:%S GMT").to_string()),
        ("(request-target)", format!("{} {}{query}", method.as_str().to_lowercase(), url.path())),
    ];
    lines.extend(signs_host.then(|| ("host", url.authority().into())));
    if let Some(body) = body {
        lines.push(("content-length", body.len().to_string()));
        lines.push(("content-type", "application/json".into()));
        lines.push(("x-content-sha256", BASE64_STANDARD.encode(digest(&SHA256, body.as_bytes()))));
    }
    lines
}

fn signing_string(lines: &Lines) -> String {
    Vec::from_iter(lines.iter().map(|(name, value)| format!("{name}: {value}"))).join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_is_signed_with_its_body() {
        let url = "https://iaas.example.invalid/20160918/instancePools/ocid1.instancepool.oc1..p".parse().unwrap();
        let lines = signed_lines(&Method::PUT, &url, Some(r#"{"size":4}"#), true, "2026-01-01T00:00Z".parse().unwrap());
        assert_eq!(
            signing_string(&lines),
            "date: Thu, 01 Jan 2026 00:00:00 GMT\n(request-target): put /20160918/instancePools/ocid1.instancepool.oc1..p\n\
             host: iaas.example.invalid\ncontent-length: 10\ncontent-type: application/json\n\
             x-content-sha256: 7j8A+RD2N5HkMw6rE5v/JeHNyeGfLq7Ic+tZf3A81Og="
        );
    }
}
