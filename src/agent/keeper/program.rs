//! What is run for a task: bash with its command, or an interpreter with its script.
//! The keeper reads the `#!` line itself, so a script may lie on a file system that forbids execution.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::environment::Variables;
use crate::agent::os::cause;
use crate::link::secret;
use crate::model::os_text;
use crate::model::spec::TaskSpec;

pub struct Program {
    interpreter: PathBuf,
    argument: Option<OsString>,
    /// Deleted with this value.
    script: Option<PathBuf>,
}

pub fn bash() -> &'static Path {
    let places = ["/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash"].map(Path::new);
    places.into_iter().find(|path| path.exists()).unwrap_or(Path::new("/bin/sh"))
}

impl Program {
    /// An error is a sentence for the user.
    pub fn prepare(spec: &TaskSpec, variables: &Variables, node: &str) -> Result<Self, String> {
        if spec.script.is_empty() {
            return Ok(Self { interpreter: bash().into(), argument: Some("-c".into()), script: None });
        }
        let text = os_text::decode(&spec.script);
        let own_folder = variables.get(OsStr::new("TMPDIR")).map(Path::new).filter(|folder| folder.is_absolute());
        let script =
            own_folder.and_then(|folder| save(folder, &text).ok()).map_or_else(|| save(Path::new("/tmp"), &text), Ok);
        let script = script.map_err(|error| {
            format!("The script cannot be saved in /tmp on {node}: {}. Set TMPDIR to another folder.", cause(&error))
        })?;
        let (interpreter, argument) = shebang(&spec.script).unzip();
        Ok(Self {
            interpreter: interpreter.map_or_else(|| bash().into(), |path| os_text::decode(path).into()),
            argument: argument.flatten().map(os_text::decode),
            script: Some(script),
        })
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(&self.interpreter);
        command.args(&self.argument);
        match &self.script {
            Some(script) => command.arg(script),
            None => command.arg(os_text::decode(line)),
        };
        command
    }

    /// Why the interpreter did not start, as a sentence.
    pub fn explain(&self, error: &io::Error, node: &str) -> String {
        let interpreter = self.interpreter.display();
        match error.kind() {
            io::ErrorKind::NotFound => format!("The interpreter {interpreter} does not exist on {node}."),
            io::ErrorKind::ArgumentListTooLong => format!("The command and its environment are too large for {node}."),
            _ => format!("The interpreter {interpreter} cannot be run on {node}: {}.", cause(error)),
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.script.as_ref().map(std::fs::remove_file);
    }
}

fn save(folder: &Path, text: &OsStr) -> io::Result<PathBuf> {
    let path = folder.join(format!("nodehouse-script-{}", &secret::generate()[..12]));
    let mut file = File::options().write(true).create_new(true).mode(0o700).open(&path)?;
    file.write_all(text.as_bytes()).inspect_err(|_| drop(std::fs::remove_file(&path)))?;
    Ok(path)
}

/// The interpreter and, as the kernel has it, all the rest of the line as one argument.
fn shebang(script: &str) -> Option<(&str, Option<&str>)> {
    let line = script.lines().next()?.strip_prefix("#!")?.trim();
    match line.split_once([' ', '\t']) {
        Some((interpreter, argument)) => Some((interpreter, Some(argument.trim_start()))),
        None => (!line.is_empty()).then_some((line, None)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_line_is_read_as_the_kernel_reads_it() {
        assert_eq!(shebang("#!/bin/sh\necho"), Some(("/bin/sh", None)));
        assert_eq!(shebang("#! /usr/bin/env \t-S perl -w \r\n"), Some(("/usr/bin/env", Some("-S perl -w"))));
        assert_eq!([shebang("#!\necho"), shebang("echo\n#!/bin/sh")], [None, None]);
    }
}
