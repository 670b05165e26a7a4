//! The TOML files of the head and the agent. A mistyped setting is refused, with its line.

pub mod agent;
pub mod apps;
pub mod apps_url;
pub mod directory;
pub mod head;
pub mod pool;
pub mod sign_on;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use serde::de::DeserializeOwned;

/// Reads a file, and gives the folder from which its relative paths start.
fn read<T: DeserializeOwned>(path: &Path) -> anyhow::Result<(T, PathBuf)> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let config = toml::from_str(&text).map_err(|error| anyhow!("{}: {error}", path.display()))?;
    let mut folder = std::path::absolute(path)?;
    folder.pop();
    Ok((config, folder))
}

/// Reads a secret that stands alone in a file, less the line end and BOM that editors add.
pub fn read_secret(path: &Path) -> anyhow::Result<String> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
}

fn check_heads(heads: &[String]) -> anyhow::Result<()> {
    let is_address =
        |head: &str| !head.contains('/') && head.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let Some(head) = heads.iter().find(|head| !is_address(head)) else { return Ok(()) };
    anyhow::bail!("\"{head}\" is not a head's address: write it as HOST:PORT, with the port for agents")
}

fn is_web_address(url: &str) -> bool {
    reqwest::Url::parse(url).is_ok_and(|it| matches!(it.scheme(), "http" | "https"))
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Where this machine reaches a listener.
pub fn reachable(listener: SocketAddr) -> SocketAddr {
    match listener.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, listener.port()).into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, listener.port()).into(),
        _ => listener,
    }
}

#[cfg(test)]
mod tests {
    use super::agent::AgentConfig;
    use super::head::HeadConfig;
    use super::*;

    /// Loads `text` as the example `name` is loaded, and describes the result.
    fn load(folder: &Path, name: &str, text: &str) -> anyhow::Result<String> {
        let path = folder.join(name);
        std::fs::write(&path, text)?;
        Ok(match name {
            "head.toml" => format!("{:?}", HeadConfig::load(&path)?),
            "agent.toml" => format!("{:?}", AgentConfig::load(&path)?),
            _ => panic!("nothing loads config/{name}"),
        })
    }

    /// Each example as it is, and with its settings switched on: `#name` is a setting, and `# Words` a note.
    fn examples() -> Vec<(String, String)> {
        let mut examples = Vec::new();
        for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/config")).unwrap().flatten() {
            let name = file.file_name().into_string().unwrap();
            if name.ends_with(".toml") {
                let text = std::fs::read_to_string(file.path()).unwrap();
                let switch_on = |line| str::strip_prefix(line, '#').filter(|it| !it.starts_with(' ')).unwrap_or(line);
                examples.push((name.clone(), text.lines().map(switch_on).collect::<Vec<_>>().join("\n")));
                examples.push((name, text));
            }
        }
        assert!(!examples.is_empty());
        examples
    }

    #[test]
    fn every_example_loads_and_means_the_same_when_saved_on_windows() {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in examples() {
            let from_windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
            assert_eq!(load(folder.path(), &name, &from_windows).unwrap(), load(folder.path(), &name, &text).unwrap());
        }
    }

    #[test]
    fn a_typo_in_any_setting_is_refused_with_its_name_and_line() {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in examples() {
            let lines: Vec<_> = text.lines().collect();
            for (index, line) in lines.iter().enumerate().filter(|(_, line)| line.starts_with(char::is_alphabetic)) {
                let mistyped = format!("x{line}");
                let text = [&lines[..index], &[&mistyped], &lines[index + 1..]].concat().join("\n");
                let error = load(folder.path(), &name, &text).unwrap_err().to_string();
                let setting = mistyped.split(' ').next().unwrap();
                assert!(error.contains(&format!("unknown field `{setting}`")), "{error}");
                assert!(error.contains(&format!("line {}", index + 1)), "{error}");
            }
        }
    }

    #[test]
    fn settings_that_cannot_work_are_refused_by_name() {
        let folder = tempfile::tempdir().unwrap();
        for (text, expected) in [
            ("web.tls_cert_file = 'portal.pem'", "web.tls_key_file"),
            ("web.public_url = 'https://example.org/hpc'", "web.public_url"),
            ("web.trusted_proxies = ['proxy']", "\"proxy\" is not an address"),
            ("alerts.webhooks = ['chat.example.org']", "alerts.webhooks"),
            ("agents.lost_after = '10s'", "agents.lost_after"),
            ("roles.admin = ['hpc-admins']", "no [directory]"),
            ("directory = { url = 'ldap.example.org', base_dn = 'dc=org' }", "directory.url"),
            ("directory = { url = 'ldaps://example.org', base_dn = 'dc=org', bind_dn = 'cn=a' }", "bind_password_file"),
            (
                "web.public_url = 'https://a.org'\noidc = { issuer = 'b', client_id = 'c', recheck_after = '-1s' }",
                "oidc.recheck_after",
            ),
            ("cluster = [{ name = 'a' }, { name = 'a' }]", "two clusters"),
            ("cluster = [{ name = 'a', kind = 'slurm' }]", "cluster.account"),
            ("cluster = [{ name = 'a', account = 'slurm' }]", "only Slurm takes"),
            ("pool = [{ name = 'A b', provider = 'local', max = 1 }]", "lower-case"),
            ("pool = [{ name = 'a', provider = 'local', max = 0 }]", "max must be"),
            ("pool = [{ name = 'a', provider = 'local', max = 1, cluster = 'b' }]", "no cluster \"b\""),
            ("pool = [{ name = 'a', provider = 'oci', max = 1 }]", "cores and memory_mb"),
            ("pool = [{ name = 'a', provider = 'oci', max = 1, cores = 1, memory_mb = 1 }]", "[pool.oci]"),
        ] {
            let error = format!("{:#}", load(folder.path(), "head.toml", text).unwrap_err());
            assert!(error.contains(expected), "{error}");
        }
    }
}
