//! The options of sbatch, and reading words as `getopt_long` does, also for Slurm's other commands.

use std::iter::Peekable;
use std::sync::LazyLock;

use super::lines::{COMMAND_LINE, Word, place};
use crate::model::shorten;

/// What the built-in scheduler does about an option.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Support {
    Honoured,
    /// The job does the same work without it.
    Ignored,
    /// Without it, the job would run at the wrong time or place, or lack what it needs. The text follows
    /// "the built-in scheduler".
    Refused(&'static str),
}

/// All of Slurm 22.05's, and those that later releases added. `A/account=` has a short form and
/// needs a value; `nice?` may have one, but only in the same word.
const OPTIONS: [(Support, &str); 7] = [
    (
        Support::Honoured,
        "A/account= a/array= b/begin= D/chdir= comment= C/constraint= cpus-per-gpu= c/cpus-per-task= d/dependency= e/error= x/exclude= \
         exclusive? export= G/gpus= gpus-per-node= gpus-per-task= gres= H/hold i/input= J/job-name= L/licenses= \
         kill-on-invalid-dep= mail-type= mail-user= mem= mem-per-cpu= mem-per-gpu= mincpus= no-requeue w/nodelist= N/nodes= n/ntasks= ntasks-per-node= \
         open-mode= o/output= p/partition= requeue reservation= signal= tasks-per-node= t/time= wckey=",
    ),
    (
        Support::Ignored,
        "acctg-freq= batch= cluster-constraint= consolidate-segments context= contiguous S/core-spec= \
         cores-per-socket= cpu-freq= deadline= delay-boot= m/distribution= extra= \
         B/extra-node-info= get-user-env? gpu-bind= gpu-freq= gres-flags= hint= ignore-pbs \
         mcs-label= mem-bind= network= nice? k/no-kill? \
         ntasks-per-core= ntasks-per-gpu= ntasks-per-socket= ntasks-per-tres= oom-kill-step? O/overcommit \
         s/oversubscribe parsable power= prefer= priority= profile= propagate? q/qos= Q/quiet reboot \
         resv-ports? segment= sockets-per-node= spread-job stepmgr switches= thread-spec= threads-per-core= \
         time-min= tmp= tres-bind= use-min-nodes v/verbose W/wait wait-all-nodes= wrap=",
    ),
    (Support::Refused("hands out only GPUs, by the node or the process"), "gpus-per-socket= tres-per-task= bb= bbf="),
    (Support::Refused("reads no file for a job's nodes or variables"), "F/nodefile= export-file="),
    (Support::Refused("starts no containers"), "container= container-id="),
    (Support::Refused("runs a job only as its owner, on its own cluster"), "uid= gid= cluster= M/clusters="),
    (Support::Refused("would run the job, which sbatch then does not"), "test-only h/help usage V/version"),
];

const ALIASES: [(&str, &str); 2] = [("tasks-per-node", "ntasks-per-node"), ("cluster", "clusters")];
/// These are for the command itself, so they ask nothing of a job that came through it.
pub const OF_THE_COMMAND: [&str; 7] = ["test-only", "parsable", "quiet", "verbose", "wait", "wrap", "clusters"];

