//! An OpenID Connect provider: the code flow with PKCE, refreshing what it said, and signing out there.
//! An attempt keeps nothing on the head. Its state, nonce and verifier all follow from a secret in the browser's cookie.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation};
use reqwest::{RequestBuilder, Url};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::config::directory::RoleGroups;
use crate::config::read_secret;
use crate::config::sign_on::{OidcConfig, RolesFrom};
use crate::link::answer::read_answer;
use crate::link::secret::fingerprint;
use crate::model::person::Role;
use crate::model::shorten;

const PATIENCE: Duration = Duration::from_secs(10);
const DISCOVERY_LIFE: Duration = Duration::from_secs(3600);
const MAX_ANSWER_MIB: usize = 1;
const USUAL_SCOPES: [&str; 5] = ["openid", "profile", "email", "groups", "offline_access"];

pub struct Provider {
    pub config: OidcConfig,
    roles: RoleGroups,
    client_secret: Option<String>,
    public_url: String,
    http: reqwest::Client,
    discovered: Mutex<Option<(Instant, Arc<Discovery>)>>,
}

#[derive(Deserialize)]
struct Discovery {
    issuer: String,
    authorization_endpoint: String,
    token_endpoint: String,
    jwks_uri: String,
    userinfo_endpoint: Option<String>,
    end_session_endpoint: Option<String>,
    scopes_supported: Option<Vec<String>>,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
    #[serde(skip)]
    keys: Vec<Jwk>,
}

/// What lets the portal ask about someone again, and sign them out.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Grant {
    pub id_token: Option<String>,
    pub refresh_token: Option<String>,
}

#[derive(Deserialize)]
pub struct Tokens {
    access_token: String,
    #[serde(flatten)]
    pub grant: Grant,
}

/// What the provider says of someone.
pub struct Claims {
    /// Issuer and subject, which alone tell who it is.
    pub subject: String,
    pub name: Option<String>,
    pub display_name: String,
    /// Only if the provider has verified it.
    pub mail: Option<String>,
    pub account: Option<String>,
    pub roles: Vec<Role>,
}

/// The provider will not honour a code or a refresh token.
#[derive(Debug, thiserror::Error)]
#[error("the provider refused the grant: {0}")]
pub struct Withdrawn(String);

impl Provider {
    /// Reads the files that the settings name. The provider itself need not be up.
    pub fn new(config: &OidcConfig, roles: &RoleGroups, public_url: &str) -> Result<Self> {
        protected(&config.issuer).context("oidc.issuer")?;
        let mut http = reqwest::Client::builder().timeout(PATIENCE).redirect(reqwest::redirect::Policy::none());
        if let Some(file) = &config.ca_file {
            let authorities =
                reqwest::Certificate::from_pem_bundle(read_secret(file).context("oidc.ca_file")?.as_bytes());
            http = http.tls_certs_only(authorities.context("oidc.ca_file")?);
        }
        let client_secret = config.client_secret_file.as_deref().map(read_secret).transpose();
        Ok(Self {
            config: config.clone(),
            roles: roles.clone(),
            client_secret: client_secret.context("oidc.client_secret_file")?,
            public_url: public_url.into(),
            http: http.build()?,
            discovered: Mutex::default(),
        })
    }

    /// Where the browser goes to sign in.
    pub async fn authorization_url(&self, attempt: &str) -> Result<String> {
        let discovery = self.discovery(DISCOVERY_LIFE).await?;
        let is_offered = |scope: &&str| match &discovery.scopes_supported {
            Some(offered) => *scope == "openid" || offered.iter().any(|it| it == scope),
            None => USUAL_SCOPES[..3].contains(scope),
        };
        let usual = || USUAL_SCOPES.into_iter().filter(is_offered).collect::<Vec<_>>().join(" ");
        let parameters = [
            ("response_type", "code".into()),
            ("client_id", self.config.client_id.clone()),
            ("redirect_uri", self.redirect_uri()),
            ("scope", self.config.scopes.as_ref().map_or_else(usual, |scopes| scopes.join(" "))),
            ("state", state_of(attempt)),
            ("nonce", derived("nonce", attempt)),
            ("code_challenge", fingerprint(derived("verifier", attempt))),
            ("code_challenge_method", "S256".into()),
        ];
        Ok(Url::parse_with_params(&discovery.authorization_endpoint, parameters)?.into())
    }

