//! Who may do what. What a person does gets its audit record from a permit, so it cannot skip the check.

use jiff::Timestamp;

use super::{Error, Result};
use crate::model::job::Job;
use crate::model::person::{AuditRecord, Door, Person, Role, Source, complete_roles};
use crate::model::words;

/// Someone who has proved who they are. Only this folder can make one.
#[derive(Clone, Debug)]
pub struct Caller {
    pub person: Person,
    pub door: Door,
    /// A network address, or the node that vouched.
    pub origin: String,
    /// The sign-in or the token that they came with.
    pub(super) credential: Option<i64>,
}

words! {
    Action {
        SignIn = "person.sign_in",
        SignOut = "person.sign_out",
        ChangeOwnPassword = "person.change_password",
        ManageSecondFactor = "person.second_factor",
        ManageSshKeys = "person.ssh_keys",
        ViewCluster = "cluster.view",
        /// Of everyone's use, and the figures for a monitoring system.
        ReadReports = "report.read",
        SubmitJob = "job.submit",
        /// Making one's own job without submitting it, and changing it until then.
        ConfigureJob = "job.configure",
        /// State and reason, also of jobs that the site hides from users.
        ViewJob = "job.view",
        /// Commands, environment and output.
        ReadJob = "job.read",
        CancelJob = "job.cancel",
        RequeueJob = "job.requeue",
        /// And release.
        HoldJob = "job.hold",
        SignalJob = "job.signal",
        ChangeJob = "job.change",
        FinishJob = "job.finish",
        /// To one's own job.
        AddTasks = "job.add_tasks",
        UseAnyReservation = "job.use_any_reservation",
        /// All limits, reservations, projects and job templates, and not only one's own.
        ViewPolicy = "policy.view",
        ChangePolicy = "policy.change",
        /// In one's own job, on one of its nodes.
        StartStep = "job.step",
        /// Above the site's limit for users.
        RaisePriority = "job.raise_priority",
        /// One's own.
        ReadFiles = "file.read",
        ChangeFiles = "file.change",
        ManageTokens = "token.manage",
        OpenShell = "shell.open",
        /// Also on a compute node, outside any job.
        OpenShellAnywhere = "shell.open_anywhere",
        CloseShell = "shell.close",
        LaunchApp = "app.launch",
        /// And dismiss.
        StopApp = "app.stop",
        InviteNode = "node.invite",
        ApproveNode = "node.approve",
        BringOnline = "node.online",
        TakeOffline = "node.offline",
        ChangeNode = "node.change",
        RemoveNode = "node.remove",
        RebootNode = "node.reboot",
        ProvisionNode = "node.provision",
        ReadProvisioningLog = "node.read_provisioning_log",
        ManageNodeTemplates = "node.templates",
        ManageNodeGroups = "node.groups",
        ImportNodes = "node.import",
        /// Outside any job, and as root where an agent allows it.
        RunOnNodes = "node.run",
        FilesOnNodes = "node.files",
        ViewPools = "pool.view",
        /// Its size, its nodes, its settings and its credential.
        ManagePools = "pool.manage",
        /// For Slurm's resume and suspend programs.
        PowerNodes = "pool.power",
        ActAsOther = "person.act_as",
        ViewPeople = "person.view",
        AddPerson = "person.add",
        ChangePerson = "person.change",
        DeletePerson = "person.delete",
        /// These six only for someone who holds no role but user, and is in no protected group.
        Unlock = "person.unlock",
        ResetPassword = "person.reset_password",
        ClearSecondFactor = "person.clear_second_factor",
        EndSignIns = "person.end_sign_ins",
        Suspend = "person.suspend",
        Resume = "person.resume",
        ManageGroups = "group.manage",
        PublishApps = "app.publish",
        /// One's own.
        KeepTemplates = "template.keep",
        ChangeSettings = "settings.change",
        ReadAudit = "audit.read",
        /// And what the diagnostics found.
        ViewAlerts = "alert.view",
        SilenceAlerts = "alert.silence",
        RunChecks = "check.run",
        ChangeChecks = "check.change",
        PostNotice = "notice.post",
        PauseCluster = "cluster.pause",
    }
}

