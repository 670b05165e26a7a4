//! Batch scripts. `#SBATCH` lines are read as sbatch reads them, except that a BOM and Windows line ends
//! do no harm, and an unknown option is only a warning, since a site's plug-ins add their own.

mod builtin;
mod headers;
mod lines;
pub mod options;
pub mod paths;
#[cfg(test)]
mod tests;
pub mod values;
mod wishes;

use serde::{Deserialize, Serialize};

pub use self::headers::Headers;
use self::lines::{COMMAND_LINE, Header, place};
use self::options::{Directive, KNOWN, Operands, Parsed};
use self::values::Array;
pub use self::wishes::begin;
use crate::model::spec::unix_text;
use crate::model::{shorten, units};

/// Of one kind, for one script.
const MAX_WARNINGS: usize = 10;
const SIZES: [&str; 3] = ["mem", "mem-per-cpu", "mem-per-gpu"];

/// What a script asks for.
#[derive(Debug, Default)]
pub struct Script {
    /// 0 is no limit.
    pub time_limit_seconds: Option<u64>,
    /// For each node. 0 is all that it has.
    pub memory_mb: Option<u64>,
    pub memory_per_core_mb: Option<u64>,
    pub warnings: Vec<String>,
    /// Why Slurm would refuse it. The rest is then incomplete.
    pub fault: Option<String>,
    /// The last of each option, in the script's order.
    directives: Vec<Directive>,
    array: Option<Array>,
    nodes: Option<u32>,
    tasks: Option<u32>,
    tasks_per_node: Option<u32>,
    cores_per_task: Option<u32>,
    least_cores: Option<u32>,
    appends: bool,
    gives_up: bool,
    second_part: Option<u32>,
    /// Whether it came through `sbatch`.
    has_command_line: bool,
}

/// One `#SBATCH` option, in words.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Ask {
    /// 0 for the command line.
    pub line: u32,
    /// Its long name, such as `--time`.
    pub option: String,
    pub label: String,
    pub value: String,
    /// Whether the job states this outside the script, which then wins.
    pub overridden: bool,
}

impl Script {
    pub fn read(text: &str) -> Self {
        Self::with_options(text, &[])
    }

    /// The words of a command line win over the header.
    pub fn with_options(text: &str, options: &[String]) -> Self {
        let text = unix_text(text);
        let Header { words, second_part, mut warnings, fault } = Header::of(&text);
        let mut parsed = Parsed::of(&KNOWN, words, Operands::Refused);
        let given = Parsed::of_arguments(&KNOWN, options, Operands::Refused);
        parsed.directives.extend(given.directives);
        parsed.unknown.extend(given.unknown);
        warnings.extend(parsed.unknown.iter().take(MAX_WARNINGS).map(|(line, option)| {
            let advice = if option == "--workdir" { " It is now called --chdir." } else { "" };
            let place = place(*line);
            format!("{place}: {option} is an unknown option. Slurm refuses it unless a plug-in adds it.{advice}")
        }));
        let unlisted = parsed.unknown.len().saturating_sub(MAX_WARNINGS);
        warnings.extend((unlisted > 0).then(|| format!("There are {unlisted} more unknown options.")));
        let mut script = Self { warnings, second_part, has_command_line: !options.is_empty(), ..Self::default() };
        script.fault = fault.or(script.add_all(parsed.directives).err()).or(parsed.fault).or(given.fault);
        script
    }

    /// An empty value unsets an option.
    pub fn value(&self, option: &str) -> Option<&str> {
        self.directive(option).map(|it| it.value.as_str()).filter(|value| !value.is_empty())
    }

    /// The line of an option, if the header has it.
    pub fn line_of(&self, option: &str) -> Option<u32> {
        self.directive(option).map(|it| it.line)
    }

    /// Whether its header holds any option that sbatch knows.
    pub fn is_batch(&self) -> bool {
        !self.directives.is_empty() || self.second_part.is_some()
    }

    pub fn runs(&self) -> u32 {
        self.array.as_ref().map_or(1, Array::runs)
    }

    pub fn asks(&self) -> Vec<Ask> {
        let ask = |directive: &Directive| {
            let option = format!("--{}", directive.option.name);
            let (label, value) = self.in_words(directive);
            let (label, value) = (label.map_or(option.clone(), String::from), shorten(&value, 200));
            Ask { line: directive.line, option, label, value, overridden: false }
        };
        self.directives.iter().map(ask).collect()
    }

    fn directive(&self, option: &str) -> Option<&Directive> {
        self.directives.iter().find(|it| it.option.name == option)
    }

