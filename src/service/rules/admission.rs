//! What a cluster's rulebook says of a submission.

use crate::model::cluster::{Feature, JobChoices};
use crate::model::person::Source;
use crate::model::rulebook::{Booking, DEFAULT_TEMPLATE, JobTemplate, Project, Rule, Rulebook, Who};
use crate::model::spec::JobSpec;
use crate::model::{Invalid, shorten};
use crate::service::{Action, Caller, Cluster, Service};

impl Service {
    /// The one that it names, or else the default, if there is one.
    pub(in crate::service) fn template_for(
        &self,
        caller: &Caller,
        cluster: &Cluster,
        name: &str,
    ) -> Result<Option<JobTemplate>, Invalid> {
        let (book, is_default) = (cluster.book(), name.is_empty() || name.eq_ignore_ascii_case(DEFAULT_TEMPLATE));
        let name = if is_default { DEFAULT_TEMPLATE } else { name };
        match book.find::<JobTemplate>(name) {
            None if is_default => Ok(None),
            Some(template) if template.is_shown_to(&self.who(caller)) => Ok(Some(template.clone())),
            _ => Err(self.refusal::<JobTemplate>(caller, &book, "template", name)),
        }
    }

    /// Checks its project and its reservation, and spells them as the rulebook does.
    pub(in crate::service) fn admit_job(
        &self,
        caller: &Caller,
        cluster: &Cluster,
        spec: &mut JobSpec,
    ) -> Result<(), Invalid> {
        let (book, who) = (cluster.book(), self.who(caller));
        let needs_project = self.settings.borrow().require_project && !book.projects.is_empty();
        if needs_project && spec.project.is_empty() {
            let own = usable::<Project>(&book, &who);
            let [only] = &own[..] else {
                return Err(Invalid::new("project", format!("A job must name its project. {}", offer(&own))));
            };
            spec.project.clone_from(only);
        }
        match book.find::<Project>(&spec.project) {
            None if !needs_project => {}
            Some(project) if project.is_shown_to(&who) => {
                if let Some(why) = book.spent.get(&project.name.to_lowercase()) {
                    return Err(Invalid::new("project", why));
                }
                spec.project.clone_from(&project.name);
            }
            _ => return Err(self.refusal::<Project>(caller, &book, "project", &spec.project)),
        }
        if spec.reservation.is_empty() || !cluster.has(Feature::Policy) {
            return Ok(());
        }
        match book.find::<Booking>(&spec.reservation) {
            Some(it) if it.has_ended() => {
                Err(Invalid::new("reservation", format!("The reservation {} has ended.", it.name)))
            }
            Some(it) if it.is_shown_to(&who) || caller.may(Action::UseAnyReservation) => {
                spec.reservation.clone_from(&it.name);
                Ok(())
            }
            _ => Err(self.refusal::<Booking>(caller, &book, "reservation", &spec.reservation)),
        }
    }

    /// Adds what the rulebook lets the caller name.
    pub(in crate::service) fn offer_rules(&self, caller: &Caller, cluster: &Cluster, choices: &mut JobChoices) {
        let (book, who) = (cluster.book(), self.who(caller));
        choices.templates = usable::<JobTemplate>(&book, &who);
        if choices.projects.is_empty() {
            choices.projects = usable::<Project>(&book, &who);
        }
        if cluster.has(Feature::Policy) {
            let may_use = |it: &&Booking| it.is_shown_to(&who) || caller.may(Action::UseAnyReservation);
            let open = book.reservations.values().filter(|it| !it.has_ended()).filter(may_use);
            choices.reservations = open.map(|it| it.name.clone()).collect();
        }
    }

    fn refusal<R: Rule>(&self, caller: &Caller, book: &Rulebook, field: &str, name: &str) -> Invalid {
        let person = &caller.person;
        let is_unsure =
            person.source == Source::Directory && !self.held_groups.lock().unwrap().contains_key(&person.key);
        let cause = match book.find::<R>(name) {
            None => format!("There is no {} {:?}.", R::KIND, shorten(name, 70)),
            Some(_) if is_unsure => {
                "The directory is not answering, so your groups are not known. Try again soon.".into()
            }
            Some(rule) => format!("{} may not use the {} {}.", person.name, R::KIND, rule.name()),
        };
        Invalid::new(field, format!("{cause} {}", offer(&usable::<R>(book, &self.who(caller)))))
    }
}

fn usable<R: Rule>(book: &Rulebook, who: &Who) -> Vec<String> {
    R::shelf(book).values().filter(|rule| rule.is_shown_to(who)).map(|rule| rule.name().into()).collect()
}

fn offer(names: &[String]) -> String {
    match names {
        [] => "You have none; ask an administrator.".into(),
        _ => format!("You may use: {}.", shorten(&names.join(", "), 300)),
    }
}
