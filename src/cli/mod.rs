//! The commands. Nothing here starts a thread or a runtime before it knows which command runs:
//! the launcher must be alone in its process, and agents, keepers and workers must stay small.

mod backup;
mod clients;
mod config;
mod directory;
mod head;
mod links;
mod manuals;
mod simulate;
mod up;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::Parser;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::prelude::*;

use crate::agent;

/// A web portal, administration console and scheduler for compute clusters
#[derive(Parser)]
#[command(name = "nodehouse", version, defer = true, after_help = "To try it on this machine: nodehouse up")]
enum Command {
    /// Run a whole cluster on this machine, with no root and no settings
    Up(up::Options),
    /// Run the head of a cluster
    Serve(head::ServeOptions),
    /// Run a node's agent
    Agent(agent::Options),
    /// Print a link that signs the administrator in once; run it on the head
    AdminLink(head::Place),
    /// Print an API token of the administrator that is good for an hour; run it on the head
    AdminToken(head::Place),
    /// Write all that the head has stored to one file, also while it runs; run it on the head
    Backup(backup::Options),
    /// Fill a new data folder or database from a backup; run it on the head
    Restore(backup::Options),
    /// Check the settings of a head or an agent
    #[command(subcommand)]
    Config(config::Command),
    /// Check the head's settings for its directory; run it on the head
    #[command(subcommand)]
    Directory(directory::Command),
    /// Replay a trace of jobs through the scheduler, and say how long they would have waited
    Simulate(simulate::Options),
    /// Link HPC Pack's and Slurm's commands to this program, in a folder for the PATH
    #[command(after_help = links::listing())]
    Links {
        /// The folder for the links, which is made if it is missing
        dir: std::path::PathBuf,
    },
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write a manual page for each command into a folder, such as /usr/local/share/man/man1
    Man {
        /// The folder for the pages, which is made if it is missing
        dir: std::path::PathBuf,
    },
    /// Inside a job, carry connections to its app from a login node
    #[command(hide = true)]
    Relay { folder: std::path::PathBuf },
    #[command(flatten)]
    Client(clients::Command),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let mut args = Vec::from_iter(std::env::args_os());
    if let Some((name, program)) = args.first().and_then(|path| links::program_at(path)) {
        return program(name, &args[1..]).unwrap_or_else(|error| complain(name, &error));
    }
    // Only agents run these, and their further arguments are a title for `ps`.
    if let Some(word) = std::env::args_os().nth(1).filter(|word| word == "launch" || word == agent::FORKER_COMMAND) {
        return agent::launch(word == agent::FORKER_COMMAND);
    }
    if args.first().is_some_and(|name| std::path::Path::new(name).ends_with(agent::RSH_NAME)) {
        args.splice(..1, ["nodehouse".into(), "rsh".into()]);
    }
    let outcome = match Command::parse_from(args) {
        Command::Up(options) => logged(|| head::run(up::up(options))),
        Command::Serve(options) => logged(|| head::run(head::serve(options))),
        Command::Agent(options) => logged(|| agent::run(options)),
        Command::AdminLink(options) => head::run(head::admin_link(options)),
        Command::AdminToken(options) => head::run(head::admin_token(options)),
        Command::Backup(options) => head::run(backup::backup(options)),
        Command::Restore(options) => head::run(backup::restore(options)),
        Command::Config(command) => head::run(config::run(command)),
        Command::Directory(command) => head::run(directory::run(command)),
        Command::Simulate(options) => simulate::run(options),
        Command::Links { dir } => links::make(&dir),
        Command::Completions { shell } => manuals::completions(shell),
        Command::Man { dir } => manuals::pages(&dir),
        Command::Relay { folder } => agent::run_relay(&folder),
        Command::Client(command) => clients::run(command),
    };
    outcome.map_or_else(|error| complain("nodehouse", &error), |()| ExitCode::SUCCESS)
}

fn complain(program: &str, error: &anyhow::Error) -> ExitCode {
    eprintln!("{program}: {}", clients::harmless(&format!("{error:#}")));
    ExitCode::FAILURE
}

fn logged(daemon: impl FnOnce() -> anyhow::Result<()>) -> anyhow::Result<()> {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "error,nodehouse=info".into());
    let log = tracing_subscriber::fmt::layer().with_target(false).with_writer(std::io::stderr);
    let log = log.with_ansi(std::io::stderr().is_terminal()).log_internal_errors(false).with_filter(filter);
    tracing_subscriber::registry().with(log).with(crate::link::log::layer()).init();
    daemon()
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    /// A line for it and for each below it, without help texts, since wording is no promise.
    fn described(command: &clap::Command, above: &str) -> String {
        let arguments = command.get_arguments().filter(|it| it.get_id() != "help").map(|it| {
            let words = it.get_possible_values().into_iter().map(|value| format!("|{}", value.get_name()));
            let words = words.filter(|_| it.get_action().takes_values());
            let defaults =
                it.get_default_values().iter().filter(|it| *it != "false").map(|it| format!("={}", it.display()));
            let short = it.get_short().map(|letter| format!(" -{letter}"));
            let variable = it.get_env().map(|name| format!(" ${}", name.display()));
            let needed = it.is_required_set().then(|| "!".to_owned());
            format!(
                ", {it}{}",
                String::from_iter(needed.into_iter().chain(words).chain(defaults).chain(short).chain(variable))
            )
        });
        let name = format!("{above}{}", command.get_name_and_visible_aliases().join("|"));
        let below = command.get_subcommands().filter(|it| it.get_name() != "help");
        let below = String::from_iter(below.map(|it| described(it, &format!("{name} "))));
        format!("{name}{}\n{below}", String::from_iter(arguments))
    }

    #[test]
    fn the_commands_and_their_flags_are_as_they_were() {
        let mut command = super::Command::command();
        command.build();
        insta::with_settings!({ omit_expression => true }, { insta::assert_snapshot!("commands", described(&command, "")) });
    }
}
