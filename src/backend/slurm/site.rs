//! What changes seldom: Slurm's settings, partitions and reservations, and who may use which.

use std::collections::{BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use super::part::moment;
use super::text::{self, list, value};
use super::tools::{Failure, Tools};
use crate::model::cluster::{JobChoices, Partition, Privacy, Reservation};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Site {
    pub privacy: Privacy,
    pub has_accounts: bool,
    pub array_size: Option<u32>,
    /// How long the controller remembers a job that has ended. None if it never forgets.
    pub memory_seconds: Option<i64>,
    /// Lines of `scontrol`.
    partitions: Vec<String>,
    reservations: Vec<String>,
    #[serde(skip)]
    associations: HashMap<String, Vec<Association>>,
}

#[derive(Clone, PartialEq)]
struct Association {
    account: String,
    /// Empty for all.
    partition: String,
    qos: String,
}

impl Default for Site {
    /// Until Slurm has said otherwise, all is private.
    fn default() -> Self {
        let (partitions, reservations, associations) = Default::default();
        let privacy = Privacy { jobs: true, nodes: true, partitions: true, reservations: true };
        Self {
            privacy,
            has_accounts: false,
            array_size: None,
            memory_seconds: None,
            partitions,
            reservations,
            associations,
        }
    }
}

fn setting<'a>(config: &'a str, name: &str) -> &'a str {
    let values = config.lines().filter_map(|line| line.split_once(" = ")).filter(|(key, _)| key.trim() == name);
    values.map(|(_, value)| value.trim()).next().unwrap_or_default()
}

impl Site {
    /// The accounts may be down while the controller is up. What they said before then stands.
    pub async fn ask(tools: &Tools, before: &Self) -> Result<Self, Failure> {
        let config = tools.query("scontrol", ["show", "config"]).await?;
        let is_private = |config: &str, what| list(setting(config, "PrivateData")).any(|it| it == what);
        let [jobs, nodes, partitions, reservations] =
            ["jobs", "nodes", "partitions", "reservations"].map(|what| is_private(&config, what));
        let lines = async |what: &str, first: &str| {
            let text = tools.query("scontrol", ["--oneliner", "--all", "show", what]).await?;
            Ok::<_, Failure>(text.lines().filter(|line| line.starts_with(first)).map(String::from).collect())
        };
        let mut site = Self {
            privacy: Privacy { jobs, nodes, partitions, reservations },
            has_accounts: setting(&config, "AccountingStorageType").ends_with("slurmdbd"),
            array_size: setting(&config, "MaxArraySize").parse().ok(),
            memory_seconds: setting(&config, "MinJobAge").trim_end_matches(" sec").parse().ok().filter(|age| *age > 0),
            partitions: lines("partition", "PartitionName=").await?,
            reservations: lines("reservation", "ReservationName=").await?,
            associations: HashMap::new(),
        };
        if site.has_accounts {
            let cluster = format!("cluster={}", setting(&config, "ClusterName"));
            let args =
                ["--noheader", "--parsable2", "show", "assoc", "where", &cluster, "format=User,Account,Partition,QOS"];
            site.associations = tools
                .query("sacctmgr", args)
                .await
                .map_or_else(|_| before.associations.clone(), |text| associations(&text));
            // It prints slurm.conf's value first, and then that of slurmdbd.conf.
            let hides_jobs = |config: String| config.lines().any(|line| is_private(line, "jobs"));
            site.privacy.jobs |=
                tools.query("sacctmgr", ["show", "config"]).await.map_or(before.privacy.jobs, hides_jobs);
        }
        Ok(site)
    }

    /// Those that are not hidden, with nothing in use.
    pub fn partitions(&self) -> impl Iterator<Item = Partition> {
        self.partitions.iter().filter(|line| value(line, "Hidden") != "YES").map(|line| partition(line))
    }

    pub fn reservations(&self) -> Vec<Reservation> {
        let reservation = |line: &String| {
            Some(Reservation {
                name: value(line, "ReservationName").into(),
                nodes: value(line, "Nodes").into(),
                maintenance: list(value(line, "Flags")).any(|flag| flag == "MAINT"),
                starts_at: moment(text::time(value(line, "StartTime"))?),
                ends_at: moment(text::time(value(line, "EndTime"))?),
            })
        };
        self.reservations.iter().filter_map(reservation).collect()
    }

