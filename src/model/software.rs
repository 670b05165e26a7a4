//! The software that a job runs in: modules, a conda or virtual environment, and an Apptainer image.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::spec::{MAX_PATH_BYTES, TaskSpec};
use super::{Invalid, bash, shorten};

const MAX_MODULES: usize = 50;

/// Modules are loaded on the node. The environment is activated after them, inside the image if there is one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Software {
    pub modules: Vec<String>,
    /// The folder of a conda or virtual environment.
    pub environment: String,
    /// What `apptainer exec` takes.
    pub image: String,
}

/// What one person can choose from on one cluster.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct SoftwareChoices {
    pub modules: Vec<String>,
    pub environments: Vec<FoundEnvironment>,
    /// Whether Apptainer or Singularity is there, or a module for it.
    pub runs_images: bool,
    pub images: Vec<String>,
    /// Why nothing could be looked for. Empty otherwise.
    pub problem: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FoundEnvironment {
    pub path: String,
    pub is_conda: bool,
}

/// None of these holds a `*`, which a sweep may replace.
const ACTIVATE: &str = r#"if [ ! -d "$environment/conda-meta" ]; then . "$environment/bin/activate"
elif [ "$(type -t conda)" = function ]; then conda activate "$environment"
else
    export CONDA_PREFIX=$environment PATH=$environment/bin:$PATH
    while read -r hook; do . "$hook" </dev/null || :; done < <(find "$environment/etc/conda/activate.d" -regex '.+[.]sh' 2>/dev/null | sort)
fi || exit
"#;
const FIND_RUNTIME: &str = r#"find_runtime() { runtime=$(type -P apptainer || type -P singularity); }
find_runtime || { module load apptainer || module load singularity; find_runtime; } 2>/dev/null ||
    { echo "Neither apptainer nor singularity is on $HOSTNAME." >&2; exit 127; }
"#;
const ENTER: &str = r#""$runtime" exec ${CUDA_VISIBLE_DEVICES:+--nv} ${script:+--bind "$script"} \
    ${NODEHOUSE_APP_DIR:+--bind "$NODEHOUSE_APP_DIR"} ${NODEHOUSE_APP_TMP:+--bind "$NODEHOUSE_APP_TMP"}"#;
/// The signals are for the script, which gets them too, so the shell around it only waits.
const SAVE_SCRIPT: &str = r#"script=$(mktemp) || exit
trap 'rm -f "$script"' EXIT
trap : HUP INT TERM USR1 USR2
"#;

impl Software {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Reads names with space or commas between them, also after a pasted `module load`.
    pub fn parse_modules(text: &str) -> Vec<String> {
        let text = text.replace("module load ", " ").replace(',', " ");
        text.split_whitespace().map(String::from).collect()
    }

    pub fn check(&self) -> Result<(), Invalid> {
        if self.modules.len() > MAX_MODULES {
            return Err(Invalid::new("software.modules", format!("Choose at most {MAX_MODULES} modules.")));
        }
        let is_name = |name: &&String| {
            (1..=200).contains(&name.len())
                && !name.starts_with('-')
                && name.chars().all(|c| c.is_alphanumeric() || "/._-+@:=~".contains(c))
        };
        if let Some(name) = self.modules.iter().find(|name| !is_name(name)) {
            return Err(Invalid::new("software.modules", format!("{:?} is not a module's name.", shorten(name, 70))));
        }
        for (field, path) in [("software.environment", &self.environment), ("software.image", &self.image)] {
            let is_whole = path.is_empty() || path.starts_with('/') || path.starts_with("~/");
            if path.len() > MAX_PATH_BYTES || path.contains(char::is_control) || path.contains('*') {
                return Err(Invalid::new(field, "The path is too long, or holds a line break or a *."));
            }
            if !(is_whole || field == "software.image" && path.contains("://")) {
                return Err(Invalid::new(field, "Give the whole path, which begins with / or ~/."));
            }
        }
        Ok(())
    }

    /// The same task, run inside this software.
    pub fn around(&self, task: TaskSpec) -> TaskSpec {
        match task.script.is_empty() {
            _ if self.is_empty() => task,
            true => TaskSpec { command: self.before(&task.command, "exec "), ..task },
            false => TaskSpec { script: self.around_script(&task.script), ..task },
        }
    }

    /// A script for bash, with the same `#SBATCH` lines.
    pub fn around_script(&self, script: &str) -> String {
        let (header, body) = bash::split_header(script);
        if self.is_empty() || self.image.is_empty() && bash::is_bash(script) {
            return format!("{header}{}", self.before(body, ""));
        }
        let interpreter = script.lines().next().and_then(|line| line.strip_prefix("#!")).unwrap_or("bash").trim();
        let (program, argument) = interpreter.split_once([' ', '\t']).unwrap_or((interpreter, ""));
        let argument = Some(argument.trim()).filter(|it| !it.is_empty()).map(|it| format!(" {}", bash::word(it)));
        let run = format!("{}{} \"$script\"\n", bash::word(program), argument.unwrap_or_default());
        let directives: String = header.split_inclusive('\n').filter(|line| line.starts_with("#SBATCH")).collect();
        let mut end = String::from("END_OF_SCRIPT");
        while script.contains(&end) {
            end.push('_');
        }
        let run = if self.image.is_empty() { run } else { format!("script=$0; exec {run}") };
        let text = script.strip_suffix('\n').unwrap_or(script);
        format!(
            "#!/bin/bash\n{directives}{SAVE_SCRIPT}cat >\"$script\" <<'{end}'\n{text}\n{end}\n{}",
            self.before(&run, "")
        )
    }

    /// `how` is put before the command that enters the image.
    fn before(&self, commands: &str, how: &str) -> String {
        let mut outer = String::new();
        if !self.modules.is_empty() {
            let names = Vec::from_iter(self.modules.iter().map(|name| bash::word(name)));
            outer = format!("module load {} || exit\n", names.join(" "));
        }
        let inner = match self.environment.as_str() {
            "" => commands.to_owned(),
            path => format!("environment={}\n{ACTIVATE}{commands}", bash::path(path)),
        };
        if self.image.is_empty() {
            return outer + &inner;
        }
        // A small image may have no bash.
        let shell = r#"sh -c 'exec "$(command -v bash || echo sh)" -c "$0" "$1"'"#;
        let (image, inner) = (bash::path(&self.image), bash::word(&inner));
        format!("{outer}{FIND_RUNTIME}{how}{ENTER} \\\n    {image} {shell} {inner} \"${{script:-bash}}\"\n")
    }
}
