//! Reading `/option:value`.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::formats::hpc_pack::{Properties, values};
use crate::model::typed::parse_list;

/// Those that mean true when they stand alone.
const FLAGS: &str = "all activeheadnode clearexcludednodes detailed exclusive expand faildependenttasks failjobonfailure \
    failontaskfailure force graceful history interleaved lines nofoldercreation notifyoncompletion notifyonstart \
    peekoutput preemptable quiet rerunnable rununtilcanceled s singlenode stdout subdirectories";

/// One command of a program.
pub struct Verb {
    pub name: &'static str,
    /// As help shows them. A last one with `COMMAND` in it takes all that follows.
    pub operands: &'static [&'static str],
    /// Lists of names, with spaces between them.
    pub options: &'static [&'static str],
}

#[derive(Debug, Default)]
pub struct Arguments {
    options: Properties,
    pub operands: Vec<String>,
}

pub fn asks_for_help(word: &str) -> bool {
    ["/?", "-?", "/help", "-help", "--help", "-h"].iter().any(|it| it.eq_ignore_ascii_case(word))
}

impl Verb {
    fn option_names(&self) -> impl Iterator<Item = &'static str> {
        self.options.iter().flat_map(|names| names.split_whitespace()).chain(["scheduler"])
    }

    /// `/stdout` names a file, except where something is fetched.
    fn is_flag(&self, name: &str) -> bool {
        FLAGS.split(' ').any(|it| it == name) && (name != "stdout" || self.name == "get")
    }

    pub fn usage(&self, program: &str) -> String {
        let words = [program, self.name, "[OPTIONS]"].into_iter().chain(self.operands.iter().copied());
        let mut lines = vec![Vec::from_iter(words.filter(|word| !word.is_empty())).join(" "), "   ".into()];
        for name in std::collections::BTreeSet::from_iter(self.option_names()) {
            lines.extend(lines.last().filter(|line| line.len() + name.len() > 76).map(|_| "   ".into()));
            let option = format!(" /{name}{}", if self.is_flag(name) { "" } else { ":" });
            lines.last_mut().into_iter().for_each(|line| line.push_str(&option));
        }
        lines.join("\n") + "\n"
    }

    /// None if they ask for help.
    pub fn read(&self, words: &[String]) -> Result<Option<Arguments>> {
        let command_at = self.operands.iter().position(|operand| operand.contains("COMMAND"));
        let mut given = Arguments::default();
        for word in words {
            let option =
                word.strip_prefix(['/', '-']).filter(|_| command_at.is_none_or(|at| given.operands.len() <= at));
            let Some(option) = option else {
                given.operands.push(word.clone());
                continue;
            };
            let (name, value) = option.split_once(':').map_or((option, None), |(name, value)| (name, Some(value)));
            let name = name.to_ascii_lowercase();
            if asks_for_help(word) {
                return Ok(None);
            } else if self.option_names().any(|known| known == name) {
                let value = value.or(self.is_flag(&name).then_some("true"));
                let value = value.with_context(|| format!("/{name} needs a value, as in /{name}:VALUE"))?;
                given.options.0.push((name, value.into()));
            } else if command_at.is_some() && word.starts_with('/') && (name.contains('/') || Path::new(word).exists())
            {
                given.operands.push(word.clone());
            } else {
                bail!("there is no option /{name} here; /? lists them");
            }
        }
        let needed = self.operands.iter().filter(|operand| !operand.starts_with('[')).nth(given.operands.len());
        needed.map_or(Ok(()), |operand| Err(anyhow!("the {operand} is missing")))?;
        let extra = given.operands.get(self.operands.len()).filter(|_| command_at.is_none());
        ensure!(extra.is_none(), "{:?} is one argument too many", extra.map_or("", String::as_str));
        Ok(Some(given))
    }
}

impl Arguments {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.options.get(name)
    }

    pub fn parsed<T>(&self, name: &str, parse: impl Fn(&str) -> Result<T, String>) -> Result<Option<T>> {
        self.get(name).map(parse).transpose().map_err(|why| anyhow!("/{name}: {why}"))
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.parsed(name, values::flag)? == Some(true))
    }

    pub fn list(&self, name: &str) -> Vec<String> {
        parse_list(self.get(name).unwrap_or_default())
    }

    /// Of every time that it is given, each as `A=1;B=2`.
    pub fn pairs(&self, name: &str) -> Result<Properties> {
        let lists = self.options.0.iter().filter(|(it, _)| it == name);
        let pair = |pair: &str| {
            let (key, value) =
                pair.split_once('=').with_context(|| format!("/{name}: write {pair:?} as NAME=VALUE"))?;
            Ok((key.trim().to_owned(), value.to_owned()))
        };
        lists.flat_map(|(_, list)| list.split(';')).filter(|pair| !pair.trim().is_empty()).map(pair).collect()
    }

    /// The operands from this one on, as a line for bash. As on Windows, a word is a redirection or a variable
    /// unless it has a space. One with a bracket or an apostrophe is plain text there, and stays so.
    pub fn command_line(&self, from: usize) -> Result<Option<String>> {
        let is_text = |word: &str| word.len() > 1 && word.contains(['(', ')', '\'']) && !word.contains("$(");
        let quoted = |word: &String| match word.is_empty() || word.contains(char::is_whitespace) || is_text(word) {
            true => shlex::try_quote(word).map(String::from),
            false => Ok(word.clone()),
        };
        Ok(match self.operands.get(from..).unwrap_or_default() {
            [] => None,
            [line] => Some(line.clone()),
            words => Some(words.iter().map(quoted).collect::<Result<Vec<_>, _>>()?.join(" ")),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ADD: Verb = Verb { name: "add", operands: &["ID", "[COMMAND…]"], options: &["name env exclusive"] };

    fn read(words: &[&str]) -> Result<Arguments> {
        ADD.read(&Vec::from_iter(words.iter().map(|word| word.to_string()))).map(Option::unwrap_or_default)
    }

    #[test]
    fn options_end_where_the_command_begins() {
        let options = ["-Name:a:b", "7", "/env:A=1;B=x=y", "/EXCLUSIVE", "/env:C="];
        let given = read(&[&options[..], &["/bin/echo", "/name:c", "$A", ">", "two words"]].concat()).unwrap();
        assert_eq!((given.get("name"), given.flag("exclusive").unwrap()), (Some("a:b"), true));
        assert_eq!(Vec::from_iter(given.pairs("env").unwrap().0.into_iter().map(|(_, value)| value)), ["1", "x=y", ""]);
        assert_eq!(given.command_line(1).unwrap().unwrap(), "/bin/echo /name:c $A > 'two words'");
        for (words, cause) in
            [(&["7", "/exclusiv", "x"][..], "no option /exclusiv"), (&["7", "/name"], "a value"), (&[], "ID")]
        {
            assert!(read(words).unwrap_err().to_string().contains(cause), "{words:?}");
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn no_words_make_it_panic(words in proptest::collection::vec("(/|-|env|name|[:;=é ?]){0,5}", 0..5)) {
            ADD.read(&words).into_iter().flatten().for_each(|given| _ = (given.pairs("env"), given.command_line(1)));
        }
    }
}
