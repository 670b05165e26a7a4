//! What a kind of node is to be: its roles, its groups, its names, and the scripts that set it up and check it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::node::{Node, NodeRole, checked_groups, checked_roles};
use super::workstation::Workstation;
use super::{Invalid, check_label, check_name, shorten};

const MAX_SCRIPT_BYTES: usize = 64 << 10;
const MAX_PROVISIONING_SECONDS: u64 = 24 * 3600;
const MAX_HEALTH_CHECK_SECONDS: u64 = 600;
pub const ROOT: &str = "root";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NodeTemplate {
    pub name: String,
    pub description: String,
    /// Defaults to `compute`.
    pub roles: Vec<NodeRole>,
    pub groups: Vec<String>,
    /// Such as `cn%001%`, which names the nodes that join cn001, cn002 and so on. If empty, they keep their own names.
    pub naming_series: String,
    /// Runs when a node is given the template. It may be run again, and must bear that.
    pub provisioning_script: String,
    /// Defaults to an hour.
    pub provisioning_time_limit_seconds: u64,
    /// A script that exits with 0 on a healthy node.
    pub health_check: String,
    /// Defaults to a minute.
    pub health_check_time_limit_seconds: u64,
    /// Whom both scripts run as. Defaults to `root`, which each agent's own settings must allow.
    pub account: String,
    /// If its nodes are people's own machines.
    pub workstation: Option<Workstation>,
}

impl Default for NodeTemplate {
    fn default() -> Self {
        Self {
            name: String::new(),
            description: String::new(),
            roles: vec![NodeRole::Compute],
            groups: Vec::new(),
            naming_series: String::new(),
            provisioning_script: String::new(),
            provisioning_time_limit_seconds: 3600,
            health_check: String::new(),
            health_check_time_limit_seconds: 60,
            account: ROOT.into(),
            workstation: None,
        }
    }
}

impl NodeTemplate {
    /// In the form in which it is stored.
    pub fn checked(mut self) -> Result<Self, Invalid> {
        self.name.make_ascii_lowercase();
        check_name("name", &self.name)?;
        check_label("description", &self.description)?;
        check_name("account", &self.account)?;
        self.series()?;
        self.workstation.as_ref().map(Workstation::terms).transpose()?;
        for (field, script) in
            [("provisioning_script", &mut self.provisioning_script), ("health_check", &mut self.health_check)]
        {
            // Browsers and Windows end lines in a way that no shell takes.
            *script = script.trim_start_matches('\u{feff}').trim_start().replace("\r\n", "\n");
            if script.len() > MAX_SCRIPT_BYTES || script.contains('\0') {
                return Err(Invalid::new(
                    field,
                    format!("A script is text of at most {} KiB.", MAX_SCRIPT_BYTES >> 10),
                ));
            }
        }
        if !(1..=MAX_PROVISIONING_SECONDS).contains(&self.provisioning_time_limit_seconds) {
            return Err(Invalid::new(
                "provisioning_time_limit_seconds",
                "Provisioning may take from a second to a day.",
            ));
        }
        if !(1..=MAX_HEALTH_CHECK_SECONDS).contains(&self.health_check_time_limit_seconds) {
            let rule = "A health check may take from a second to 10 minutes.";
            return Err(Invalid::new("health_check_time_limit_seconds", rule));
        }
        Ok(Self { roles: checked_roles(self.roles)?, groups: checked_groups(self.groups)?, ..self })
    }

    pub fn series(&self) -> Result<Option<NamingSeries<'_>>, Invalid> {
        (!self.naming_series.is_empty()).then(|| NamingSeries::parse(&self.naming_series)).transpose()
    }

    /// An agent without root has nothing closer to root than its own account.
    pub fn account_on<'a>(&'a self, node: &'a Node) -> &'a str {
        node.facts.only_account.as_deref().filter(|_| self.account == ROOT).unwrap_or(&self.account)
    }
}

/// `cn%001%` stands for cn001 to cn999.
pub struct NamingSeries<'a> {
    pub prefix: &'a str,
    first: &'a str,
    suffix: &'a str,
}

impl<'a> NamingSeries<'a> {
    fn parse(text: &'a str) -> Result<Self, Invalid> {
        let is_number = |it: &str| (1..=6).contains(&it.len()) && it.bytes().all(|byte| byte.is_ascii_digit());
        match text.split('%').collect::<Vec<_>>()[..] {
            [prefix, first, suffix] if is_number(first) && !prefix.is_empty() => {
                check_name("naming_series", &text.replace('%', "")).map(|()| Self { prefix, first, suffix })
            }
            _ => {
                let rule = "write a stem, then the first number, of up to 6 digits, between percent signs: cn%001%";
                Err(Invalid::new("naming_series", format!("{:?} is no naming series: {rule}.", shorten(text, 70))))
            }
        }
    }

    pub fn names(&self) -> impl Iterator<Item = String> {
        let (Self { prefix, first, suffix }, width) = (self, self.first.len());
        (first.parse().unwrap_or(0)..10u32.pow(width as u32)).map(move |n| format!("{prefix}{n:0width$}{suffix}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_series_keeps_its_padding_and_ends_with_its_digits() {
        let names = |text| NamingSeries::parse(text).map(|series| series.names().collect::<Vec<_>>());
        assert_eq!(names("Node-%97%").unwrap(), ["Node-97", "Node-98", "Node-99"]);
        assert_eq!(names("cn%008%-ib").unwrap()[..3], ["cn008-ib", "cn009-ib", "cn010-ib"]);
        for wrong in ["cn", "cn%1", "cn%%", "%100%", "cn%1x%", "cn%+1%", "c n%1%", "cn%1%%2%", "cn%1234567%"] {
            assert!(names(wrong).is_err(), "{wrong}");
        }
    }
}