    pub fn asks_for_groups(&self) -> bool {
        self.partitions.iter().any(|line| value(line, "AllowGroups") != "ALL")
            || self.reservations.iter().any(|line| !value(line, "Groups").is_empty())
    }

    /// All but the GPUs. Without `groups`, what depends on them is offered, and left for Slurm to refuse.
    pub fn choices(&self, user: &str, groups: Option<&[&str]>) -> JobChoices {
        let own = self.associations.get(user).map_or(&[][..], Vec::as_slice);
        let is_in_group = |names: &str| list(names).any(|name| groups.is_none_or(|groups| groups.contains(&name)));
        let may_use = |line: &&String| {
            let admits = |kind: &str, name: &str| {
                let (allowed, denied) = (value(line, &format!("Allow{kind}")), value(line, &format!("Deny{kind}")));
                (matches!(allowed, "" | "ALL") || list(allowed).any(|it| it == name))
                    && list(denied).all(|it| it != name)
            };
            let fits = |it: &Association| {
                (it.partition.is_empty() || it.partition == value(line, "PartitionName"))
                    && admits("Accounts", &it.account)
                    && (it.qos.is_empty() || list(&it.qos).any(|qos| admits("Qos", qos)))
            };
            matches!(value(line, "State"), "UP" | "DOWN")
                && value(line, "Hidden") != "YES"
                && (value(line, "RootOnly") != "YES" || user == "root")
                && (value(line, "AllowGroups") == "ALL" || is_in_group(value(line, "AllowGroups")))
                && if own.is_empty() { admits("Accounts", "") } else { own.iter().any(fits) }
        };
        let is_for_them = |line: &&String| {
            // A list either names those who may, or, each with a minus, those who may not.
            let admits = |names: &str, name: &str| {
                list(names).any(|it| it == name)
                    || names.starts_with('-') && list(names).all(|it| it.strip_prefix('-') != Some(name))
            };
            admits(value(line, "Users"), user)
                || own.iter().any(|it| admits(value(line, "Accounts"), &it.account))
                || is_in_group(value(line, "Groups"))
        };
        let sorted = |names: BTreeSet<&str>| names.into_iter().map(String::from).collect();
        JobChoices {
            partitions: self.partitions.iter().filter(may_use).map(|line| partition(line)).collect(),
            templates: Vec::new(),
            projects: sorted(own.iter().map(|it| it.account.as_str()).collect()),
            qos: sorted(own.iter().flat_map(|it| list(&it.qos)).collect()),
            gpu_types: Vec::new(),
            reservations: sorted(
                self.reservations.iter().filter(is_for_them).map(|line| value(line, "ReservationName")).collect(),
            ),
        }
    }
}

fn partition(line: &str) -> Partition {
    Partition {
        name: value(line, "PartitionName").into(),
        default: value(line, "Default") == "YES",
        state: value(line, "State").to_ascii_lowercase(),
        max_time_seconds: text::milliseconds(value(line, "MaxTime")).map(|it| it / 1000),
        ..Partition::default()
    }
}

fn associations(text: &str) -> HashMap<String, Vec<Association>> {
    let mut by_user = HashMap::<_, Vec<_>>::new();
    for line in text.lines() {
        if let [user, account, partition, qos] = line.split('|').collect::<Vec<_>>()[..] {
            by_user.entry(user.into()).or_default().push(Association {
                account: account.into(),
                partition: partition.into(),
                qos: qos.into(),
            });
        }
    }
    by_user
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partition_is_offered_only_to_those_whom_it_admits() {
        let rules = [
            "AllowAccounts=ALL",
            "AllowAccounts=bio",
            "DenyAccounts=chem",
            "AllowQos=long",
            "Hidden=YES",
            "State=DRAIN",
            "AllowGroups=staff",
        ];
        let partitions =
            rules.iter().zip(1..).map(|(rule, n)| format!("PartitionName=p{n} {rule} AllowGroups=ALL State=UP"));
        let associations = associations("|chem||normal\nuser1|chem||long,normal\nuser2|bio|p2|normal\n");
        let site = Site { partitions: partitions.collect(), associations, ..Site::default() };
        let offered = |user, groups| {
            site.choices(user, Some(groups)).partitions.into_iter().map(|it| it.name).collect::<Vec<_>>()
        };
        assert_eq!(offered("user1", &["staff"]), ["p1", "p4", "p7"]);
        assert_eq!(offered("user2", &[]), ["p2"]);
    }
}
