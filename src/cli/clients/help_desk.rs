//! The help desk's part of `nodehouse user`.

use anyhow::Result;
use reqwest::Method;
use serde_json::{Value, json};

use super::Session;
use super::screen::{Row, joined, text, time};
use crate::service::people::diagnosis::Diagnosis;
use crate::service::people::help_desk::{Case, OneTimePassword, Remedy, ResetLink};
use crate::service::people::search::{Attention, Match, PeopleFilter};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Search the directory and the portal's own accounts
    Find {
        /// Words from a login, a name or a mail address
        text: Option<String>,
        /// locked, or expiring (within 14 days)
        #[arg(long, value_name = "LIST")]
        only: Option<Attention>,
    },
    /// Tell what keeps someone from signing in or working
    Why { name: String },
    /// Unlock someone whom wrong passwords have locked
    Unlock(Whom),
    /// Unlock someone, and print a password that they must change
    ResetPassword(Whom),
    /// Print a link with which someone sets their password once
    ResetLink(Whom),
    /// Remove someone's second factor
    ClearSecondFactor(Whom),
    /// End all of someone's sign-ins
    SignOut(Whom),
    /// Revoke all of someone's API tokens
    RevokeTokens(Whom),
    /// Keep someone out of the portal, without changing the directory
    Suspend(Whom),
    /// Lift a suspension
    Resume(Whom),
}

#[derive(clap::Args)]
pub struct Whom {
    name: String,
    /// For the audit trail
    #[arg(long, value_name = "NUMBER")]
    ticket: Option<String>,
}

impl Command {
    pub(super) async fn run(self, Session { api, screen, .. }: &Session) -> Result<()> {
        let asking = |action: &str, whom: &Whom| {
            api.request(Method::POST, &["users", &whom.name, action]).json(&Case { ticket: whom.ticket.clone() })
        };
        let (remedy, whom) = match self {
            Self::Find { text, only } => {
                return screen.table::<Match>(api.list(&["user-search"], &PeopleFilter { q: text, only }, None).await?);
            }
            Self::Why { name } => return screen.details(api.get(&["users", &name, "diagnosis"]).await?, describe),
            Self::ResetPassword(whom) => {
                return screen.say(api.json(asking("reset-password", &whom)).await?, |it: OneTimePassword| it.password);
            }
            Self::ResetLink(whom) => {
                return screen.say(api.json(asking("reset-link", &whom)).await?, |it: ResetLink| it.url);
            }
            Self::Unlock(whom) => (Remedy::Unlock, whom),
            Self::ClearSecondFactor(whom) => (Remedy::ClearSecondFactor, whom),
            Self::SignOut(whom) => (Remedy::SignOut, whom),
            Self::RevokeTokens(whom) => (Remedy::RevokeTokens, whom),
            Self::Suspend(whom) => (Remedy::Suspend, whom),
            Self::Resume(whom) => (Remedy::Resume, whom),
        };
        api.send(asking(remedy.as_str(), &whom)).await?;
        screen.say(json!({"name": whom.name}), |_: Value| remedy.done(&whom.name) + ".")
    }
}

fn describe(it: Diagnosis) -> Vec<(&'static str, String)> {
    let obstacles: String = it.obstacles.iter().map(|it| format!("{}\n", it.message)).collect();
    let failures = it.failed_sign_ins.iter().map(|it| format!("{} from {}: {}\n", time(it.at), it.origin, it.message));
    let jobs = it.jobs.iter().map(|job| format!("{} {} ({}) {}\n", job.id, job.name, job.state, job.reason));
    vec![
        ("Name", format!("{} {}", it.person.name, it.person.display_name)),
        ("In their way", if obstacles.is_empty() { "Nothing.".into() } else { obstacles }),
        ("Roles", joined(&it.roles)),
        ("Groups", joined(&it.groups)),
        ("Password ends", time(it.standing.password_expires_at)),
        ("Account ends", time(it.standing.account_expires_at)),
        ("Second factor", text(it.has_second_factor.then_some("on"))),
        ("Found on", joined(&it.found_on)),
        ("Failed sign-ins", failures.collect()),
        ("Latest jobs", jobs.collect()),
        ("Note", text(it.protection.or(it.no_reset))),
    ]
}

impl Row for Match {
    const HEADINGS: &[&str] = &["name", "full name", "mail", "source", "state", "expires"];
    const NONE: &str = "Nobody found.";

    fn cells(self) -> Vec<String> {
        let (source, state) = (self.source.to_string(), joined(&self.obstacles));
        vec![self.name, self.display_name, text(self.mail), source, state, time(self.expires_at)]
    }
}