    pub async fn redeem(&self, attempt: &str, code: &str) -> Result<(Claims, Grant)> {
        let (redirect_uri, verifier) = (self.redirect_uri(), derived("verifier", attempt));
        let form = [("code", code), ("redirect_uri", &redirect_uri), ("code_verifier", &verifier)];
        let tokens = self.tokens("authorization_code", &form).await?;
        let claims =
            self.verified(tokens.grant.id_token.as_ref().context("it sent no ID token; check oidc.scopes")?).await?;
        ensure!(
            claims.get("nonce") == Some(&derived("nonce", attempt).into()),
            "the ID token's nonce is not this sign-in's"
        );
        Ok((self.completed(claims, &tokens.access_token).await?, tokens.grant))
    }

    /// The old refresh token may be void from here on, whatever comes of [`Self::claims_in`].
    pub async fn refresh(&self, refresh_token: &str) -> Result<Tokens> {
        self.tokens("refresh_token", &[("refresh_token", refresh_token)]).await
    }

    pub async fn claims_in(&self, refreshed: &Tokens) -> Result<Claims> {
        let claims = match &refreshed.grant.id_token {
            Some(token) => self.verified(token).await?,
            None => Map::new(),
        };
        self.completed(claims, &refreshed.access_token).await
    }

    /// None if the provider has no such page.
    pub async fn sign_out_url(&self, id_token: &str) -> Result<Option<String>> {
        let Some(endpoint) = &self.discovery(DISCOVERY_LIFE).await?.end_session_endpoint else { return Ok(None) };
        let back = format!("{}/", self.public_url);
        let parameters =
            [("id_token_hint", id_token), ("client_id", &self.config.client_id), ("post_logout_redirect_uri", &back)];
        Ok(Some(Url::parse_with_params(endpoint, parameters)?.into()))
    }

    fn redirect_uri(&self) -> String {
        format!("{}/auth/oidc/callback", self.public_url)
    }

    async fn discovery(&self, oldest: Duration) -> Result<Arc<Discovery>> {
        if let Some((_, known)) = self.discovered.lock().unwrap().as_ref().filter(|(at, _)| at.elapsed() < oldest) {
            return Ok(known.clone());
        }
        let issuer = &self.config.issuer;
        let url = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
        let mut it: Discovery = answer(self.http.get(url)).await?;
        ensure!(it.issuer == *issuer, "it calls itself {:?}; oidc.issuer must be exactly that", it.issuer);
        let required = [&it.authorization_endpoint, &it.token_endpoint, &it.jwks_uri];
        required
            .into_iter()
            .chain(&it.userinfo_endpoint)
            .chain(&it.end_session_endpoint)
            .try_for_each(|url| protected(url))?;
        let published: Value = answer(self.http.get(&it.jwks_uri)).await?;
        // A key of a kind that is not known here must not spoil the others.
        it.keys =
            published["keys"].as_array().into_iter().flatten().filter_map(|key| Jwk::deserialize(key).ok()).collect();
        let it = Arc::new(it);
        *self.discovered.lock().unwrap() = Some((Instant::now(), it.clone()));
        Ok(it)
    }

    async fn tokens(&self, grant_type: &str, form: &[(&str, &str)]) -> Result<Tokens> {
        let (discovery, id) = (self.discovery(DISCOVERY_LIFE).await?, &self.config.client_id);
        let mut form = [form, &[("grant_type", grant_type)]].concat();
        let mut request = self.http.post(&discovery.token_endpoint);
        let methods = discovery.token_endpoint_auth_methods_supported.as_ref();
        let encoded = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        match &self.client_secret {
            Some(secret) if methods.is_none_or(|all| all.iter().any(|it| it == "client_secret_basic")) => {
                request = request.basic_auth(encoded(id), Some(encoded(secret)));
            }
            Some(secret) => form.extend([("client_id", id.as_str()), ("client_secret", secret)]),
            None => form.push(("client_id", id)),
        }
        answer(request.form(&form)).await
    }

