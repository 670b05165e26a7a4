//! The job of a launch: the app's script, inside one that prepares its place. The secret is made on the node, so it
//! is in no script and no record.

use crate::model::bash;
use crate::model::spec::{JobSpec, TaskSpec, unix_text};

const PRELUDE: &str = include_str!("prelude.sh");

/// From the owner's home.
pub fn folder_of(id: &str) -> String {
    format!(".nodehouse/launches/{id}")
}

pub fn around(spec: JobSpec, id: &str, base: &str, needs_relay: bool) -> JobSpec {
    let script = wrapped(&unix_text(&spec.script), id, base, needs_relay);
    // A second run would not have what was open in the first.
    let task = TaskSpec { script, rerunnable: false, ..TaskSpec::default() };
    JobSpec { script: String::new(), tasks: vec![task], launch: id.into(), ..spec }
}

/// `#SBATCH` lines stay at the top, and the app's own lines keep their numbers in its errors.
fn wrapped(script: &str, id: &str, base: &str, needs_relay: bool) -> String {
    let (header, body) = bash::split_header(script);
    let body = "\n".repeat(header.lines().count()) + body;
    let (interpreter, directives) =
        header.strip_prefix("#!").and_then(|rest| rest.split_once('\n')).unwrap_or(("bash", header));
    let interpreter = Vec::from_iter(interpreter.split_whitespace().map(bash::word)).join(" ");
    let (folder, relay) = (folder_of(id), if needs_relay { "yes" } else { "" });
    let prelude = PRELUDE.trim_start_matches("#!/bin/bash\n");
    format!(
        "#!/bin/bash\n{directives}launch_folder={folder} needs_relay={relay}\nexport NODEHOUSE_APP_BASE={base}\n{prelude}\n\
         cat >\"$NODEHOUSE_APP_TMP/script.sh\" <<'END-{id}'\n{body}\nEND-{id}\n\
         {interpreter} \"$NODEHOUSE_APP_TMP/script.sh\"\n"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_script_keeps_its_directives_interpreter_line_numbers_and_exit_code_and_leaves_nothing() {
        let script =
            "#!/usr/bin/env bash\n#SBATCH -N 1\necho \"$LINENO $NODEHOUSE_APP_BASE\"; echo $NODEHOUSE_APP_TMP; exit 3";
        let whole = wrapped(script, "7", "/7/", false);
        assert!(whole.starts_with("#!/bin/bash\n#SBATCH -N 1\n") && whole.matches("#SBATCH").count() == 1);

        let home = tempfile::tempdir().unwrap();
        let ran = std::process::Command::new("bash").args(["-c", &whole]).env("HOME", home.path()).output().unwrap();
        let output = String::from_utf8(ran.stdout).unwrap();
        let (first, temporary) = output.trim().split_once('\n').unwrap();
        assert_eq!((first, ran.status.code()), ("3 /7/", Some(3)));
        assert!(!std::path::Path::new(temporary).exists() && !home.path().join(folder_of("7")).exists());
    }
}
