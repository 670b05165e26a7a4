//! A launch, as its owner sees it.

use serde_json::{Value, json};

use super::{Client, Job, Portal, Reply, Sandbox};

pub struct Launch {
    pub id: String,
    pub job: Job,
    /// The host and port of its address.
    pub host: String,
    /// The path of its address.
    pub base: String,
    owner: Client,
}

impl Sandbox {
    /// The command that runs `tests/lab/web-app.cjs`, for any account. Its port or socket follows.
    pub fn web_app(&self) -> String {
        format!("node {}", self.write("web-app.cjs", include_str!("../../lab/web-app.cjs")).display())
    }

    /// Puts Node.js and the programs in `folder` on the login `PATH` of the account that runs the tests.
    pub fn offer_programs(&self, folder: &str) {
        let path = std::env::var("PATH").unwrap();
        // With no gallery, code-server asks no other host for extensions.
        self.write("home/.profile", format!("export PATH='{folder}/bin:{path}' EXTENSIONS_GALLERY='{{}}'\n"));
    }
}

impl Client {
    pub async fn launch(&self, app: &str, values: Value) -> Launch {
        let launch = self.post(&format!("/api/v1/apps/{app}/launches"), json!({"values": values})).await.ok();
        let (host, base) = split(launch["url"].as_str().unwrap());
        let (id, job) = (launch["id"].as_str().unwrap().into(), self.job(launch["job"].as_i64().unwrap()));
        Launch { id, job, host, base, owner: self.clone() }
    }

    /// Launches any web server.
    pub async fn serve(&self, command: &str) -> Launch {
        self.launch("web-server", json!({"command": command})).await
    }
}

impl Launch {
    pub fn path(&self, rest: &str) -> String {
        format!("/api/v1/launches/{}{rest}", self.id)
    }

    /// Fails at once if it is over in another state.
    pub async fn wait_for(&self, state: &str) -> Value {
        let is_there = |it: &Value| [state, "ended", "failed"].contains(&it["state"].as_str().unwrap());
        let launch = self.owner.wait_until(&self.path(""), is_there).await;
        assert_eq!(launch["state"], state, "{launch:#}");
        launch
    }

    pub async fn stop(&self) {
        self.owner.post(&self.path("/stop"), json!({})).await.ok();
    }

    /// Goes the way that a browser goes to Connect, and gives a client that holds the pass.
    pub async fn connect(&self, portal: &Portal) -> Client {
        let onward = |reply: &Reply| split(reply.header("location")).1;
        let at_app = portal.anonymous.with("host", &self.host);
        let knocked = at_app.get(&self.base).await;
        let ticketed = self.owner.get(&onward(&knocked)).await;
        assert_eq!(ticketed.status, 303, "{ticketed:?}");
        at_app.with_cookie_from(&at_app.with_cookie_from(&knocked).get(&onward(&ticketed)).await)
    }
}

/// An address's host with its port, and the rest.
pub fn split(url: &str) -> (String, String) {
    let url: http::Uri = url.parse().unwrap();
    (url.authority().unwrap().to_string(), url.path_and_query().unwrap().to_string())
}