    /// A token that the known keys do not verify may be signed with a new one.
    async fn verified(&self, token: &str) -> Result<Map<String, Value>> {
        match verify(token, &self.discovery(DISCOVERY_LIFE).await?.keys, &self.config) {
            Err(_) => verify(token, &self.discovery(Duration::ZERO).await?.keys, &self.config),
            claims => claims,
        }
    }

    /// Some providers give names and groups only when they are asked for them.
    async fn completed(&self, mut claims: Map<String, Value>, access_token: &str) -> Result<Claims> {
        let OidcConfig { issuer, name_claim, groups_claim, account_claim, roles_from, .. } = &self.config;
        let (name, groups) =
            (name_claim.as_deref().unwrap_or("preferred_username"), groups_claim.as_deref().unwrap_or("groups"));
        let needed = [Some(name), account_claim.as_deref(), Some(groups).filter(|_| *roles_from == RolesFrom::Claim)];
        if needed.into_iter().flatten().any(|needed| claim(&claims, needed).is_none())
            && let Some(endpoint) = &self.discovery(DISCOVERY_LIFE).await?.userinfo_endpoint
        {
            let mut more: Map<_, _> = answer(self.http.get(endpoint).bearer_auth(access_token)).await?;
            ensure!(claims.is_empty() || claims.get("sub") == more.get("sub"), "its userinfo is of someone else");
            more.append(&mut claims);
            claims = more;
        }
        let is_unverified = claims.get("email_verified").is_some_and(|it| it == false || it == "false");
        let text =
            |name: &str| claim(&claims, name)?.as_str().filter(|_| name != "email" || !is_unverified).map(String::from);
        let held =
            claim(&claims, groups).map_or(&[][..], |it| it.as_array().map_or(std::slice::from_ref(it), Vec::as_slice));
        Ok(Claims {
            subject: format!("{issuer} {}", text("sub").filter(|sub| !sub.is_empty()).context("it names no subject")?),
            name: text(name),
            display_name: shorten(&text("name").unwrap_or_default(), 200),
            mail: text("email"),
            account: account_claim.as_deref().and_then(text),
            roles: self.roles.of_member(|group| held.iter().any(|it| it == group)),
        })
    }
}

pub fn state_of(attempt: &str) -> String {
    derived("state", attempt)
}

fn derived(purpose: &str, attempt: &str) -> String {
    fingerprint(format!("{purpose} {attempt}"))
}

/// By its whole name, which may be a URL, or else by a path such as `realm_access.roles`.
fn claim<'a>(claims: &'a Map<String, Value>, name: &str) -> Option<&'a Value> {
    let nested = || name.split_once('.').and_then(|(outer, rest)| claim(claims.get(outer)?.as_object()?, rest));
    claims.get(name).or_else(nested)
}

fn verify(token: &str, keys: &[Jwk], config: &OidcConfig) -> Result<Map<String, Value>> {
    let header = jsonwebtoken::decode_header(token).context("the ID token cannot be read")?;
    let mut validation = Validation::new(header.alg);
    validation.set_issuer(&[&config.issuer]);
    validation.set_audience(&[&config.client_id]);
    validation.set_required_spec_claims(&["iss", "aud", "exp", "sub"]);
    let named = keys.iter().filter(|key| header.kid.is_none() || key.common.key_id == header.kid);
    // A shared secret that is published proves nothing.
    let public =
        named.filter_map(|key| DecodingKey::from_jwk(key).ok()).filter(|key| key.family() != AlgorithmFamily::Hmac);
    let mut refusal = anyhow!("it publishes no key for the ID token");
    for key in public {
        match jsonwebtoken::decode::<Map<String, Value>>(token, &key, &validation) {
            Ok(it) if it.claims.get("azp").is_some_and(|party| *party != *config.client_id) => {
                bail!("the ID token was issued to another client");
            }
            Ok(it) => return Ok(it.claims),
            Err(cause) => refusal = anyhow!("the ID token is not valid: {cause}"),
        }
    }
    Err(refusal)
}

