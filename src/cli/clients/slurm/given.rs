//! A command's options. Each is used, or named in a warning or a refusal.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::str::FromStr;

use anyhow::{Context, Result};

use super::{VERSION, harmless, say, variable, variables, verbatim};
use crate::formats::sbatch::options::{Directive, KNOWN, Known, Operands, Parsed, Support, table};
use crate::model::hostlist;

pub type Options = &'static [(Support, &'static str)];

const COMMON: &str = "help usage V/version v/verbose M/clusters= cluster=";
/// Those that mean nothing to `srun` and `salloc`.
const ONLY_OF_SBATCH: [&str; 6] = ["array", "wrap", "parsable", "wait", "requeue", "test-only"];

pub struct Given {
    pub program: &'static str,
    pub directives: Vec<Directive>,
    pub operands: Vec<String>,
    used: RefCell<BTreeSet<&'static str>>,
}

impl Given {
    /// None if it only asked for help or the version, which have then been shown.
    pub fn read(program: &'static str, options: Options, args: &[String]) -> Result<Option<Self>> {
        let submits = ["sbatch", "srun", "salloc"].contains(&program);
        let (mut known, common) = (table(options), table(&[(Support::Honoured, COMMON)]));
        let is_shared = |it: &&Known| submits && (program == "sbatch" || !ONLY_OF_SBATCH.contains(&it.name));
        for option in common.iter().chain(KNOWN.iter().filter(is_shared)) {
            if known.iter().all(|own| own.name != option.name) {
                known.push(option.clone());
            }
        }
        let known = &*known.leak();
        let parsed = Parsed::of_arguments(known, args, if submits { Operands::Last } else { Operands::Anywhere });
        let unknown = parsed.unknown.first().map(|(_, option)| format!("unrecognized option '{option}'"));
        let inherited = variables::directives(program, known, &parsed.directives);
        let refusal = |it: &Directive, source: String| match it.option.support {
            Support::Refused(why) => Some(format!("error: --{}{source}: the built-in scheduler {why}", it.option.name)),
            _ => None,
        };
        let refused = parsed.directives.iter().find_map(|it| refusal(it, String::new()));
        let refused = refused.or(inherited.iter().find_map(|(name, it)| refusal(it, format!(", from {name}"))));
        if let Some(fault) = unknown.or(parsed.fault).or(refused) {
            let words = format!("{program}: {fault}\nTry \"{program} --help\" for more information");
            return Err(verbatim(if submits { 255 } else { 1 }, words));
        }
        let directives = inherited.into_iter().map(|(_, it)| it).chain(parsed.directives).collect();
        let given = Self { program, directives, operands: parsed.operands, used: RefCell::default() };
        if given.has("version") {
            return say(&format!("slurm {VERSION}\n")).map(|()| None);
        }
        let is_scontrol = program == "scontrol";
        if given.has("help|usage") || is_scontrol && given.operands == ["help"] {
            let honoured = known.iter().filter(|it| it.support == Support::Honoured);
            let list = String::from_iter(honoured.map(|it| format!("  {}\n", it.usage())));
            let about = "for Nodehouse's built-in scheduler. These options mean what they do in Slurm:";
            let (operands, verbs) = if is_scontrol { (" COMMAND", super::scontrol::USAGE) } else { ("", "") };
            return say(&format!("Usage: {program} [OPTION]…{operands}, {about}\n{list}{verbs}")).map(|()| None);
        }
        given.heed("verbose");
        Ok(Some(given))
    }

    /// The values of all options with one of these names, which have `|` between them.
    pub fn all(&self, names: &str) -> Vec<&str> {
        let found = self.directives.iter().filter(|it| names.split('|').any(|name| name == it.option.name));
        found.inspect(|it| _ = self.used.borrow_mut().insert(it.option.name)).map(|it| it.value.as_str()).collect()
    }

    pub fn get(&self, names: &str) -> Option<&str> {
        self.all(names).pop()
    }

    pub fn has(&self, names: &str) -> bool {
        self.get(names).is_some()
    }

    pub fn or_variable(&self, names: &str, variable_name: &str) -> Option<String> {
        self.get(names).map(String::from).or_else(|| variable(variable_name))
    }

    /// The items between commas. None if it is not given.
    pub fn list(&self, names: &str) -> Option<Vec<&str>> {
        let values = Some(self.all(names)).filter(|all| !all.is_empty())?;
        Some(values.into_iter().flat_map(|value| value.split(',')).filter(|item| !item.is_empty()).collect())
    }

    /// Whether the option is not given, or lists this.
    pub fn admits(&self, names: &str, item: &str) -> bool {
        self.list(names).is_none_or(|items| items.iter().any(|it| it.eq_ignore_ascii_case(item)))
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let parse =
            |text: &str| text.parse().ok().with_context(|| format!("Invalid numeric value {text:?} for --{name}"));
        self.get(name).map(parse).transpose()
    }

    /// The names in an option's host list.
    pub fn nodes(&self, names: &str) -> Result<Option<Vec<String>>> {
        self.get(names).map(|list| hostlist::parse(list).map_err(anyhow::Error::msg)).transpose()
    }

    /// For options that are looked at only for each row, or that ask for what is so anyway.
    pub fn heed(&self, names: &str) {
        self.all(names);
    }

    /// Those that sbatch has too, but for these, as words for it.
    pub fn for_the_job(&self, but: &str) -> Vec<String> {
        let is_of_job = |name| KNOWN.iter().any(|it| it.name == name) && but.split('|').all(|other| other != name);
        let word = |Directive { option, value, .. }: &Directive| {
            self.heed(option.name);
            if option.takes_value() { format!("--{}={value}", option.name) } else { format!("--{}", option.name) }
        };
        self.directives.iter().filter(|it| is_of_job(it.option.name)).map(word).collect()
    }

    pub fn warn_of_unused(&self) {
        let names = BTreeSet::from_iter(self.directives.iter().map(|it| it.option.name));
        let unused = Vec::from_iter(names.difference(&self.used.borrow()).map(|name| format!("--{name}")));
        if !unused.is_empty() {
            self.tell(&format!("warning: The built-in scheduler ignores {}.", unused.join(", ")));
        }
    }

    pub fn tell(&self, words: &str) {
        eprintln!("{}: {}", self.program, harmless(words));
    }

    /// Unless it is to be quiet.
    pub fn inform(&self, words: &str) {
        if !self.has("quiet") {
            self.tell(words);
        }
    }
}
