//! The diagnostics: what each looks at, what to do when it fails, and what it found.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::words;

words! {
    /// The site's scripts have names of their own.
    Builtin {
        Clock = "clock",
        Names = "names",
        Accounts = "accounts",
        SharedFolders = "shared_folders",
        DiskSpace = "disk_space",
        Reach = "reach",
        Infiniband = "infiniband",
        Versions = "versions",
        Certificates = "certificates",
        Directory = "directory",
        Scheduler = "scheduler",
        TestJob = "test_job",
        Health = "health",
        /// Not run: agents report it.
        Fitness = "fitness",
    }
}

words! {
    /// The worst comes first.
    Verdict {
        Failed = "failed",
        Warning = "warning",
        Passed = "passed",
        Skipped = "skipped",
    }
}

/// The latest result of one check in one place.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Finding {
    pub check: String,
    /// Empty for the head itself.
    pub cluster: String,
    /// Empty for the head, or for a cluster as a whole.
    pub node: String,
    pub verdict: Verdict,
    pub detail: String,
    /// Whether it has taken its node out of service.
    pub drained: bool,
    /// What to do about a failure or a warning.
    pub remedy: String,
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct FindingFilter {
    pub check: Option<String>,
    pub cluster: Option<String>,
    pub node: Option<String>,
    /// This or worse.
    #[param(inline)]
    pub verdict: Option<Verdict>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Check {
    pub name: String,
    pub purpose: String,
    pub remedy: String,
    pub running: bool,
    pub failed: u32,
    pub warnings: u32,
    pub passed: u32,
    /// Null if it has never run.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub at: Option<Timestamp>,
}

/// A check of the site's own. It passes on a node if it exits with 0 there.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SiteCheck {
    pub name: String,
    pub script: String,
    /// What to do when it fails.
    pub remedy: String,
    /// Only on the nodes of this group or partition. Empty for all.
    pub group: String,
    /// The OS account that runs it, which the agents must allow.
    pub account: String,
}

impl Check {
    pub fn verdict(&self) -> Option<Verdict> {
        let counts =
            [(self.failed, Verdict::Failed), (self.warnings, Verdict::Warning), (self.passed, Verdict::Passed)];
        self.at.map(|_| counts.into_iter().find(|(count, _)| *count > 0).map_or(Verdict::Skipped, |(_, worst)| worst))
    }
}

impl Builtin {
    pub fn purpose(self) -> &'static str {
        match self {
            Self::Clock => "Each node's clock agrees with the head's.",
            Self::Names => "Each node's host name resolves, on itself and on the next node.",
            Self::Accounts => "People have the same uid and gid on every node.",
            Self::SharedFolders => "Every node sees the same shared folders, and can write there.",
            Self::DiskSpace => "The disks of the nodes and the head have room.",
            Self::Reach => "Each node reaches the next one, and quickly.",
            Self::Infiniband => "InfiniBand ports that have a cable are active.",
            Self::Versions => "The agents have the head's version.",
            Self::Certificates => "No certificate is about to expire.",
            Self::Directory => "Every server of the directory answers, and has the groups of the roles.",
            Self::Scheduler => "Slurm answers, and has set no node down by itself.",
            Self::TestJob => "A real job starts and finishes.",
            Self::Health => "The health check of each node's template passes.",
            Self::Fitness => "No agent has reported a job that it cannot kill, or launches that keep failing.",
        }
    }

    pub fn remedy(self) -> &'static str {
        match self {
            Self::Clock => "Run chrony or systemd-timesyncd on the node and on the head, against the same time server.",
            Self::Names => "Add the name, with the node's real address, to DNS or to /etc/hosts on every node.",
            Self::Accounts => {
                "Compare `getent passwd NAME` on the nodes. Let all take their accounts from one directory, or correct /etc/passwd."
            }
            Self::SharedFolders => {
                "Mount the same file system at that path on the node, read-write, and check its quota."
            }
            Self::DiskSpace => {
                "Free space on that disk or enlarge it. `du -xh -d 2 MOUNT | sort -h` shows what fills it."
            }
            Self::Reach => {
                "Check the cable, the switch and the route, and let the nodes' firewalls pass TCP between nodes."
            }
            Self::Infiniband => "Reseat the cable, check with `ibstat`, and see that a subnet manager runs.",
            Self::Versions => "Copy the head's binary to the node and restart its agent. Running jobs go on.",
            Self::Certificates => {
                "Replace the file and restart the head. An agent renews its own certificate as soon as it connects."
            }
            Self::Directory => {
                "Run `nodehouse directory check` on the head, and see to the server or the setting that it names."
            }
            Self::Scheduler => "Read slurmctld's log. Once a node is mended, bring it online.",
            Self::TestJob => "Open the job, whose page says why it failed or waits.",
            Self::Health => "Mend what the script names. The node comes back online by itself once it passes.",
            Self::Fitness => "Read the node's log, and reboot it if a process cannot be killed. Then resume it.",
        }
    }
}