#[derive(Clone, Debug)]
pub struct Known {
    pub name: &'static str,
    pub support: Support,
    short: Option<char>,
    takes: Takes,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Takes {
    Nothing,
    Maybe,
    Value,
}

pub static KNOWN: LazyLock<Vec<Known>> = LazyLock::new(|| table(&OPTIONS));

/// Of two with one name or letter, the first counts.
pub fn table(options: &[(Support, &'static str)]) -> Vec<Known> {
    let known = |support, entry: &'static str| {
        let (short, long) = entry.split_once('/').unwrap_or(("", entry));
        let name = long.trim_end_matches(['=', '?']);
        let takes = match &long[name.len()..] {
            "=" => Takes::Value,
            "?" => Takes::Maybe,
            _ => Takes::Nothing,
        };
        Known { name, support, short: short.chars().next(), takes }
    };
    options.iter().flat_map(|(support, all)| all.split_whitespace().map(|entry| known(*support, entry))).collect()
}

impl Known {
    /// Whether it can be written with `=`.
    pub fn takes_value(&self) -> bool {
        self.takes != Takes::Nothing
    }

    /// What follows it in a list of options.
    pub fn usage(&self) -> String {
        let short = self.short.map(|letter| format!("-{letter}, ")).unwrap_or_default();
        format!("{short}--{}{}", self.name, ["", "[=…]", "=…"][self.takes as usize])
    }
}

/// What becomes of a word that is no option.
#[derive(Clone, Copy, PartialEq)]
pub enum Operands {
    Refused,
    Anywhere,
    /// It and all that follow are a program and its arguments.
    Last,
}

#[derive(Debug)]
pub struct Directive {
    pub line: u32,
    pub option: &'static Known,
    /// Empty if it has none.
    pub value: String,
}

#[derive(Default)]
pub struct Parsed {
    pub directives: Vec<Directive>,
    /// Options that a site's plug-in may add, each with its line.
    pub unknown: Vec<(u32, String)>,
    /// What ended the reading.
    pub fault: Option<String>,
    pub operands: Vec<String>,
    known: &'static [Known],
}

type Words = Peekable<std::vec::IntoIter<Word>>;

impl Parsed {
    pub fn of_arguments(known: &'static [Known], arguments: &[String], operands: Operands) -> Self {
        Self::of(
            known,
            arguments.iter().map(|text| Word { line: COMMAND_LINE, text: text.clone() }).collect(),
            operands,
        )
    }

    pub(super) fn of(known: &'static [Known], words: Vec<Word>, operands: Operands) -> Self {
        let (mut parsed, mut words) = (Self { known, ..Self::default() }, words.into_iter().peekable());
        while let Some(Word { line, text }) = words.next() {
            let outcome = match (text.strip_prefix("--"), text.strip_prefix('-')) {
                (Some(""), _) | (None, Some("") | None) if operands == Operands::Refused => Err(stray(&text)),
                (Some(""), _) | (None, Some("") | None) => {
                    let is_last = text == "--" || operands == Operands::Last;
                    parsed.operands.extend(Some(text).filter(|text| text != "--"));
                    parsed.operands.extend(std::iter::from_fn(|| words.next_if(|_| is_last)).map(|word| word.text));
                    Ok(())
                }
                (Some(long), _) => parsed.long(line, long, &mut words),
                (None, Some(letters)) => parsed.short(line, letters, &mut words),
            };
            if let Err(fault) = outcome {
                parsed.fault = Some(format!("{}: {fault}", place(line)));
                break;
            }
        }
        parsed
    }

    /// A name may be cut short, as long as only one option begins so.
    fn long(&mut self, line: u32, text: &str, words: &mut Words) -> Result<(), String> {
        let (name, value) = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value)));
        let mut matches: Vec<_> =
            self.known.iter().filter(|known| !name.is_empty() && known.name.starts_with(name)).collect();
        if let Some(exact) = matches.iter().find(|known| known.name == name) {
            matches = vec![exact];
        }
        match matches[..] {
            [] => self.skip(line, &format!("--{name}"), value.is_some(), words),
            [option] if option.takes == Takes::Nothing && value.is_some() => {
                return Err(format!("--{} takes no value.", option.name));
            }
            [option] => self.take(line, option, value, words)?,
            _ => {
                let names: Vec<_> = matches.iter().map(|known| format!("--{}", known.name)).collect();
                return Err(format!("--{name} could mean any of {}. Write it in full.", names.join(", ")));
            }
        }
        Ok(())
    }

    fn short(&mut self, line: u32, letters: &str, words: &mut Words) -> Result<(), String> {
        // sbatch takes this for -m with the value "em=4G", and then refuses that.
        if let Some((name, _)) =
            letters.split_once('=').filter(|(name, _)| self.known.iter().any(|it| it.name == *name))
        {
            return Err(format!("-{name} needs two dashes."));
        }
        let mut letters = letters.chars();
        while let Some(letter) = letters.next() {
            let rest = Some(letters.as_str()).filter(|rest| !rest.is_empty());
            match self.known.iter().find(|known| known.short == Some(letter)) {
                Some(option) if option.takes == Takes::Nothing => self.take(line, option, None, words)?,
                Some(option) => return self.take(line, option, rest, words),
                None => {
                    self.skip(line, &format!("-{letter}"), rest.is_some(), words);
                    break;
                }
            }
        }
        Ok(())
    }

    /// A missing value is the next word, even on the next line.
    fn take(&mut self, line: u32, known: &'static Known, value: Option<&str>, words: &mut Words) -> Result<(), String> {
        let value = match value {
            None if known.takes == Takes::Value => {
                words.next().ok_or_else(|| format!("--{} needs a value.", known.name))?.text
            }
            value => value.unwrap_or_default().into(),
        };
        let is_the_same = |other: &&Known| ALIASES.contains(&(known.name, other.name));
        self.directives.push(Directive { line, option: self.known.iter().find(is_the_same).unwrap_or(known), value });
        Ok(())
    }

    /// A plain word after an unknown option is taken to be its value.
    fn skip(&mut self, line: u32, option: &str, has_value: bool, words: &mut Words) {
        words.next_if(|next| !has_value && next.line == line && !next.text.starts_with('-'));
        self.unknown.push((line, shorten(option, 70)));
    }
}

fn stray(word: &str) -> String {
    let advice = match word.starts_with(|c: char| c.is_ascii()) {
        true => "Put no space around =, quote a value that holds spaces, and begin a comment with #.",
        false => "If it was copied from a document, type its dashes, quotes and spaces again.",
    };
    format!("{:?} is not an option. {advice}", shorten(word, 70))
}
