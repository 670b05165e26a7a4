//! Someone who talks to a portal: anonymous, with a cookie, or with a token. Redirects are not followed.

use reqwest::header::{HeaderMap, HeaderName};
pub use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::{PATIENCE, eventually};

/// The API path of something in the default cluster: `cluster("/jobs")`.
pub fn cluster(path: &str) -> String {
    format!("/api/v1/clusters/default{path}")
}

#[derive(Clone)]
pub struct Client {
    pub url: String,
    http: reqwest::Client,
    headers: HeaderMap,
}

impl Client {
    pub fn new(url: &str, ca: Option<&[u8]>) -> Self {
        Self::built(url, reqwest::Client::builder(), ca)
    }

    /// The account that runs the tests, as the agent behind this socket vouches for it.
    pub fn through_agent(socket: &std::path::Path) -> Self {
        Self::built("http://agent", reqwest::Client::builder().unix_socket(socket), None)
    }

    fn built(url: &str, http: reqwest::ClientBuilder, ca: Option<&[u8]>) -> Self {
        let http = http
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            // A kept connection would fail the first request after a restart of the head.
            .pool_max_idle_per_host(0)
            .timeout(PATIENCE)
            .tls_certs_only(ca.map(|pem| reqwest::Certificate::from_pem(pem).unwrap()));
        Self { url: url.into(), http: http.build().unwrap(), headers: HeaderMap::new() }
    }

    /// The same client, sending one more header with every request.
    pub fn with(&self, header: &'static str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.insert(HeaderName::from_static(header), value.parse().unwrap());
        client
    }

    pub fn with_token(&self, secret: &str) -> Self {
        self.with("authorization", &format!("Bearer {secret}"))
    }

    /// The same client, holding the cookie of a sign-in that must have succeeded.
    #[track_caller]
    pub fn with_cookie_from(&self, reply: &Reply) -> Self {
        assert_eq!(reply.status, 303, "{}: {}", reply.url, reply.text);
        self.with("cookie", reply.header("set-cookie").split(';').next().unwrap())
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url)).headers(self.headers.clone())
    }

    pub async fn get(&self, path: &str) -> Reply {
        Reply::to(self.request(Method::GET, path)).await
    }

    pub async fn delete(&self, path: &str) -> Reply {
        Reply::to(self.request(Method::DELETE, path)).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Reply {
        self.send(Method::POST, path, body).await
    }

    pub async fn send(&self, method: Method, path: &str, body: Value) -> Reply {
        Reply::to(self.request(method, path).json(&body)).await
    }

    pub async fn form(&self, path: &str, fields: &[(&str, &str)]) -> Reply {
        Reply::to(self.request(Method::POST, path).form(fields)).await
    }

    pub async fn try_sign_in(&self, username: &str, password: &str) -> Reply {
        self.form("/login", &[("username", username), ("password", password)]).await
    }

    pub async fn sign_in(&self, username: &str, password: &str) -> Self {
        self.with_cookie_from(&self.try_sign_in(username, password).await)
    }

    /// Presses the button on the page of a one-time link.
    pub async fn redeem(&self, link: &str) -> Reply {
        self.form("/login/link", &[("token", link.split_once("token=").unwrap().1)]).await
    }

    /// Makes an API token, and gives its secret.
    pub async fn new_token(&self, name: &str) -> String {
        self.post("/api/v1/tokens", json!({"name": name})).await.ok()["secret"].as_str().unwrap().into()
    }

    /// Every item of a list, over all of its pages.
    pub async fn list(&self, path: &str) -> Vec<Value> {
        let (mut items, mut cursor) = (Vec::new(), None);
        loop {
            let page = Reply::to(self.request(Method::GET, path).query(&[("cursor", &cursor)])).await.ok();
            items.extend(page["items"].as_array().unwrap().iter().cloned());
            cursor = page["next"].as_str().map(String::from);
            if cursor.is_none() {
                return items;
            }
        }
    }

    /// Reads `path` until its JSON is as wanted, and gives that.
    pub async fn wait_until(&self, path: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("{path} is as wanted"), async || {
            let reply = self.get(path).await;
            let value = serde_json::from_str(&reply.text).ok();
            value.filter(|value| reply.status == 200 && wanted(value)).ok_or(reply.text)
        })
        .await
    }
}

#[derive(Debug)]
pub struct Reply {
    pub url: String,
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Reply {
    pub async fn to(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        let (url, status, headers) = (response.url().to_string(), response.status().into(), response.headers().clone());
        Self { url, status, headers, text: response.text().await.unwrap() }
    }

    /// The JSON of a reply that must be a success. Null if it has no body.
    #[track_caller]
    pub fn ok(&self) -> Value {
        assert!((200..300).contains(&self.status), "{} answered {}: {}", self.url, self.status, self.text);
        if self.text.is_empty() { Value::Null } else { serde_json::from_str(&self.text).expect(&self.text) }
    }

    /// The body of a reply that must have this status.
    #[track_caller]
    pub fn expect(self, status: u16) -> String {
        assert_eq!(self.status, status, "{}: {}", self.url, self.text);
        self.text
    }

    /// Empty if it is absent.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}
