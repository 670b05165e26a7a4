//! What administrators change from day to day. It lives in the database, not in the TOML file.

use serde::{Deserialize, Serialize};

use super::person::Role;
use super::priority::Priority;
use super::spec::{JobSpec, MAX_MEMORY_MB, MAX_TIME_LIMIT_SECONDS, MIN_MEMORY_MB};
use super::{Invalid, check_between, files, units};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Cores for each run, when a job names none.
    pub default_cores: u32,
    /// Memory for each core, when a job names none. Null gives the cores' share of the node.
    pub default_memory_per_core_mb: Option<u64>,
    /// Null lets a job that names no limit run until it ends.
    pub default_time_limit_seconds: Option<u64>,
    /// The highest priority that people who are not operators may ask for.
    pub highest_user_priority: Priority,
    /// Whether a job must name one of its owner's projects, on a cluster that has any.
    pub require_project: bool,
    /// Where jobs' webhooks may go: `HOST` for the usual ports, or `HOST:PORT`. With none, jobs have no webhooks.
    pub webhook_hosts: Vec<String>,
    /// The time between TERM and KILL when a job is stopped.
    pub cancel_grace_seconds: u64,
    /// Whether users see other people's jobs in lists. They never see their commands or output.
    pub users_see_all_jobs: bool,
    /// Room for output that jobs do not write to files. The oldest goes first.
    pub kept_output_mb: u64,
    /// Room in the log. The oldest lines go first; audit records take no room.
    pub kept_log_lines: u64,
    /// A job is deleted this long after its end. Reports keep its figures. Null keeps jobs for good.
    pub kept_job_seconds: Option<u64>,
    /// Null keeps audit records for good.
    pub kept_audit_seconds: Option<u64>,
    /// Who is told of incidents by mail.
    pub alert_mail: Vec<String>,
    /// A disk that is this full raises an alert.
    pub full_disk_percent: u32,
    /// A queue is stuck when jobs have waited this long with none running.
    pub stuck_queue_seconds: u64,
    /// How often all checks run. Null runs them only when asked.
    pub check_interval_seconds: Option<u64>,
    /// How often the health checks of the nodes' templates run. Null runs them only when asked.
    pub health_check_seconds: Option<u64>,
    /// How much of a cluster the head may drain by itself, but at least one node. 0 drains none.
    pub auto_drain_percent: u32,
    /// The person whom the test job and the check of shared folders run as. Null for whoever asks.
    pub check_user: Option<String>,
    /// Folders that every node should see and be able to write in. `~` is the home of that person.
    pub shared_folders: Vec<String>,
    /// Folders that the file manager offers to everyone who has them. `~`, `{user}` and `{group}` are filled in.
    pub file_places: Vec<String>,
    /// If there are any, the file manager reaches nothing outside these folders. Written as `file_places`.
    pub file_roots: Vec<String>,
    /// Run as the user on a login node. It prints lines of `PATH BYTES BYTE_LIMIT FILES FILE_LIMIT`.
    pub quota_command: Option<String>,
    /// A shell is closed after this long with nobody attached and no output. It keeps the value that it was opened with.
    pub shell_unattended_seconds: u64,
    /// An app is stopped after this long with no use and next to no computing. Null lets it run to its time limit.
    pub app_idle_seconds: Option<u64>,
    /// A sign-in ends after this long without use.
    pub sign_in_idle_seconds: u64,
    /// A sign-in ends this long after it began.
    pub sign_in_limit_seconds: u64,
    /// Those with any of these roles must sign in with a second factor. `user` means everyone.
    pub second_factor_roles: Vec<Role>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            default_cores: 1,
            default_memory_per_core_mb: None,
            default_time_limit_seconds: None,
            highest_user_priority: Priority::HIGHEST,
            require_project: false,
            webhook_hosts: Vec::new(),
            cancel_grace_seconds: 15,
            users_see_all_jobs: true,
            kept_output_mb: 4096,
            kept_log_lines: 2_000_000,
            kept_job_seconds: Some(400 * 86400),
            kept_audit_seconds: Some(800 * 86400),
            alert_mail: Vec::new(),
            full_disk_percent: 90,
            stuck_queue_seconds: 900,
            check_interval_seconds: Some(3600),
            health_check_seconds: Some(300),
            auto_drain_percent: 10,
            check_user: None,
            shared_folders: vec!["~".into()],
            file_places: Vec::new(),
            file_roots: Vec::new(),
            quota_command: None,
            shell_unattended_seconds: 7 * 86400,
            app_idle_seconds: None,
            sign_in_idle_seconds: 8 * 3600,
            sign_in_limit_seconds: 7 * 86400,
            second_factor_roles: Vec::new(),
        }
    }
}

