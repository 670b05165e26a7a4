//! `nodehouse completions` and `nodehouse man`. Both are made from the commands' own help.

use std::any::TypeId;
use std::path::Path;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap::builder::PossibleValuesParser;

use super::Command;
use super::clients::print;
use crate::model::alert::AlertKind;
use crate::model::attempt::AttemptState;
use crate::model::command::Signal;
use crate::model::job::JobState;
use crate::model::log::{LogSource, Severity};
use crate::model::node::{Health, NodeRole, NodeState};
use crate::model::person::Role;
use crate::model::priority::{self, Priority};
use crate::model::report::Grouping;
use crate::model::spec::Unit;
use crate::service::people::search::Attention;

pub fn completions(shell: clap_complete::Shell) -> Result<()> {
    let (mut command, mut script) = (Command::command(), Vec::new());
    command.build();
    offer_words(&mut command);
    clap_complete::generate(shell, &mut command, "nodehouse", &mut script);
    print(script)
}

/// These types read themselves, in more spellings than one, so clap does not know their words.
fn offer_words(command: &mut clap::Command) {
    macro_rules! words_of {
        ($($kind:ident),*) => { vec![$((TypeId::of::<$kind>(), Vec::from_iter($kind::ALL.iter().map(|it| it.as_str())))),*] };
    }
    let mut kinds = words_of!(
        AlertKind,
        AttemptState,
        Attention,
        Grouping,
        Health,
        JobState,
        LogSource,
        NodeRole,
        NodeState,
        Role,
        Severity,
        Signal,
        Unit
    );
    kinds.push((TypeId::of::<Priority>(), priority::NAMES.to_vec()));
    *command = std::mem::take(command).mut_args(|arg| {
        match kinds.iter().find(|(kind, _)| arg.get_value_parser().type_id() == *kind) {
            Some((_, words)) => arg.value_parser(PossibleValuesParser::new(words.clone())),
            None => arg,
        }
    });
    command.get_subcommands_mut().for_each(offer_words);
}

pub fn pages(dir: &Path) -> Result<()> {
    let written = std::fs::create_dir_all(dir).and_then(|()| clap_mangen::generate_to(Command::command(), dir));
    written.with_context(|| format!("cannot write into {}", dir.display()))
}
