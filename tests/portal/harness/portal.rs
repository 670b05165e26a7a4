//! A running portal: its head, its people and its command line.

use std::ops::Deref;
use std::process::Command;
use std::time::Duration;

use serde_json::json;
use sqlx::Connection;

use super::setup::Setup;
use super::{Client, Method, Process, Ran, Signal, cluster, eventually, me, run, until};

/// The password of everyone whom [`Portal::add_user`] adds.
pub const PASSWORD: &str = "Test-Pass-1234";

pub struct Portal {
    /// The process of `up` or `serve`.
    pub head: Process,
    pub anonymous: Client,
    /// The first administrator, by token. Under `up` their work runs as the account that runs the tests.
    pub admin: Client,
    pub admin_token: String,
    setup: Setup,
}

/// Gives `portal.sandbox` and the addresses.
impl Deref for Portal {
    type Target = Setup;

    fn deref(&self) -> &Setup {
        &self.setup
    }
}

impl Setup {
    pub async fn start(self) -> Portal {
        let command = self.command();
        self.start_with(command).await
    }

    pub async fn start_with(self, command: Command) -> Portal {
        let mut head = self.sandbox.start("head", command);
        self.wait_until_ready(&mut head).await;
        let anonymous = self.anonymous();
        let admin_token = match self.up {
            Some(_) => self.env_of_up("NODEHOUSE_TOKEN").unwrap(),
            None => {
                let signed_in = anonymous.redeem(&self.admin_link().await).await;
                anonymous.with_cookie_from(&signed_in).new_token("tests").await
            }
        };
        Portal { head, admin: anonymous.with_token(&admin_token), anonymous, admin_token, setup: self }
    }

    async fn wait_until_ready(&self, head: &mut Process) {
        until("the head is ready", async || {
            assert!(head.is_running(), "the head exited:\n{}", head.log());
            if self.up.is_some() && !(self.env_of_up("NODEHOUSE_TOKEN").is_some() && head.log().contains(LINK)) {
                return false;
            }
            let health = self.anonymous().request(Method::GET, "/healthz").send().await;
            health.is_ok_and(|reply| reply.status() == 200)
        })
        .await;
    }

    /// A new one-time link, from `nodehouse admin-link` on a head that runs `serve`.
    pub async fn admin_link(&self) -> String {
        link_in(&run(self.head_command("admin-link"), "").await.ok())
    }
}

const LINK: &str = "/login/link?token=";

/// The one-time link in what a command printed.
pub fn link_in(text: &str) -> String {
    text.split_whitespace().find(|word| word.contains(LINK)).unwrap_or_else(|| panic!("no link in {text}")).into()
}

impl Portal {
    /// Kills the head with -9 if it runs, starts it again on the same ports, and waits until it is ready.
    pub async fn restart(&mut self) {
        self.head.restart();
        self.setup.wait_until_ready(&mut self.head).await;
    }

    /// Adds a local person with [`PASSWORD`], and signs them in with a cookie.
    pub async fn add_user(&self, name: &str, roles: &[&str], account: Option<&str>) -> Client {
        let person = json!({"name": name, "password": PASSWORD, "roles": roles, "account": account, "local": true});
        self.admin.post("/api/v1/users", person).await.ok();
        self.anonymous.sign_in(name, PASSWORD).await
    }

    /// A plain user whose work runs as the account that runs the tests.
    pub async fn user(&self, name: &str) -> Client {
        self.add_user(name, &["user"], Some(&me())).await
    }

    /// `nodehouse ARGS…`, pointed at this portal with a token.
    pub fn cli_command(&self, token: &str, args: &[&str]) -> Command {
        let mut command = self.sandbox.nodehouse(args);
        command.env("NODEHOUSE_URL", self.url()).env("NODEHOUSE_TOKEN", token);
        command.envs(self.ca().map(|file| ("NODEHOUSE_CA", file)));
        command
    }

    /// Runs `nodehouse ARGS…` as the administrator.
    pub async fn cli(&self, args: &[&str]) -> Ran {
        run(self.cli_command(&self.admin_token, args), "").await
    }

    /// Changes the head's database behind its back, to make time pass. Gives the number of rows changed.
    pub async fn sql(&self, statement: &str) -> u64 {
        let sqlite = format!("sqlite://{}", self.sandbox.path("data/state.sqlite").display());
        let url = self.settings.get("database").and_then(|database| database["url"].as_str());
        execute(url.unwrap_or(&sqlite), statement).await
    }

    /// Lets the agents end what still runs, so that they also remove its cgroups.
    async fn cancel_running_jobs(&self) -> reqwest::Result<()> {
        let admin = self.anonymous().with_token(&self.admin_token);
        eventually("no job runs", async || {
            let attempt = async {
                let running = admin.request(Method::GET, &cluster("/jobs?active=true")).send().await?;
                let page: serde_json::Value = running.error_for_status()?.json().await?;
                let jobs = page["items"].as_array().cloned().unwrap_or_default();
                for job in &jobs {
                    let cancel = admin.request(Method::POST, &cluster(&format!("/jobs/{}/cancel", job["id"])));
                    cancel.json(&json!({})).send().await?;
                }
                Ok(jobs.is_empty())
            };
            match attempt.await {
                Ok(false) => Err("some still run".into()),
                outcome => Ok(outcome.map(drop)),
            }
        })
        .await
    }
}

impl Drop for Portal {
    fn drop(&mut self) {
        self.head.signal(Signal::CONT);
        if self.sandbox.pids("agent").is_empty() {
            return;
        }
        // A thread of its own, because the test's runtime is busy dropping this. What is left, the sandbox kills.
        let tidy = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime
                .block_on(async { _ = tokio::time::timeout(Duration::from_secs(3), self.cancel_running_jobs()).await });
        };
        std::thread::scope(|scope| _ = scope.spawn(tidy).join());
    }
}

pub(super) async fn execute(url: &str, statement: &str) -> u64 {
    sqlx::any::install_default_drivers();
    let mut database = sqlx::AnyConnection::connect(url).await.unwrap();
    let done = sqlx::raw_sql(sqlx::AssertSqlSafe(statement)).execute(&mut database).await.unwrap();
    database.close().await.unwrap();
    done.rows_affected()
}
