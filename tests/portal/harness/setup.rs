//! How a test's portal is to be started.

use std::net::SocketAddr;
use std::process::Command;

use toml::{Table, Value};

use super::{Client, Portal, Sandbox, as_account, is_root};

pub struct Setup {
    pub sandbox: Sandbox,
    pub web_address: SocketAddr,
    pub agent_address: SocketAddr,
    /// The arguments for `up`, or none for `serve`.
    pub(super) up: Option<Vec<String>>,
    pub(super) settings: Table,
    tls: bool,
}

impl Portal {
    /// `nodehouse up`, run by the account that runs the tests. It has one node unless told otherwise.
    pub fn up() -> Setup {
        Setup::new(Some(Vec::new()))
    }

    /// `nodehouse serve`, with no nodes. If the tests run as root, it runs as nobody.
    pub fn serve() -> Setup {
        let setup = Setup::new(None);
        let data = setup.sandbox.path("data");
        std::fs::create_dir(&data).unwrap();
        if is_root() {
            std::os::unix::fs::chown(
                &data,
                Some(nix::unistd::User::from_name("nobody").unwrap().unwrap().uid.into()),
                None,
            )
            .unwrap();
        }
        let settings = format!("data_dir = 'data'\nweb.listen = '{}'", setup.web_address);
        setup.config(&settings)
    }
}

/// The URL of an empty one on the lab's PostgreSQL.
#[cfg(feature = "lab")]
pub async fn new_database() -> String {
    let server = super::lab("NODEHOUSE_TEST_POSTGRES");
    let name = format!("portal_{}", jiff::Timestamp::now().as_nanosecond());
    super::portal::execute(&server, &format!("CREATE DATABASE {name}")).await;
    format!("{}/{name}", server.rsplit_once('/').unwrap().0)
}

impl Setup {
    fn new(up: Option<Vec<String>>) -> Self {
        let sandbox = Sandbox::new();
        let (web_address, agent_address) = (sandbox.free_address(), sandbox.free_address());
        Self { sandbox, web_address, agent_address, up, settings: Table::new(), tls: false }
            .config(&format!("[agents]\nlisten = '{agent_address}'\npublic_addresses = ['{agent_address}']"))
    }

    pub fn nodes(self, count: u32) -> Self {
        self.up_args(&["--nodes", &count.to_string()])
    }

    pub fn cores(self, count: u32) -> Self {
        self.up_args(&["--cores", &count.to_string()])
    }

    pub fn up_args(mut self, args: &[&str]) -> Self {
        self.up.as_mut().expect("only `up` takes this").extend(args.iter().map(|arg| arg.to_string()));
        self
    }

    /// Adds TOML to the head's file. Of two values for one setting, the later counts.
    pub fn config(mut self, text: &str) -> Self {
        for (name, value) in text.parse::<Table>().unwrap() {
            match (self.settings.get_mut(&name), value) {
                (Some(Value::Table(table)), Value::Table(more)) => table.extend(more),
                (_, value) => _ = self.settings.insert(name, value),
            }
        }
        self
    }

    /// HTTPS: with a certificate that `up` makes, or with one that `serve` is given.
    pub fn tls(mut self) -> Self {
        self.tls = true;
        if self.up.is_some() {
            return self.up_args(&["--tls"]);
        }
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        self.sandbox.write("portal.pem", made.cert.pem());
        self.sandbox.write("portal.key", made.signing_key.serialize_pem());
        self.config("[web]\ntls_cert_file = 'portal.pem'\ntls_key_file = 'portal.key'")
    }

    /// A new database on the lab's PostgreSQL, in place of SQLite.
    #[cfg(feature = "lab")]
    pub async fn postgres(self) -> Self {
        self.config(&format!("database.url = '{}'", new_database().await))
    }

    /// The command that starts the head, for a test that expects it to refuse.
    pub fn command(&self) -> Command {
        self.sandbox.write("head.toml", self.settings.to_string());
        let Some(args) = &self.up else { return self.head_command("serve") };
        let mut command = self.sandbox.nodehouse(&["up", "--config", "head.toml"]);
        command.args(["--listen", &self.web_address.to_string()]).args(args);
        command.arg("--data").arg(self.sandbox.path("data"));
        command
    }

    /// `nodehouse SUBCOMMAND --config FILE`, as the account of `serve`.
    pub fn head_command(&self, subcommand: &str) -> Command {
        let mut command = self.sandbox.nodehouse(&Vec::from_iter(subcommand.split(' ')));
        command.args(["--config", "head.toml"]);
        if is_root() { as_account(command, "nobody") } else { command }
    }

    pub(super) fn url(&self) -> String {
        format!("{}://{}", if self.tls { "https" } else { "http" }, self.web_address)
    }

    /// The file of the certificate that clients must trust.
    pub fn ca(&self) -> Option<std::path::PathBuf> {
        self.tls.then(|| match self.up {
            Some(_) => self.env_of_up("NODEHOUSE_CA").unwrap().into(),
            None => self.sandbox.path("portal.pem"),
        })
    }

    pub(super) fn env_of_up(&self, name: &str) -> Option<String> {
        let text = std::fs::read_to_string(self.sandbox.path("data/env")).ok()?;
        text.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
    }

    pub(super) fn anonymous(&self) -> Client {
        Client::new(&self.url(), self.ca().map(|file| std::fs::read(file).unwrap()).as_deref())
    }
}