    fn add_all(&mut self, directives: Vec<Directive>) -> Result<(), String> {
        for directive in directives {
            self.add(&directive).map_err(|wanted| directive.is_not(wanted))?;
            let is_requeue = |it: &Directive| it.option.name.ends_with("requeue");
            let is_memory = |it: &Directive| SIZES.contains(&it.option.name);
            let is_replaced = |it: &Directive| {
                it.option.name == directive.option.name
                    || is_requeue(it) && is_requeue(&directive)
                    || is_memory(it)
                        && is_memory(&directive)
                        && it.line > directive.line
                        && directive.line == COMMAND_LINE
            };
            self.directives.retain(|earlier| !is_replaced(earlier));
            self.directives.push(directive);
        }
        self.memory_mb = self.memory_mb.filter(|_| self.directive("mem").is_some());
        self.memory_per_core_mb = self.memory_per_core_mb.filter(|_| self.directive("mem-per-cpu").is_some());
        // Unlike the others, an array that a later one replaces is never looked at.
        let array = self.directive("array").filter(|it| !it.value.is_empty());
        self.array = array.map(|it| values::array(&it.value).map_err(|wanted| it.is_not(wanted))).transpose()?;
        let sizes: Vec<_> = SIZES.iter().filter_map(|it| self.directive(it)).collect();
        if let [one, other, ..] = sizes[..] {
            let (line, one, other) = (one.line.max(other.line), one.option.name, other.option.name);
            return Err(format!("{}: --{one} and --{other} exclude each other. Keep one.", place(line)));
        }
        let literal =
            self.directives.iter().filter(|it| it.value.contains('$') && it.line != COMMAND_LINE).take(MAX_WARNINGS);
        self.warnings.extend(literal.map(|Directive { line, option, .. }| {
            format!("Line {line}: the $ in --{} stays as it is; #SBATCH expands no variables.", option.name)
        }));
        Ok(())
    }

    fn add(&mut self, Directive { option, value, .. }: &Directive) -> Result<(), &'static str> {
        match option.name {
            "time" => self.time_limit_seconds = Some(values::time(value)?),
            "mem" => self.memory_mb = Some(values::memory(value)?),
            "mem-per-cpu" => self.memory_per_core_mb = Some(values::memory(value)?),
            "nodes" => self.nodes = Some(values::nodes(value)?),
            "ntasks" => self.tasks = Some(values::count(value)?),
            "ntasks-per-node" => self.tasks_per_node = Some(values::count(value)?),
            "cpus-per-task" => self.cores_per_task = Some(values::count(value)?),
            "mincpus" => self.least_cores = Some(values::count(value)?),
            "open-mode" => self.appends = values::appends(value)?,
            "kill-on-invalid-dep" => self.gives_up = values::yes_or_no(value)?,
            "cpus-per-gpu" => _ = values::count(value)?,
            "time-min" => _ = values::time(value)?,
            "mem-per-gpu" | "tmp" => _ = values::memory(value)?,
            _ => {}
        }
        Ok(())
    }

    fn in_words(&self, Directive { option, value, .. }: &Directive) -> (Option<&'static str>, String) {
        let amount = |amount: Option<u64>, if_zero: &str, show: fn(u64) -> String| {
            amount.filter(|amount| *amount > 0).map_or(if_zero.into(), show)
        };
        let runs = |array: &Array| {
            let at_once = array.at_once.map(|most| format!(", {} at a time", units::grouped(most)));
            format!("{}{}", units::count(array.runs(), "run"), at_once.unwrap_or_default())
        };
        let (label, words) = match option.name {
            "time" => ("Time limit", Some(amount(self.time_limit_seconds, "None", units::exact_duration))),
            "mem" => ("Memory", Some(amount(self.memory_mb, "All of the node's", units::memory))),
            "mem-per-cpu" => ("Memory a core", Some(amount(self.memory_per_core_mb, "All there is", units::memory))),
            "array" => ("Array", self.array.as_ref().map(runs)),
            "requeue" => ("Rerunnable", Some("Yes".into())),
            "no-requeue" => ("Rerunnable", Some("No".into())),
            "job-name" => ("Name", None),
            "account" => ("Account", None),
            "partition" => ("Partition", None),
            "nodes" => ("Nodes", None),
            "ntasks" => ("Processes", None),
            "ntasks-per-node" => ("Processes a node", None),
            "cpus-per-task" => ("Cores a process", None),
            "chdir" => ("Working folder", None),
            "output" => ("Output file", None),
            "error" => ("Error file", None),
            _ => return (None, value.clone()),
        };
        (Some(label), words.unwrap_or_else(|| value.clone()))
    }
}

impl Directive {
    fn is_not(&self, wanted: &str) -> String {
        format!("{}, --{}: {:?} is not {wanted}.", place(self.line), self.option.name, shorten(&self.value, 70))
    }
}
