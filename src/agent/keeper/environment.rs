//! The environment of a task: the submitter's or the owner's login environment, then the job's
//! variables, the task's, and those that say which run this is. Nothing comes from the agent but `LANG`.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::Signal;

use super::{Job, batch, hpc_pack, joined, last_login, mpi, program};
use crate::agent::os::account::{Account, DEFAULT_PATH};
use crate::agent::os::check_enterable;
use crate::agent::os::process::Child;
use crate::agent::os::tree::MARK_VARIABLE;
use crate::link::work::{Devices, Grant};
use crate::model::batch::STEPS_VARIABLE;
use crate::model::os_text;
use crate::model::spec::{Environment, TaskSpec};

/// For each try at the login shell.
const LOGIN_PATIENCE: Duration = Duration::from_secs(30);
const MAX_LOGIN_BYTES: usize = 4 << 20;

const BEGIN: &str = "nodehouse-environment-follows";
const END: &str = "NODEHOUSE_ENVIRONMENT_ENDS=1";
/// Tools that work through shell functions, which a child inherits only if they are exported.
/// Exporting every function would make each task parse all of bash-completion.
const EXPORT_TOOLS: &str = "for __nodehouse in module ml _module_raw conda mamba micromamba spack \
    _spack_shell_wrapper pyenv __add_sys_prefix_to_path $(compgen -A function __conda_; compgen -A function __mamba_); \
    do export -f $__nodehouse; done 2>/dev/null;";
/// For an environment that comes from another shell or from the command line, with conda's variables but not its function.
const CONDA_FUNCTION: &str = r#"() { . "${CONDA_EXE%/*/*}/etc/profile.d/conda.sh" && conda "$@"
}"#;
/// These describe the shell or the run that the environment was taken from. The rest of a run's are always set anew.
const NOT_INHERITED: [&str; 7] =
    ["_", "OLDPWD", "SHLVL", "TERM", "NODEHOUSE_VALUE", super::OUT_OF_MEMORY_VARIABLE, STEPS_VARIABLE];

pub type Variables = BTreeMap<OsString, OsString>;

/// What all of a job's tasks start from.
pub struct Base {
    pub variables: Variables,
    /// For the error output of each run.
    pub warning: Option<String>,
}

impl Base {
    pub(super) fn capture(job: &Job) -> Self {
        let (account, mark, given) = (&job.account, &job.charter.mark, job.charter.allocation.base_env.as_ref());
        let login = Login { account, mark, is_unwanted: &|| job.is_stopping() };
        match job.last_login.as_ref().filter(|_| given.is_none()) {
            Some(file) => {
                Self::from_found(account, last_login::reuse_or(file, account, |traces| log_in(&login, traces)))
            }
            None => Self::of(account, given, mark, login.is_unwanted),
        }
    }

    /// The login shell gets `mark`, and is given up once `is_unwanted`.
    pub fn of(account: &Account, given: Option<&Environment>, mark: &str, is_unwanted: &dyn Fn() -> bool) -> Self {
        let found = match given {
            Some(given) => Some(decoded(given).chain(identity(account)).collect()),
            None => log_in(&Login { account, mark, is_unwanted }, false).map(|(variables, _)| variables),
        };
        Self::from_found(account, found)
    }

    fn from_found(account: &Account, found: Option<Variables>) -> Self {
        let warning = found.is_none().then(|| {
            "your login files did not run to their end, so this starts without your login environment".to_owned()
        });
        let mut variables = found.unwrap_or_else(|| bare(account));
        variables.retain(|name, _| !NOT_INHERITED.iter().chain(&hpc_pack::OCCASIONAL).any(|dropped| name == dropped));
        if variables.remove(OsStr::new("NODEHOUSE_NODES")).is_some() {
            mpi::forget(&mut variables);
        }
        if variables.contains_key(OsStr::new("CONDA_EXE")) {
            variables.entry("BASH_FUNC_conda%%".into()).or_insert(CONDA_FUNCTION.into());
        }
        Self { variables, warning }
    }

