//! What administrators lay down for one cluster: its policy, users' limits, reservations, projects and job templates.

mod fields;
mod project;
mod reservation;
mod template;

use std::collections::BTreeMap;
use std::fmt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::fields::{FIELDS, Field};
pub use self::project::{Budget, BudgetPeriod, Project, ProjectUse, Spending};
pub use self::reservation::Booking;
pub use self::template::{DEFAULT_TEMPLATE, FieldRule, JobTemplate};
use super::cluster::Feature;
use super::policy::{Policy, ProjectRules, Rules, UseLimits};
use super::{Invalid, check_between, check_label, check_name, units};

/// Of each kind, for one cluster.
pub const MAX_RULES: usize = 10_000;
const MAX_MEMBERS: usize = 1000;
const MAX_LICENSES: usize = 1000;

/// By name in lower case.
pub type Shelf<R> = BTreeMap<String, R>;

#[derive(Default)]
pub struct Rulebook {
    pub policy: Policy,
    pub users: Shelf<UserLimits>,
    pub reservations: Shelf<Booking>,
    pub projects: Shelf<Project>,
    pub templates: Shelf<JobTemplate>,
    /// Why a project can run no more, by its name in lower case.
    pub spent: BTreeMap<String, String>,
}

/// Something of which a rulebook has many, each under a name.
pub trait Rule: Clone + Serialize + DeserializeOwned + Send + Sync + 'static {
    /// As messages and the store have it.
    const KIND: &str;
    const NEEDS: Option<Feature>;

    fn name(&self) -> &str;
    fn named(self, name: &str) -> Self;
    fn shelf(book: &Rulebook) -> &Shelf<Self>;
    fn shelf_mut(book: &mut Rulebook) -> &mut Shelf<Self>;
    /// Brings it to its stored form.
    fn checked(self, cluster: &str, features: &[Feature]) -> Result<Self, Invalid>;
    /// Whether someone who is no operator sees it.
    fn is_shown_to(&self, who: &Who) -> bool;
    /// The people and groups that it names, each with its field.
    fn names(&self) -> Vec<Named<'_>>;
}

/// The part of [`Rule`] that is the same for each.
macro_rules! shelved {
    ($kind:literal, $shelf:ident, $needs:expr) => {
        const KIND: &str = $kind;
        const NEEDS: Option<Feature> = $needs;

        fn name(&self) -> &str {
            &self.name
        }

        fn named(self, name: &str) -> Self {
            Self { name: name.trim().into(), ..self }
        }

        fn shelf(book: &Rulebook) -> &Shelf<Self> {
            &book.$shelf
        }

        fn shelf_mut(book: &mut Rulebook) -> &mut Shelf<Self> {
            &mut book.$shelf
        }
    };
}
use shelved;

impl Rulebook {
    pub fn find<R: Rule>(&self, name: &str) -> Option<&R> {
        R::shelf(self).get(&name.trim().to_lowercase())
    }

    pub fn for_scheduler(&self) -> Rules {
        let project = |(key, it): (&String, &Project)| {
            let is_spent = self.spent.contains_key(key);
            (it.name.clone(), ProjectRules { shares: it.shares, limits: it.limits, is_spent })
        };
        Rules {
            policy: self.policy.clone(),
            users: self.users.iter().map(|(key, it)| (key.clone(), it.limits)).collect(),
            projects: self.projects.iter().map(project).collect(),
            reservations: self.reservations.values().map(Booking::reservation).collect(),
        }
    }
}

/// Someone whose membership is asked about.
pub struct Who {
    pub name: String,
    /// In the directory, at any depth.
    pub groups: Vec<String>,
}

#[derive(PartialEq)]
pub enum Named<'a> {
    Person(&'static str, &'a str),
    Group(&'a str),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Members {
    pub people: Vec<String>,
    /// Of the directory. Groups within them count.
    pub groups: Vec<String>,
}

impl Members {
    pub fn is_empty(&self) -> bool {
        self.people.is_empty() && self.groups.is_empty()
    }

    pub fn include(&self, who: &Who) -> bool {
        self.people.iter().any(|name| is_same(name, &who.name))
            || self.groups.iter().any(|group| who.groups.iter().any(|held| is_same(group, held)))
    }

    pub fn check(&self) -> Result<(), Invalid> {
        for (field, names) in [("members.people", &self.people), ("members.groups", &self.groups)] {
            if names.len() > MAX_MEMBERS {
                return Err(Invalid::new(field, "List at most 1,000 names. A group can stand for more."));
            }
            names.iter().try_for_each(|name| check_label(field, name))?;
        }
        Ok(())
    }

    pub fn names(&self) -> Vec<Named<'_>> {
        let people = self.people.iter().map(|name| Named::Person("members.people", name));
        people.chain(self.groups.iter().map(|name| Named::Group(name))).collect()
    }
}

impl fmt::Display for Members {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let groups = self.groups.iter().map(|group| format!("the group {group}"));
        f.write_str(&Vec::from_iter(self.people.iter().cloned().chain(groups)).join(", "))
    }
}

impl fmt::Display for UseLimits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { running_jobs, active_jobs, cores, gpus } = *self;
        let all =
            [(running_jobs, "running job"), (active_jobs, "running or queued job"), (cores, "core"), (gpus, "GPU")];
        let set = Vec::from_iter(all.into_iter().filter_map(|(most, noun)| Some(units::count(most?, noun))));
        f.write_str(&if set.is_empty() { "No limit".into() } else { set.join(", ") })
    }
}

fn is_same(one: &str, other: &str) -> bool {
    one.chars().flat_map(char::to_lowercase).eq(other.chars().flat_map(char::to_lowercase))
}

/// Spaces and any script are allowed, as HPC Pack allows them.
fn check_title(name: &str, description: &str) -> Result<(), Invalid> {
    check_label("name", name)?;
    if !name.starts_with(char::is_alphanumeric) || name.contains(['/', '\\']) {
        return Err(Invalid::new("name", "A name begins with a letter or a digit, and holds no slash."));
    }
    check_label("description", description)
}

/// One person's limits, in place of the policy's `user_limits`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct UserLimits {
    #[schema(read_only)]
    pub name: String,
    pub limits: UseLimits,
}

impl Rule for UserLimits {
    shelved!("user limit", users, Some(Feature::Policy));

    fn checked(self, _: &str, _: &[Feature]) -> Result<Self, Invalid> {
        check_label("name", &self.name).map(|()| self)
    }

    fn is_shown_to(&self, who: &Who) -> bool {
        is_same(&self.name, &who.name)
    }

    fn names(&self) -> Vec<Named<'_>> {
        vec![Named::Person("name", &self.name)]
    }
}

impl Policy {
    /// Brings it to its stored form.
    pub fn checked(self) -> Result<Self, Invalid> {
        check_between("priority_bias", Some(self.priority_bias.into()), 1, 10, units::grouped)?;
        check_between("backfill_depth", Some(self.backfill_depth.into()), 0, 10_000, units::grouped)?;
        check_between("half_life_seconds", Some(self.half_life_seconds), 60, 366 * 86400, units::duration)?;
        if self.licenses.len() > MAX_LICENSES {
            return Err(Invalid::new("licenses", "A cluster has at most 1,000 kinds of licence."));
        }
        let mut licenses = BTreeMap::new();
        for (name, count) in &self.licenses {
            check_name("licenses", name)?;
            if licenses.insert(name.to_ascii_lowercase(), *count).is_some() {
                return Err(Invalid::new("licenses", format!("{name} is there twice. Letter case does not count.")));
            }
        }
        Ok(Self { licenses, ..self })
    }
}