impl Action {
    /// The roles that allow it, beside `admin`. For a job's actions, owning the job does too.
    fn roles(self) -> &'static [Role] {
        use Action::*;
        match self {
            SignIn | SignOut | ChangeOwnPassword | ViewCluster | SubmitJob | ManageTokens => &[Role::User],
            ReadFiles | ChangeFiles => &[Role::User],
            OpenShell | CloseShell | StartStep => &[Role::User],
            LaunchApp | StopApp => &[Role::User],
            OpenShellAnywhere => &[Role::Admin],
            ReadReports => &[Role::Operator],
            ViewJob => &[Role::Operator, Role::Helpdesk],
            ReadJob | CancelJob | RequeueJob | RaisePriority | BringOnline | TakeOffline | ReadAudit => {
                &[Role::Operator]
            }
            HoldJob | SignalJob | ChangeJob | FinishJob | UseAnyReservation | ViewPolicy => &[Role::Operator],
            AddTasks | ConfigureJob | KeepTemplates => &[Role::User],
            ChangePolicy | PublishApps => &[Role::Admin],
            ViewAlerts | SilenceAlerts | RunChecks => &[Role::Operator],
            ChangeChecks | PostNotice | PauseCluster => &[Role::Admin],
            ManageSecondFactor | ManageSshKeys => &[Role::User],
            ViewPeople | Unlock | ResetPassword | ClearSecondFactor | EndSignIns | Suspend | Resume => {
                &[Role::Helpdesk]
            }
            DeletePerson | ManageGroups | ActAsOther => &[Role::Admin],
            ReadProvisioningLog | ViewPools | PowerNodes => &[Role::Operator],
            ManagePools => &[Role::Admin],
            ImportNodes | RunOnNodes | FilesOnNodes => &[Role::Admin],
            RebootNode | ProvisionNode | ManageNodeTemplates | ManageNodeGroups => &[Role::Admin],
            InviteNode | ApproveNode | ChangeNode | RemoveNode | AddPerson | ChangePerson | ChangeSettings => {
                &[Role::Admin]
            }
        }
    }
}

pub(super) struct Permit<'a> {
    caller: &'a Caller,
    action: Action,
}

impl Caller {
    /// For pages, which offer only what the viewer may use.
    pub fn may(&self, action: Action) -> bool {
        // A node vouches for someone only while they are there, so it cannot be turned into a token or a shell.
        let through_this_door = !(self.door == Door::Node
            && matches!(action, Action::ManageTokens | Action::ManageSshKeys | Action::OpenShell | Action::CloseShell));
        through_this_door && action.roles().iter().any(|role| self.person.may_act_as(*role))
    }

    /// For what is done as a job's OS account, which its owner may have lost since.
    pub(super) fn check_account_of(&self, action: Action, job: &Job) -> Result<()> {
        match self.may(action) || self.person.account.as_ref() == Some(&job.account) {
            true => Ok(()),
            false => Err(Error::Forbidden(format!(
                "Job {} is of the OS account {}, which is no longer yours.",
                job.id, job.account
            ))),
        }
    }

    /// Whether the job is theirs, and runs as the OS account that they have now.
    pub(super) fn runs(&self, job: &Job) -> bool {
        job.belongs_to(&self.person) && self.person.account.as_ref() == Some(&job.account)
    }

    /// `lack` completes "NAME has no OS account".
    pub(super) fn account(&self, lack: &str) -> Result<&str> {
        let name = &self.person.name;
        self.person.account.as_deref().ok_or_else(|| {
            let fix = format!("nodehouse user set {name} --account NAME");
            Error::Conflict(format!(
                "{name} has no OS account{lack}. An administrator can give one on their page in Users, or with: {fix}"
            ))
        })
    }

    pub fn came_with(&self, credential: i64) -> bool {
        self.credential == Some(credential)
    }

    pub fn may_for(&self, action: Action, job: &Job) -> bool {
        job.belongs_to(&self.person) || self.may(action)
    }

    pub(super) fn permit(&self, action: Action) -> Result<Permit<'_>> {
        if self.may(action) {
            return Ok(Permit { caller: self, action });
        }
        let roles = action.roles().iter().map(|role| role.as_str()).collect::<Vec<_>>().join(" or ");
        Err(Error::Forbidden(match self.door {
            Door::Node => {
                "A node's command line can only work with jobs. For this, set NODEHOUSE_URL and NODEHOUSE_TOKEN.".into()
            }
            _ => format!("This needs the {roles} role, which {} does not have.", self.person.name),
        }))
    }

    pub(super) fn permit_for(&self, action: Action, job: &Job) -> Result<Permit<'_>> {
        match self.may_for(action, job) {
            true => Ok(Permit { caller: self, action }),
            false => Err(Error::Forbidden(format!(
                "Job {} belongs to {}. Only its owner and operators may do this.",
                job.id, job.owner
            ))),
        }
    }
}

impl Permit<'_> {
    pub fn audit(&self, message: impl Into<String>) -> AuditRecord {
        AuditRecord {
            at: Timestamp::now(),
            actor: self.caller.person.name.clone(),
            door: self.caller.door,
            origin: self.caller.origin.clone(),
            action: self.action.to_string(),
            message: message.into(),
        }
    }
}

/// Who acts, in the audit trail, when the head does something by itself.
pub(super) fn the_head() -> Caller {
    let (key, display_name, account, disabled) = Default::default();
    let (name, roles) = ("(automatic)".into(), complete_roles([Role::Operator]));
    let person = Person { key, name, display_name, source: Source::Local, roles, account, disabled };
    Caller { person, door: Door::Head, origin: crate::config::host_name(), credential: None }
}

/// Of something that the head ends by itself.
pub(super) fn head_record(action: Action, message: String) -> AuditRecord {
    let (actor, action) = ("(head)".into(), action.to_string());
    AuditRecord { at: Timestamp::now(), actor, door: Door::Head, origin: String::new(), action, message }
}
