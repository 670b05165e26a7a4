//! `nodehouse user`.

use std::io::BufRead;

use anyhow::{Context, Result, ensure};
use reqwest::Method;
use serde_json::{Value, json};

use super::screen::{Row, joined, text};
use super::{Session, help_desk, import};
use crate::model::person::{Person, Role};
use crate::service::people::PersonChange;
use crate::service::people::adding::{Added, NewPerson};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List local users, and others who have used the portal
    List {
        /// Part of a name
        text: Option<String>,
    },
    /// Show someone, or yourself
    #[command(alias = "view")]
    Show { name: Option<String> },
    /// Add someone, in the directory if there is one. Without a password, they get a one-time one
    Add {
        name: String,
        /// Keep them in the portal although it has a directory
        #[arg(long)]
        local: bool,
        /// A group of the directory that they join; may be repeated
        #[arg(long = "group", value_name = "GROUP")]
        groups: Vec<String>,
        /// Put an SSH key pair into their new home folder
        #[arg(long)]
        ssh_key: bool,
        #[command(flatten)]
        details: Details,
    },
    /// Change someone; what is not named stays as it is
    #[command(group = clap::ArgGroup::new("change").required(true).multiple(true)
        .args(["roles", "account", "display_name", "mail", "shell", "forget_subject", "password_stdin", "disable", "enable"]))]
    Set {
        name: String,
        #[command(flatten)]
        details: Details,
        /// Their login shell in the directory
        #[arg(long, value_name = "PATH")]
        shell: Option<String>,
        /// Let the next single sign-on with their name become them
        #[arg(long)]
        forget_subject: bool,
        /// End their sign-ins, and refuse their password and tokens; in the directory too, if it may be written
        #[arg(long)]
        disable: bool,
        /// Undo --disable
        #[arg(long, conflicts_with = "disable")]
        enable: bool,
    },
    /// Delete someone, from the directory too; their files stay
    Delete { name: String },
    /// Make someone's home folder, if it is missing
    MakeHome {
        name: String,
        /// Also an SSH key pair, if there is none
        #[arg(long)]
        ssh_key: bool,
    },
    /// Add a class or a team from a CSV file
    Import(import::Options),
    #[command(flatten)]
    HelpDesk(help_desk::Command),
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
    /// Where reset links go
    #[arg(long, value_name = "ADDRESS")]
    mail: Option<String>,
    /// Read their password from the first line of standard input
    #[arg(long)]
    password_stdin: bool,
}

impl Command {
    pub(super) async fn run(self, session: &Session) -> Result<()> {
        let Session { api, screen, .. } = session;
        match self {
            Self::List { text } => screen.table::<Person>(api.list(&["users"], &[("q", text)], None).await?),
            Self::Show { name: None } => screen.details(api.get(&["me"]).await?, describe),
            Self::Show { name: Some(name) } => screen.details(api.get(&["users", &name]).await?, describe),
            Self::Add { name, local, groups, ssh_key, details } => {
                let PersonChange { display_name, mail, roles, account, password, .. } = details.change()?;
                let (display_name, mail, roles) = (text(display_name), text(mail), roles.unwrap_or_default());
                let new = NewPerson { name, display_name, mail, local, roles, groups, account, password, ssh_key };
                screen.details(api.post(&["users"], &new).await?, describe_added)
            }
            Self::Set { name, details, shell, forget_subject, disable, enable } => {
                let disabled = (disable || enable).then_some(disable);
                let change = PersonChange { shell, forget_subject, disabled, ..details.change()? };
                screen.details(api.patch(&["users", &name], &change).await?, describe)
            }
            Self::Delete { name } => {
                api.delete(&["users", &name]).await?;
                screen.say(json!({"name": name}), |_: Value| format!("Deleted {name}. Their files stay."))
            }
            Self::MakeHome { name, ssh_key } => {
                api.send(api.request(Method::POST, &["users", &name, "home"]).json(&json!({"ssh_key": ssh_key})))
                    .await?;
                screen.say(json!({"name": name}), |_: Value| format!("{name} has a home folder."))
            }
            Self::Import(options) => import::run(options, session).await,
            Self::HelpDesk(command) => command.run(session).await,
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
            mail: self.mail,
            ..Default::default()
        })
    }
}

pub fn read_password() -> Result<String> {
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

fn describe_added(Added { person, uid, password, warnings }: Added) -> Vec<(&'static str, String)> {
    let more = [("Uid", text(uid)), ("One-time password", text(password)), ("Left to do", warnings.join("\n"))];
    describe(person).into_iter().chain(more).collect()
}

impl Row for Person {
    const HEADINGS: &[&str] = &["name", "full name", "source", "roles", "account", "disabled"];
    const NONE: &str = "Nobody found.";

    fn cells(self) -> Vec<String> {
        let disabled = text(self.disabled.then_some("yes"));
        vec![self.name, self.display_name, self.source.to_string(), joined(&self.roles), text(self.account), disabled]
    }
}
