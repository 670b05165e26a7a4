//! `nodehouse user`.

use std::io::BufRead;

use anyhow::{Context, Result, ensure};

use super::Session;
use super::screen::{Row, joined, text};
use crate::model::person::{Person, Role};
use crate::service::people::{NewPerson, PersonChange};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List local users, and directory users who have used the portal
    List {
        /// Part of a name
        text: Option<String>,
    },
    /// Show someone, or yourself
    #[command(alias = "view")]
    Show { name: Option<String> },
    /// Add someone
    Add {
        name: String,
        /// Keep them in the portal although it has a directory
        #[arg(long)]
        local: bool,
        #[command(flatten)]
        details: Details,
    },
    /// Change someone; what is not named stays as it is
    #[command(group = clap::ArgGroup::new("change").required(true).multiple(true)
        .args(["roles", "account", "display_name", "password_stdin", "disable", "enable"]))]
    Set {
        name: String,
        #[command(flatten)]
        details: Details,
        /// End their sign-ins, and refuse their password and tokens
        #[arg(long)]
        disable: bool,
        /// Undo --disable
        #[arg(long, conflicts_with = "disable")]
        enable: bool,
    },
}

#[derive(clap::Args)]
pub struct Details {
    /// user, operator, helpdesk or admin; may be repeated
    #[arg(long = "role", value_name = "ROLE", value_delimiter = ',')]
    roles: Option<Vec<Role>>,
    /// The OS account that their work runs as; '' for none
    #[arg(long, value_name = "OS_NAME")]
    account: Option<String>,
    /// Their full name
    #[arg(long, value_name = "TEXT")]
    display_name: Option<String>,
    /// Read their password from the first line of standard input
    #[arg(long)]
    password_stdin: bool,
}

impl Command {
    pub(super) async fn run(self, Session { api, screen, .. }: &Session) -> Result<()> {
        match self {
            Self::List { text } => screen.table::<Person>(api.list(&["users"], &[("q", text)], None).await?),
            Self::Show { name: None } => screen.details(api.get(&["me"]).await?, describe),
            Self::Show { name: Some(name) } => screen.details(api.get(&["users", &name]).await?, describe),
            Self::Add { name, local, details } => {
                let PersonChange { display_name, roles, account, password, .. } = details.change()?;
                let (display_name, roles) = (display_name.unwrap_or_default(), roles.unwrap_or_default());
                let new = NewPerson { name, display_name, local, roles, account, password };
                screen.details(api.post(&["users"], &new).await?, describe)?;
                if new.password.is_none() {
                    eprintln!("They cannot sign in until: nodehouse user set {} --password-stdin", new.name);
                }
                Ok(())
            }
            Self::Set { name, details, disable, enable } => {
                let change = PersonChange { disabled: (disable || enable).then_some(disable), ..details.change()? };
                screen.details(api.patch(&["users", &name], &change).await?, describe)
            }
        }
    }
}

impl Details {
    fn change(self) -> Result<PersonChange> {
        let password = self.password_stdin.then(read_password).transpose()?;
        Ok(PersonChange {
            display_name: self.display_name,
            roles: self.roles,
            account: self.account,
            password,
            disabled: None,
        })
    }
}

fn read_password() -> Result<String> {
    let line = std::io::stdin().lock().lines().next().transpose().context("cannot read the password")?;
    let password = line.unwrap_or_default().trim_start_matches('\u{feff}').to_owned();
    ensure!(!password.is_empty(), "standard input holds no password");
    Ok(password)
}

fn describe(person: Person) -> Vec<(&'static str, String)> {
    vec![
        ("Name", person.name),
        ("Full name", person.display_name),
        ("Source", person.source.to_string()),
        ("Roles", joined(&person.roles)),
        ("OS account", person.account.unwrap_or_else(|| "none, so they cannot run jobs".into())),
        ("Disabled", text(person.disabled.then_some("yes"))),
    ]
}

impl Row for Person {
    const HEADINGS: &[&str] = &["name", "full name", "source", "roles", "account", "disabled"];
    const NONE: &str = "Nobody found.";

    fn cells(self) -> Vec<String> {
        let disabled = text(self.disabled.then_some("yes"));
        vec![self.name, self.display_name, self.source.to_string(), joined(&self.roles), text(self.account), disabled]
    }
}
