//! A project: who may charge jobs to it, and how much.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Members, Named, Rule, Rulebook, Shelf, Who, check_title, is_same, shelved};
use crate::model::cluster::Feature;
use crate::model::policy::UseLimits;
use crate::model::{Invalid, check_between, check_label, units, words};

const MAX_SHARES: u64 = 1_000_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Project {
    #[schema(read_only)]
    pub name: String,
    pub description: String,
    /// A member who also sees its use and its jobs.
    pub lead: String,
    pub members: Members,
    /// Its weight in fair share, where someone with no project has 1.
    pub shares: u32,
    /// For all of its jobs together.
    pub limits: UseLimits,
    pub budget: Budget,
}

impl Default for Project {
    fn default() -> Self {
        let (name, description, lead, members, limits, budget) = Default::default();
        Self { name, description, lead, members, shares: 1, limits, budget }
    }
}

/// It is used up when either amount is. Null is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Budget {
    pub core_hours: Option<f64>,
    /// In the site's currency.
    pub cost: Option<f64>,
    pub period: BudgetPeriod,
}

words! {
    #[derive(Default)]
    BudgetPeriod {
        #[default]
        AllTime = "all_time",
        /// Each calendar month, in UTC.
        Month = "month",
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Spending {
    pub core_hours: f64,
    pub gpu_hours: f64,
    pub cost: f64,
}

/// What a project has used in the period of its budget.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct ProjectUse {
    /// Null for all time.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub since: Option<Timestamp>,
    pub total: Spending,
    /// Only for its lead and operators. Other members get their own.
    pub by_user: std::collections::BTreeMap<String, Spending>,
    /// Why it can run no more. Empty if it can.
    pub refusal: String,
}

impl Spending {
    pub fn add(&mut self, more: Self) {
        self.core_hours += more.core_hours;
        self.gpu_hours += more.gpu_hours;
        self.cost += more.cost;
    }
}

impl Budget {
    pub fn is_set(&self) -> bool {
        self.core_hours.is_some() || self.cost.is_some()
    }

    pub fn since(&self, now: Timestamp) -> Option<Timestamp> {
        let first = now.to_zoned_datetime(TimeZone::UTC).date().first_of_month();
        first
            .to_zoned_datetime(TimeZone::UTC)
            .ok()
            .map(|it| it.timestamp())
            .filter(|_| self.period == BudgetPeriod::Month)
    }
}

impl Project {
    pub fn is_led_by(&self, name: &str) -> bool {
        is_same(&self.lead, name)
    }

    /// Why it can run no more, having used this much.
    pub fn refusal(&self, used: Spending) -> Option<String> {
        let Budget { core_hours, cost, period } = self.budget;
        let hours = core_hours.filter(|most| used.core_hours >= *most).map(|most| format!("{most} core-hours"));
        let budget = hours.or(cost.filter(|most| used.cost >= *most).map(|most| format!("{most:.2}")))?;
        let period = if period == BudgetPeriod::Month { " for this month" } else { "" };
        Some(format!(
            "The project {} has used its budget of {budget}{period}. An administrator can raise it.",
            self.name
        ))
    }
}

impl Rule for Project {
    shelved!("project", projects, None);

    fn checked(self, cluster: &str, features: &[Feature]) -> Result<Self, Invalid> {
        check_title(&self.name, &self.description)?;
        check_label("lead", &self.lead)?;
        self.members.check()?;
        check_between("shares", Some(self.shares.into()), 1, MAX_SHARES, units::grouped)?;
        for (field, amount) in [("budget.core_hours", self.budget.core_hours), ("budget.cost", self.budget.cost)] {
            if amount.is_some_and(|amount| !(0.0..=1e12).contains(&amount)) {
                return Err(Invalid::new(field, "A budget is between 0 and a million million."));
            }
        }
        let of_queue = [("shares", self.shares != 1), ("limits", self.limits != UseLimits::default())];
        match of_queue.into_iter().find(|(_, is_set)| *is_set && !features.contains(&Feature::Policy)) {
            Some((field, _)) => {
                Err(Invalid::new(field, format!("{} Leave out {field}.", Feature::Policy.lack(cluster))))
            }
            None => Ok(self),
        }
    }

    fn is_shown_to(&self, who: &Who) -> bool {
        self.is_led_by(&who.name) || self.members.include(who)
    }

    fn names(&self) -> Vec<Named<'_>> {
        let lead = (!self.lead.is_empty()).then_some(Named::Person("lead", &self.lead));
        lead.into_iter().chain(self.members.names()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_monthly_budget_begins_anew_on_the_first() {
        let now = "2026-03-31T23:59:59Z".parse().unwrap();
        let monthly = Budget { period: BudgetPeriod::Month, ..Budget::default() };
        assert_eq!(monthly.since(now), "2026-03-01T00:00:00Z".parse().ok());
        assert_eq!(Budget::default().since(now), None);
    }
}
