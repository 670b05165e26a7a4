//! `nodehouse group`.

use anyhow::Result;
use reqwest::Method;
use serde_json::{Value, json};

use super::screen::{Row, joined, text};
use super::{EVERYTHING, Session};
use crate::model::person::{Group, Member};
use crate::service::people::groups::{GroupChange, NewGroup};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the directory's groups
    List {
        /// Part of a name
        text: Option<String>,
    },
    /// List a group's members
    Members { name: String },
    /// Add a group, with a new gid
    #[command(alias = "create")]
    Add {
        name: String,
        #[arg(long, value_name = "TEXT", default_value = "")]
        description: String,
    },
    /// Change a group's description
    Set {
        name: String,
        #[arg(long, value_name = "TEXT")]
        description: String,
    },
    /// Put people into a group
    Join(People),
    /// Take people out of a group
    Leave(People),
    /// Delete a group
    Delete { name: String },
}

#[derive(clap::Args)]
pub struct People {
    group: String,
    #[arg(required = true, value_name = "USER")]
    users: Vec<String>,
}

impl Command {
    pub(super) async fn run(self, session: &Session) -> Result<()> {
        let Session { api, screen, .. } = session;
        match self {
            Self::List { text } => screen.table::<Group>(api.list(&["groups"], &[("q", text)], None).await?),
            Self::Members { name } => {
                screen.table::<Member>(api.list(&["groups", &name, "members"], EVERYTHING, None).await?)
            }
            Self::Add { name, description } => {
                screen.details(api.post(&["groups"], &NewGroup { name, description }).await?, describe)
            }
            Self::Set { name, description } => {
                screen.details(api.patch(&["groups", &name], &GroupChange { description }).await?, describe)
            }
            Self::Join(people) => people.change(session, Method::PUT, "is in").await,
            Self::Leave(people) => people.change(session, Method::DELETE, "has left").await,
            Self::Delete { name } => {
                api.delete(&["groups", &name]).await?;
                screen.say(json!({"name": name}), |_: Value| format!("Deleted the group {name}."))
            }
        }
    }
}

impl People {
    async fn change(&self, Session { api, screen, .. }: &Session, method: Method, done: &str) -> Result<()> {
        let change = async |user: &String| {
            api.send(api.request(method.clone(), &["groups", &self.group, "members", user])).await?;
            Ok(json!(Member { is_group: false, name: user.clone() }))
        };
        screen.each(&self.users, change, |it: Member| format!("{} {done} {}.", it.name, self.group)).await
    }
}

fn describe(group: Group) -> Vec<(&'static str, String)> {
    ["Name", "Gid", "Gives", "Description"].into_iter().zip(group.cells()).collect()
}

impl Row for Group {
    const HEADINGS: &[&str] = &["name", "gid", "gives", "description"];
    const NONE: &str = "No group found.";

    fn cells(self) -> Vec<String> {
        vec![self.name, text(self.gid), joined(&self.roles), self.description]
    }
}

impl Row for Member {
    const HEADINGS: &[&str] = &["name", "kind"];
    const NONE: &str = "It lists nobody.";

    fn cells(self) -> Vec<String> {
        vec![self.name, if self.is_group { "group" } else { "user" }.into()]
    }
}
