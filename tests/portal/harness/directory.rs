//! The lab's directories. All tests share them, so each changes only entries that it has made.

use std::collections::HashMap;
use std::process::Command;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use serde_json::{Value, json};

use super::{Agent, Client, PASSWORD, Portal, Sandbox, Setup, lab, run};

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab");

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Directory {
    OpenLdap,
    /// Samba.
    Ad,
    /// OpenLDAP with RFC 2307bis, set up as Oracle's HPC stack does it.
    Oracle,
}

impl Directory {
    /// One of the variables that describe it, without their prefix. Only the first is started by `tests/run`.
    pub fn var(self, name: &str) -> String {
        static AD: OnceLock<HashMap<String, String>> = OnceLock::new();
        static BIS: OnceLock<HashMap<String, String>> = OnceLock::new();
        match self {
            Self::OpenLdap => lab(&format!("LDAP_{name}")),
            Self::Ad => AD.get_or_init(|| start("ad-lab", "up", "ad", &[lab("NODEHOUSE_TEST_AD_ADDRESS")]))
                [&format!("AD_{name}")]
                .clone(),
            Self::Oracle => {
                let on_free_ports = || {
                    let claims = Sandbox::new();
                    start("ldap-lab", "up-bis", "bis", &[(); 2].map(|()| claims.free_address().port().to_string()))
                };
                BIS.get_or_init(on_free_ports)[&format!("LDAP_BIS_{name}")].clone()
            }
        }
    }

    /// Runs one of OpenLDAP's tools as the directory's own administrator.
    pub async fn tool(self, name: &str, args: &[&str], input: &str) -> String {
        let mut command = Command::new(name);
        command.args(["-x", "-H", &self.var("TLS_URL"), "-D", &self.var("ROOT_DN"), "-w", &self.var("ROOT_PASSWORD")]);
        command.args(args).env("LDAPTLS_CACERT", self.var("CA"));
        run(command, input).await.ok()
    }

    /// The entries that match, as LDIF.
    pub async fn search(self, filter: &str) -> String {
        let found = self.tool("ldapsearch", &["-LLL", "-o", "ldif-wrap=no", "-b", &self.var("BASE"), filter], "").await;
        found
            .lines()
            .filter(|line| !line.is_empty() && !line.starts_with('#'))
            .map(|line| format!("{line}\n"))
            .collect()
    }

    /// Of someone whom a portal has added.
    pub fn dn(self, name: &str) -> String {
        let naming = if self == Self::OpenLdap { "uid" } else { "cn" };
        format!("{naming}={name},ou=People,{}", self.var("BASE"))
    }

    pub async fn modify(self, dn: &str, change: &str, attribute: &str, value: &str) {
        self.tool(
            "ldapmodify",
            &[],
            &format!("dn: {dn}\nchangetype: modify\n{change}: {attribute}\n{attribute}: {value}\n"),
        )
        .await;
    }
}

/// `tests/run` stops it.
fn start(script: &str, verb: &str, folder: &str, place: &[String]) -> HashMap<String, String> {
    let folder = format!("{}/{folder}", lab("NODEHOUSE_TEST_LAB"));
    let ran = Command::new(format!("{SCRIPTS}/{script}")).args([verb, &folder]).args(place).output().unwrap();
    assert!(ran.status.success(), "{script}: {}", String::from_utf8_lossy(&ran.stderr));
    let variables = std::fs::read_to_string(format!("{folder}/env")).unwrap();
    let pairs = variables.lines().filter_map(|line| line.split_once('='));
    pairs.map(|(name, value)| (name.into(), value.trim_matches('\'').into())).collect()
}

impl Setup {
    pub fn ldap(self) -> Self {
        self.directory(Directory::OpenLdap)
    }

    /// Over LDAPS, with roles from its `hpc-` groups, and with uids and home folders that no other test has.
    pub fn directory(self, it: Directory) -> Self {
        static FIRST_ID: AtomicU32 = AtomicU32::new(100_000);
        self.sandbox.write("ldap-ca.pem", std::fs::read(it.var("CA")).unwrap());
        self.sandbox.write("ldap-password", it.var("SERVICE_PASSWORD") + "\n");
        let (url, base, service) = (it.var("TLS_URL"), it.var("BASE"), it.var("SERVICE_DN"));
        let (kind, first) = (if it == Directory::Ad { "ad" } else { "ldap" }, FIRST_ID.fetch_add(1000, Relaxed));
        let (last, homes) = (first + 999, self.sandbox.path("homes"));
        self.config(&format!(
            "[directory]
            kind = '{kind}'
            url = '{url}'
            ca_file = 'ldap-ca.pem'
            base_dn = '{base}'
            bind_dn = '{service}'
            bind_password_file = 'ldap-password'
            timeout = '60s'
            new = {{ first_id = {first}, last_id = {last}, home_base = {homes:?} }}
            [roles]
            admin = ['hpc-admins']
            helpdesk = ['hpc-helpdesk']
            user = ['hpc-users']"
        ))
    }
}

impl Portal {
    /// Adds someone to the directory, with [`PASSWORD`] and a mail address.
    pub async fn add_to_directory(&self, name: &str) -> Value {
        let person = json!({"name": name, "password": PASSWORD, "mail": format!("{name}@example.test")});
        self.admin.post("/api/v1/users", person).await.ok()
    }

    /// Signs in one of the people whom the lab's scripts make.
    pub async fn lab_user(&self, name: &str) -> Client {
        self.anonymous.sign_in(name, &lab("LDAP_USER_PASSWORD")).await
    }

    /// An online node that knows the directory's people through nslcd, as a real one does.
    pub async fn add_node_with_nss(&self, it: Directory) -> Agent {
        let [url, base, dn, password, ca] =
            ["TLS_URL", "BASE", "SERVICE_DN", "SERVICE_PASSWORD", "CA"].map(|name| it.var(name));
        let mut nslcd =
            format!("uri {url}\nbase {base}\nbinddn {dn}\nbindpw {password}\ntls_cacertfile {ca}\nreferrals no\n");
        if it == Directory::Ad {
            nslcd += "filter passwd (&(objectClass=user)(uidNumber=*))\nfilter group (&(objectClass=group)(gidNumber=*))\n\
                      map passwd homeDirectory unixHomeDirectory\n";
        }
        let homes = self.sandbox.path("homes");
        assert!(Command::new("install").arg("-d").arg(&homes).status().unwrap().success());
        let mut agent = self.agent_command("cn01", 2, &self.join_token().await);
        agent.arg("--config").arg(self.sandbox.write("agent.toml", format!("home_bases = [{homes:?}]")));
        let mut command = Command::new(format!("{SCRIPTS}/with-nss"));
        command.arg(self.sandbox.write("nslcd.conf", nslcd)).arg(agent.get_program()).args(agent.get_args());
        command.env_clear().envs(agent.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let agent = self.join("cn01", command).await;
        self.bring_online("cn01").await;
        agent
    }
}

/// Makes a test of each function for each of the named directories.
#[macro_export]
macro_rules! on_directories {
    ($($test:ident: $($module:ident $directory:ident),+;)*) => {$(
        mod $test {$(
            #[tokio::test]
            async fn $module() {
                super::$test($crate::harness::Directory::$directory).await;
            }
        )+}
    )*};
}
