//! `nodehouse token`.

use anyhow::Result;
use serde_json::{Value, json};

use super::screen::{Row, time};
use super::{EVERYTHING, Session};
use crate::model::person::Token;
use crate::service::tokens::{IssuedToken, NewToken};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List your tokens
    List,
    /// Make a token that acts as you, and print its secret this once
    Create {
        /// What it is for
        name: String,
        /// How long it lasts [default: until it is revoked]
        #[arg(long, value_name = "N")]
        days: Option<u32>,
    },
    /// Make tokens stop working
    Revoke {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<i64>,
    },
}

impl Command {
    pub(super) async fn run(self, Session { api, screen, .. }: &Session) -> Result<()> {
        match self {
            Self::List => screen.table::<Token>(api.list(&["tokens"], EVERYTHING, None).await?),
            Self::Create { name, days } => {
                let new = NewToken { name, expires_in_days: days };
                screen.say(api.post(&["tokens"], &new).await?, |issued: IssuedToken| issued.secret)
            }
            Self::Revoke { ids } => {
                let revoke =
                    async |id: &i64| api.delete(&["tokens", &id.to_string()]).await.map(|()| json!({"id": id}));
                screen.each(&ids, revoke, |it: Value| format!("Revoked token {}.", it["id"])).await
            }
        }
    }
}

impl Row for Token {
    const HEADINGS: &[&str] = &["id", "name", "created", "last used", "expires"];
    const NONE: &str = "You have no tokens. `nodehouse token create NAME` makes one.";

    fn cells(self) -> Vec<String> {
        vec![self.id.to_string(), self.name, time(self.created_at), time(self.used_at), time(self.expires_at)]
    }
}
