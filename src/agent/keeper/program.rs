//! What is run for a task: bash with its command, or an interpreter with its script.
//! The keeper reads the `#!` line itself, so a script may lie on a file system that forbids execution.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::environment::Variables;
use super::scratch::Scratch;
use crate::agent::os::cause;
use crate::model::os_text;
use crate::model::spec::TaskSpec;

pub struct Program {
    interpreter: PathBuf,
    argument: Option<OsString>,
    /// With its arguments.
    script: Option<(Scratch, Vec<OsString>)>,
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
        let script = Scratch::save("script", os_text::decode(&spec.script).as_bytes(), variables, node)?;
        let (interpreter, argument) = shebang(&spec.script).unzip();
        Ok(Self {
            interpreter: interpreter.map_or_else(|| bash().into(), |path| os_text::decode(path).into()),
            argument: argument.flatten().map(os_text::decode),
            script: Some((script, spec.arguments.iter().map(|it| os_text::decode(it)).collect())),
        })
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(&self.interpreter);
        command.args(&self.argument);
        match &self.script {
            Some((script, arguments)) => command.arg(&script.0).args(arguments),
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
