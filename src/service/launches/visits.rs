//! Letting a launch's owner in at the apps' origin, which never sees the portal's cookie.
//!
//! The portal gives a browser a *ticket*, good for a minute and only together with a nonce that the apps' origin gave
//! that same browser. It is exchanged there for a *pass*, which opens nothing but apps and ends with the sign-in.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::TryRecvError;

use super::Route;
use crate::link::secret;
use crate::model::PersonKey;
use crate::model::launch::LaunchState;
use crate::model::person::Door;
use crate::service::sign_in::Activity;
use crate::service::{Action, Caller, Error, Result, Service, locked};

const TICKET_SECONDS: i64 = 60;
/// For a sign-in that runs out. One that is ended is noticed at once.
const CHECK_PERIOD: Duration = Duration::from_secs(10);
/// For agents to return to a head that has restarted.
const ROUTE_PATIENCE: Duration = Duration::from_secs(15);

pub enum Proof<'a> {
    /// With the host that it was shown at.
    Pass(&'a str, &'a str),
    Token(&'a str),
}

/// Proofs that held a moment ago, since an app's page makes hundreds of requests.
pub(super) type Recent = HashMap<String, Checked>;

pub(super) struct Checked {
    caller: Arc<Caller>,
    at: Instant,
    changes: Receiver<PersonKey>,
}

impl Checked {
    fn still_holds(&mut self) -> bool {
        loop {
            match self.changes.try_recv() {
                Ok(person) if person != self.caller.person.key => {}
                Err(TryRecvError::Empty) => return self.at.elapsed() < CHECK_PERIOD,
                _ => return false,
            }
        }
    }
}

/// Someone at the apps' origin, for the length of one request or socket.
pub struct Visitor {
    service: Arc<Service>,
    caller: Arc<Caller>,
    changes: Receiver<PersonKey>,
}

impl Service {
    pub fn ticket(&self, caller: &Caller, host: &str, nonce_fingerprint: &str) -> Result<String> {
        caller.permit(Action::LaunchApp)?;
        let credential =
            caller.credential.ok_or_else(|| Error::Forbidden("This needs a sign-in or a token.".into()))?;
        let claim = format!("{}.{credential}.{}", caller.door, Timestamp::now().as_second() + TICKET_SECONDS);
        Ok(self.signed(&format!("ticket {host} {nonce_fingerprint}"), &claim))
    }

    pub fn pass_for(&self, ticket: &str, host: &str, nonce: &str) -> Result<String> {
        let claim = self.claim_in(ticket, &format!("ticket {host} {}", secret::fingerprint(nonce)));
        let claim = claim.and_then(|claim| claim.rsplit_once('.'));
        let claim = claim.filter(|(_, end)| end.parse().is_ok_and(|end: i64| end > Timestamp::now().as_second()));
        let spent = "This link is too old, or is another browser's, or cookies are off. Press Connect again.";
        Ok(self.signed(&format!("pass {host}"), claim.ok_or_else(|| Error::Forbidden(spent.into()))?.0))
    }

    fn signed(&self, purpose: &str, claim: &str) -> String {
        format!("{claim}.{}", secret::sign(&self.launches.key, &format!("{claim} {purpose}")))
    }