fn protected(url: &str) -> Result<()> {
    let is_loopback = |url: &Url| matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
    let is_safe =
        Url::parse(url).is_ok_and(|url| url.scheme() == "https" || url.scheme() == "http" && is_loopback(&url));
    ensure!(is_safe, "{url:?} must begin with https://");
    Ok(())
}

async fn answer<T: DeserializeOwned>(request: RequestBuilder) -> Result<T> {
    let response = request.header("accept", "application/json").send().await?;
    let (status, url) = (response.status(), response.url().clone());
    let body = read_answer(response, MAX_ANSWER_MIB).await?;
    if status.is_success() {
        return serde_json::from_slice(&body).with_context(|| format!("the answer of {url} cannot be read"));
    }
    let problem: Value = serde_json::from_slice(&body).unwrap_or_default();
    let described = shorten(problem["error_description"].as_str().unwrap_or_default(), 300);
    match problem["error"].as_str() {
        Some("invalid_grant") => Err(Withdrawn(described).into()),
        Some("invalid_client") => bail!("it refused oidc.client_id with oidc.client_secret_file: {described}"),
        _ => bail!("{url} answered {status} {described}"),
    }
}

#[cfg(test)]
mod tests {
    use jsonwebtoken::{Algorithm, EncodingKey, Header};
    use serde_json::json;

    use super::*;

    #[test]
    fn an_id_token_counts_only_if_it_is_signed_fresh_and_for_this_portal() {
        let config = toml::from_str("issuer = 'https://id.example.test'\nclient_id = 'portal'").unwrap();
        let [ours, other] = [(); 2].map(|()| {
            EncodingKey::from_ec_der(
                &rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap().serialize_der(),
            )
        });
        let shared: Jwk = serde_json::from_value(json!({"kty": "oct", "k": "c2VjcmV0"})).unwrap();
        let keys = [Jwk::from_encoding_key(&ours, Algorithm::ES256).unwrap(), shared];
        let now = jiff::Timestamp::now().as_second();
        let token = |change: Value, key, algorithm| {
            let mut claims = json!({"iss": "https://id.example.test", "aud": "portal", "sub": "1", "exp": now + 600});
            claims.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
            jsonwebtoken::encode(&Header::new(algorithm), &claims, key).unwrap()
        };
        assert_eq!(verify(&token(json!({}), &ours, Algorithm::ES256), &keys, &config).unwrap()["sub"], "1");
        assert!(verify(&token(json!({}), &other, Algorithm::ES256), &keys, &config).is_err());
        let published_secret = EncodingKey::from_secret(b"secret").unwrap();
        assert!(verify(&token(json!({}), &published_secret, Algorithm::HS256), &keys, &config).is_err());
        for change in [
            json!({"iss": "https://other.example.test"}),
            json!({"aud": "other"}),
            json!({"aud": ["portal", "other"], "azp": "other"}),
            json!({"exp": now - 600}),
            json!({"exp": null}),
        ] {
            assert!(verify(&token(change.clone(), &ours, Algorithm::ES256), &keys, &config).is_err(), "{change}");
        }
    }

    #[test]
    fn a_claim_is_found_by_its_whole_name_or_by_a_path() {
        let claims = json!({"https://example.test/groups": 1, "realm_access": {"roles": 2}});
        let found = ["https://example.test/groups", "realm_access.roles", "roles"]
            .map(|name| claim(claims.as_object().unwrap(), name));
        assert_eq!(found, [Some(&json!(1)), Some(&json!(2)), None]);
    }
}