impl Settings {
    pub fn check(&self) -> Result<(), Invalid> {
        const YEAR: u64 = 366 * 86400;
        let (memory, time) = (units::memory, units::duration);
        check_between("default_cores", Some(self.default_cores.into()), 1, 4096, units::grouped)?;
        check_between("default_memory_per_core_mb", self.default_memory_per_core_mb, MIN_MEMORY_MB, 1 << 20, memory)?;
        check_between("default_time_limit_seconds", self.default_time_limit_seconds, 1, MAX_TIME_LIMIT_SECONDS, time)?;
        check_between("cancel_grace_seconds", Some(self.cancel_grace_seconds), 0, 3600, time)?;
        check_between("kept_output_mb", Some(self.kept_output_mb), 16, MAX_MEMORY_MB, memory)?;
        check_between("kept_log_lines", Some(self.kept_log_lines), 1000, 100_000_000, units::grouped)?;
        check_between("kept_job_seconds", self.kept_job_seconds, 7 * 86400, 30 * YEAR, time)?;
        check_between("kept_audit_seconds", self.kept_audit_seconds, 30 * 86400, 30 * YEAR, time)?;
        check_between("full_disk_percent", Some(self.full_disk_percent.into()), 10, 100, units::grouped)?;
        check_between("stuck_queue_seconds", Some(self.stuck_queue_seconds), 1, YEAR, time)?;
        check_between("check_interval_seconds", self.check_interval_seconds, 10, YEAR, time)?;
        check_between("health_check_seconds", self.health_check_seconds, 1, YEAR, time)?;
        check_between("auto_drain_percent", Some(self.auto_drain_percent.into()), 0, 100, units::grouped)?;
        self.check_user.iter().try_for_each(|name| super::check_name("check_user", name))?;
        if self.alert_mail.len() > 20 || self.alert_mail.iter().any(|it| it.parse::<lettre::Address>().is_err()) {
            return Err(Invalid::new("alert_mail", "Name up to 20 mail addresses, such as hpc@example.org."));
        }
        let is_folder = |it: &String| (it == "~" || it.starts_with("~/") || it.starts_with('/')) && !it.contains('\0');
        if self.shared_folders.len() > 20 || !self.shared_folders.iter().all(is_folder) {
            return Err(Invalid::new("shared_folders", "Name up to 20 folders, each beginning with / or ~."));
        }
        let is_host = |it: &String| {
            (1..=260).contains(&it.len()) && it.chars().all(|c| c.is_ascii_alphanumeric() || "._-:[]".contains(c))
        };
        if self.webhook_hosts.len() > 100 || !self.webhook_hosts.iter().all(is_host) {
            let message =
                "List at most 100, each as hooks.example.org or hooks.example.org:8443, with no https:// and no path.";
            return Err(Invalid::new("webhook_hosts", message));
        }
        files::check_site_folders("file_places", &self.file_places)?;
        files::check_site_folders("file_roots", &self.file_roots)?;
        if self.quota_command.as_ref().is_some_and(|command| command.len() > 4096 || command.contains('\0')) {
            return Err(Invalid::new("quota_command", "The command is at most 4,096 bytes of text."));
        }
        check_between("shell_unattended_seconds", Some(self.shell_unattended_seconds), 5, YEAR, time)?;
        check_between("app_idle_seconds", self.app_idle_seconds, 2, YEAR, time)?;
        check_between("sign_in_idle_seconds", Some(self.sign_in_idle_seconds), 120, YEAR, time)?;
        check_between("sign_in_limit_seconds", Some(self.sign_in_limit_seconds), 120, YEAR, time)
    }

    /// Fills in what a job leaves to the site.
    pub fn apply_defaults(&self, spec: &mut JobSpec) {
        spec.priority.get_or_insert(Priority::default().min(self.highest_user_priority));
        if spec.tasks.iter().any(|task| task.time_limit_seconds.is_none()) {
            spec.time_limit_seconds = spec.time_limit_seconds.or(self.default_time_limit_seconds);
        }
        let cores = *spec.cores.get_or_insert(self.default_cores);
        if let (None, Some(per_core)) = (spec.memory_mb, self.default_memory_per_core_mb) {
            let memory_for = |cores: u32| (per_core * u64::from(cores)).min(MAX_MEMORY_MB);
            spec.memory_mb = Some(memory_for(cores));
            for task in &mut spec.tasks {
                task.memory_mb = task.memory_mb.or(task.cores.map(memory_for));
            }
        }
    }
}