    /// All but the variables that differ between subtasks.
    pub(super) fn for_grant(&self, job: &Job, task: u32, spec: &TaskSpec, grant: &Grant) -> Variables {
        let allocation = &job.charter.allocation;
        let own = [
            ("NODEHOUSE_JOB_ID", allocation.job_id.to_string()),
            ("NODEHOUSE_JOB_NAME", allocation.job_name.clone()),
            ("NODEHOUSE_CLUSTER", allocation.cluster.clone()),
            ("NODEHOUSE_TASK", task.to_string()),
            ("NODEHOUSE_NODES", joined(grant.hosts.iter().map(|host| &host.name), ",")),
            ("NODEHOUSE_RETRY", grant.retry.map_or(0, |(count, _)| count).to_string()),
        ];
        let mut variables = self.variables.clone();
        spec.batch.iter().for_each(|it| batch::set_variables(&mut variables, job, it, grant));
        variables.extend(decoded(&allocation.env).chain(decoded(&spec.env)));
        let own = own.into_iter().chain(hpc_pack::of_grant(job, task, spec, grant));
        variables.extend(own.map(|(name, value)| (name.into(), os_text::decode(&value))));
        set_place(&mut variables, job, grant.hosts[0].cores, &grant.devices);
        variables
    }
}

/// The variables that say where a process is, and what it has there.
pub(super) fn set_place(variables: &mut Variables, job: &Job, cores: u32, devices: &Devices) {
    for (name, value) in job.charter.place(cores, devices) {
        match value {
            Some(value) => variables.insert(name.into(), os_text::decode(&value)),
            None => variables.remove(OsStr::new(name)),
        };
    }
}

fn identity(account: &Account) -> [(OsString, OsString); 4] {
    [
        ("HOME".into(), account.home.clone().into()),
        ("SHELL".into(), account.shell.clone().into()),
        ("USER".into(), account.name.clone().into()),
        ("LOGNAME".into(), account.name.clone().into()),
    ]
}

/// What a process has before any login file.
pub fn bare(account: &Account) -> Variables {
    let language = std::env::var_os("LANG").map(|language| ("LANG".into(), language));
    identity(account).into_iter().chain([("PATH".into(), DEFAULT_PATH.into())]).chain(language).collect()
}

pub fn decoded(environment: &Environment) -> impl Iterator<Item = (OsString, OsString)> {
    environment.iter().map(|(name, value)| (os_text::decode(name), os_text::decode(value)))
}

pub fn encoded(variables: &Variables) -> Environment {
    variables.iter().map(|(name, value)| (os_text::encode(name), os_text::encode(value))).collect()
}

struct Login<'a> {
    account: &'a Account,
    mark: &'a str,
    is_unwanted: &'a dyn Fn() -> bool,
}

/// First as an interactive shell, since that is where tools such as conda put their set-up. Login files
/// that prompt or start another shell get a second try without, and bash stands in for a shell such as nologin.
/// With `traces`, bash also gives the commands that it ran.
fn log_in(login: &Login, traces: bool) -> Option<(Variables, Option<Vec<u8>>)> {
    let (own, bash) = (login.account.shell.as_path(), program::bash());
    let shells = [Some(own), (own.file_name() != bash.file_name() || !own.exists()).then_some(bash)];
    let mut tries = shells.into_iter().flatten().flat_map(|shell| [(shell, true), (shell, false)]);
    tries.find_map(|(shell, is_interactive)| {
        let trace = (traces && shell.ends_with("bash")).then(trace_file).and_then(Result::ok);
        let mut variables = ask_shell(login, shell, is_interactive, trace.as_ref()).ok()??;
        variables.remove(OsStr::new(MARK_VARIABLE));
        Some((variables, trace.and_then(whole_trace)))
    })
}

