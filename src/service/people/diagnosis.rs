//! "Why can't I get in?", answered from the directory, the portal and the nodes.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Known;
use super::homes::other_uid;
use crate::model::Paging;
use crate::model::job::Job;
use crate::model::person::{AuditRecord, CredentialKind, Obstacle, ObstacleKind, Person, Role, Source, Standing};
use crate::service::jobs::JobFilter;
use crate::service::throttle::Subject;
use crate::service::{Action, Caller, Error, Result, Service};

const FAILURES_SHOWN: u32 = 10;
const JOBS_SHOWN: u32 = 5;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Diagnosis {
    pub person: Person,
    pub mail: Option<String>,
    /// Empty if nothing that the portal can see is in their way.
    pub obstacles: Vec<Obstacle>,
    pub standing: Standing,
    /// The roles that they have, or would have if they were not disabled.
    pub roles: Vec<Role>,
    /// Also nested and primary ones.
    pub groups: Vec<String>,
    pub uid: Option<u32>,
    pub shell: Option<String>,
    pub home: Option<String>,
    /// The nodes that were asked, and have their account.
    pub found_on: Vec<String>,
    pub has_second_factor: bool,
    /// Whether they are tied to someone at the sign-in provider.
    pub has_subject: bool,
    pub sign_ins: usize,
    pub tokens: usize,
    /// The last use of a sign-in that is still open.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub seen_at: Option<Timestamp>,
    /// The latest, newest first.
    pub failed_sign_ins: Vec<AuditRecord>,
    pub jobs: Vec<Job>,
    /// Why the caller may do nothing to them.
    pub protection: Option<String>,
    /// Why their password cannot be reset here.
    pub no_reset: Option<String>,
    /// The site's own page for that.
    pub password_url: Option<String>,
}

impl Diagnosis {
    pub fn has(&self, kind: ObstacleKind) -> bool {
        self.obstacles.iter().any(|it| it.kind == kind)
    }
}

impl Service {
    pub async fn diagnose(&self, caller: &Caller, name: &str) -> Result<Diagnosis> {
        caller.permit(Action::ViewPeople)?;
        let known = self.find_person(name).await?;
        let Known { person, particulars, entry, .. } = &known;
        let (profile, all) = (entry.as_ref().map(|it| &it.profile), Paging::default());
        let sign_ins = self.store.credentials(CredentialKind::SignIn, person.key, &all).await?.items;
        let owned = JobFilter { owner: Some(person.name.clone()), ..Default::default() };
        let mut standing = known.standing();
        standing.locked |= self.failures.blocked().contains(&Subject::account(&person.name));
        let mut it = Diagnosis {
            person: person.clone(),
            mail: known.mail().map(String::from),
            obstacles: standing.obstacles(),
            standing,
            roles: entry.as_ref().map_or(&person.roles, |it| &it.roles).clone(),
            groups: entry.as_ref().map(|it| it.groups.clone()).unwrap_or_default(),
            uid: profile.and_then(|it| it.uid),
            shell: profile.and_then(|it| it.shell.clone()),
            home: profile.and_then(|it| it.home.clone()),
            found_on: Vec::new(),
            has_second_factor: particulars.totp_step.is_some(),
            has_subject: particulars.sso_subject.is_some(),
            sign_ins: sign_ins.len(),
            tokens: self.store.credentials(CredentialKind::Token, person.key, &all).await?.items.len(),
            seen_at: sign_ins.iter().map(|it| it.used_at.unwrap_or(it.created_at)).max(),
            failed_sign_ins: self.store.failed_sign_ins(&person.name, FAILURES_SHOWN).await?,
            jobs: self.jobs(caller, None, &owned, &Paging::first(JOBS_SHOWN)).await?.items,
            protection: super::help_desk::check_reach(caller, &known).err().map(|refusal| refusal.to_string()),
            no_reset: self.check_resettable(&known).err().map(|refusal| refusal.to_string()),
            password_url: self.ways_in().password_url.filter(|_| person.source == Source::Directory),
        };
        it.obstacles.extend(self.obstacles_in_portal(&known, &it.roles).await?);
        self.look_on_nodes(&mut it).await?;
        Ok(it)
    }

    async fn obstacles_in_portal(&self, known: &Known, roles: &[Role]) -> Result<Vec<Obstacle>> {
        let (person, mut found) = (&known.person, Vec::new());
        let mut note = |kind, message: &str| found.push(Obstacle::new(kind, message));
        if person.disabled && known.particulars.is_suspension {
            note(ObstacleKind::Suspended, "They are suspended in the portal.");
        }
        match (person.source, &known.entry, &self.directory) {
            (Source::Directory, None, _) => note(ObstacleKind::NotInDirectory, "The directory no longer has them."),
            (Source::Directory, _, Some(directory)) if roles.is_empty() => {
                let groups = directory.roles.user.join(" or ");
                note(
                    ObstacleKind::NoPermittedGroup,
                    &format!("They are in no group that may use the portal, such as {groups}."),
                );
            }
            (Source::Oidc, ..) if roles.is_empty() => {
                note(
                    ObstacleKind::NoPermittedGroup,
                    "When last asked, the provider named no group that may use the portal.",
                );
            }
            (Source::Local, ..) if self.store.password_hash(person.key).await?.is_none() => {
                note(ObstacleKind::NoPassword, "They have no password.");
            }
            _ => {}
        }
        Ok(found)
    }

    async fn look_on_nodes(&self, it: &mut Diagnosis) -> Result<()> {
        let Some(account) = it.person.account.clone() else {
            let message =
                "They have no OS account, so they can sign in but run nothing. An administrator can give one.";
            it.obstacles.push(Obstacle::new(ObstacleKind::NoAccountOnNodes, message));
            return Ok(());
        };
        let in_directory = it.uid;
        for (node, answer) in self.account_on_nodes(&account).await? {
            let (kind, message) = match answer {
                Err(Error::Unavailable(_)) => continue,
                Err(refusal) => (ObstacleKind::NoAccountOnNodes, refusal.to_string()),
                Ok(found) => {
                    it.found_on.push(node.name.clone());
                    (it.uid, it.home) = (it.uid.or(Some(found.uid)), Some(found.home.clone()));
                    match other_uid(&node, &found, in_directory) {
                        Some(conflict) => (ObstacleKind::NoAccountOnNodes, conflict),
                        None if found.has_home => continue,
                        None => (
                            ObstacleKind::NoHomeFolder,
                            format!("Their home folder {} is not on {}.", found.home, node.name),
                        ),
                    }
                }
            };
            if !it.has(kind) {
                it.obstacles.push(Obstacle::new(kind, message));
            }
        }
        Ok(())
    }
}