    fn claim_in<'a>(&self, signed: &'a str, purpose: &str) -> Option<&'a str> {
        let (claim, signature) = signed.rsplit_once('.').filter(|(claim, _)| !claim.contains(' '))?;
        secret::is_signed(&self.launches.key, &format!("{claim} {purpose}"), signature).then_some(claim)
    }

    pub async fn visitor(self: &Arc<Self>, proof: Proof<'_>, from: IpAddr, activity: Activity) -> Result<Visitor> {
        // First, so that no change slips between the check and the watch.
        let changes = self.store.access_changes();
        let name = match proof {
            Proof::Pass(pass, host) => format!("{activity:?} {host} {pass}"),
            Proof::Token(token) => token.into(),
        };
        let known = {
            let mut recent = locked(&self.launches.recent);
            let known = recent.get_mut(&name).map(|it| it.still_holds().then(|| it.caller.clone()));
            if let Some(None) = known {
                recent.remove(&name);
            }
            known.flatten()
        };
        if let Some(caller) = known {
            return Ok(Visitor { service: self.clone(), caller, changes });
        }
        let (at, since) = (Instant::now(), self.store.access_changes());
        let caller = Arc::new(match proof {
            Proof::Token(token) => self.caller_with_token(token, from).await?,
            Proof::Pass(pass, host) => {
                let claim = self.claim_in(pass, &format!("pass {host}")).and_then(|claim| claim.split_once('.'));
                let claim = claim.and_then(|(door, key)| door.parse::<Door>().ok().zip(key.parse().ok()));
                let (door, key) = claim.ok_or_else(|| Error::NotSignedIn("Press Connect in the portal.".into()))?;
                self.holder_of(key, door, from.to_string(), activity).await?
            }
        });
        caller.permit(Action::LaunchApp)?;
        let mut recent = locked(&self.launches.recent);
        recent.retain(|_, it| it.at.elapsed() < CHECK_PERIOD);
        recent.insert(name, Checked { caller: caller.clone(), at, changes: since });
        Ok(Visitor { service: self.clone(), caller, changes })
    }
}

fn may_use(caller: &Caller, route: &Route) -> bool {
    caller.person.key == route.launch.owner && caller.person.account.as_deref() == Some(route.account())
}

impl Visitor {
    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    /// No role leads into another person's app.
    pub async fn route_of(&self, id: &str) -> Result<Arc<Route>> {
        let progress = self.service.progress_of(id);
        let present = progress.as_ref().and_then(|it| it.route.borrow().clone());
        if let Some(route) = present.filter(|route| may_use(&self.caller, route)) {
            return Ok(route);
        }
        let launch = self.service.own_launch(&self.caller, id).await?;
        let Some(progress) = progress.filter(|_| launch.state == LaunchState::Ready) else {
            return Err(match launch.state {
                LaunchState::Queued => Error::Unavailable(format!("{} is not ready yet.", launch.title)),
                _ => Error::Conflict(format!("This {} is over. {}", launch.title, launch.reason)),
            });
        };
        let mut routes = progress.route.subscribe();
        _ = tokio::time::timeout(ROUTE_PATIENCE, routes.wait_for(Option::is_some)).await;
        let route = routes.borrow().clone();
        let away = || Error::Unavailable(format!("{} cannot be reached. {}", launch.title, *progress.trouble.borrow()));
        match route.ok_or_else(away)? {
            route if may_use(&self.caller, &route) => Ok(route),
            route => Err(Error::Forbidden(format!("It runs as {}, which is no longer your account.", route.account()))),
        }
    }

    /// Of the visitor's own Open OnDemand apps, the one that has this host and port.
    pub fn route_at(&self, host: &str, port: u16) -> Option<Arc<Route>> {
        self.service.routes().into_iter().find(|route| may_use(&self.caller, route) && route.answers_at(host, port))
    }

    /// Ends when the visitor may no longer be here. Setting `has_acted` counts as use of their sign-in.
    pub async fn revoked(mut self, route: Arc<Route>, has_acted: Arc<AtomicBool>) {
        let mut checks = tokio::time::interval_at(tokio::time::Instant::now() + CHECK_PERIOD, CHECK_PERIOD);
        loop {
            tokio::select! {
                _ = checks.tick() => {}
                person = self.changes.recv() => if person.is_ok_and(|person| person != route.launch.owner) {
                    continue;
                }
            }
            let activity = if has_acted.swap(false, Relaxed) { Activity::ByHand } else { Activity::Automatic };
            match self.service.confirmed(&self.caller, activity).await {
                Ok(caller) if caller.may(Action::LaunchApp) && may_use(&caller, &route) => {}
                Ok(_) | Err(Error::NotSignedIn(_) | Error::Forbidden(_)) => return,
                // Trouble with the database or the directory is no reason to cut off someone's work.
                Err(_) => {}
            }
        }
    }
}