/// It lies in memory, so it cannot grow.
fn trace_file() -> io::Result<File> {
    let file = File::from(memfd_create("trace", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
    file.set_len(MAX_LOGIN_BYTES as u64)?;
    rustix::fs::fcntl_add_seals(&file, rustix::fs::SealFlags::GROW)?;
    Ok(file)
}

/// None if the login files turned it off or sent it elsewhere, so that it lacks the shell's last command.
fn whole_trace(file: File) -> Option<Vec<u8>> {
    let mut trace = vec![0; (rustix::fs::tell(&file).ok()? as usize).min(MAX_LOGIN_BYTES)];
    file.read_exact_at(&mut trace, 0).ok()?;
    let last = format!("+ exec /usr/bin/env -0 {END}");
    trace.split(|byte| *byte == b'\n').any(|line| line == last.as_bytes()).then_some(trace)
}

fn ask_shell(login: &Login, shell: &Path, is_interactive: bool, trace: Option<&File>) -> io::Result<Option<Variables>> {
    let Login { account, mark, is_unwanted } = *login;
    if is_unwanted() {
        return Ok(None);
    }
    let name = shell.file_name().unwrap_or_default().to_string_lossy();
    let exports = if name == "bash" { EXPORT_TOOLS } else { "" };
    let (mut reader, writer) = io::pipe()?;
    let mut command = Command::new(shell);
    // A leading dash makes any shell a login shell; csh takes -l only on its own.
    command.arg0(format!("-{name}")).args(is_interactive.then_some("-i")).args(trace.map(|_| "-x"));
    command.arg("-c").arg(format!("{exports} echo {BEGIN}; exec /usr/bin/env -0 {END}"));
    command.env_clear().envs(bare(account)).env("TERM", "dumb").env(MARK_VARIABLE, mark);
    command.current_dir(if check_enterable(&account.home).is_ok() { &account.home } else { Path::new("/") });
    command.stdin(Stdio::null()).stdout(writer);
    command.stderr(trace.map(File::try_clone).transpose()?.map_or_else(Stdio::null, Stdio::from));
    let child = Child::spawn(command)?;

    let (began, mut said, mut chunk) = (Instant::now(), Vec::new(), [0; 16 << 10]);
    let mut has_ended = false;
    while began.elapsed() < LOGIN_PATIENCE && said.len() < MAX_LOGIN_BYTES && !is_unwanted() {
        // What the login files left running may hold the pipe open, so the shell's end is the end.
        if child.wait_for_output(Some(&reader), Some(Duration::from_millis(100))) {
            match reader.read(&mut chunk) {
                Ok(length @ 1..) => said.extend(&chunk[..length]),
                _ => break,
            }
        } else if has_ended {
            break;
        } else {
            has_ended = child.try_wait().is_some();
        }
    }
    let variables = parse(&said);
    if !has_ended {
        if variables.is_none() {
            child.signal_group(Signal::KILL);
        }
        child.wait();
    }
    Ok(variables)
}

fn parse(said: &[u8]) -> Option<Variables> {
    let begin = format!("{BEGIN}\n");
    let start = said.windows(begin.len()).position(|window| window == begin.as_bytes())? + begin.len();
    let mut variables = Variables::new();
    for entry in said[start..].split(|byte| *byte == 0) {
        if entry == END.as_bytes() {
            return Some(variables);
        }
        if let Some(at @ 1..) = entry.iter().position(|byte| *byte == b'=') {
            variables.insert(OsStr::from_bytes(&entry[..at]).into(), OsStr::from_bytes(&entry[at + 1..]).into());
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn noise_around_the_environment_is_ignored(before: Vec<u8>, after: Vec<u8>, value in "[^\0]*") {
            let listing = format!("{BEGIN}\nA={value}\0{END}\0");
            let expected = Variables::from([("A".into(), value.into())]);
            prop_assert_eq!(parse(&[&before, listing.as_bytes(), &after].concat()), Some(expected));
            prop_assert_eq!(parse(&[&before, &listing.as_bytes()[..listing.len() - 2]].concat()), None);
        }
    }
}
