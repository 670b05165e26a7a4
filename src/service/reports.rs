//! Reports of what was used. Operators get everyone's, and all others their own.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use super::paging::page_of;
use super::{Action, Caller, Error, Result, Service};
use crate::model::report::{Capacity, Grouping, HOUR_MS, Period, Report, ReportFilter, ReportRow, Totals, WastefulJob};
use crate::model::{Page, Paging};
use crate::store::reports::Scope;

impl Service {
    /// With no paging, all of its rows.
    pub async fn report(
        &self,
        caller: &Caller,
        filter: &ReportFilter,
        by: Grouping,
        paging: Option<&Paging>,
    ) -> Result<Report> {
        let (scope, zone) = (self.scope(caller, filter).await?, TimeZone::system());
        let (mut rows, mut total) = (BTreeMap::<String, (Totals, Capacity)>::new(), <(Totals, Capacity)>::default());
        for (stored, used) in self.store.usage(&scope, by).await? {
            names(by, stored, &zone).into_iter().for_each(|name| rows.entry(name).or_default().0 += used);
            total.0 += used;
        }
        if scope.person.is_none() && scope.owner.is_none() && scope.project.is_none() {
            for (stored, had) in self.store.capacity(&scope, by).await? {
                names(by, stored, &zone).into_iter().for_each(|name| rows.entry(name).or_default().1 += had);
            }
            self.store.capacity(&scope, Grouping::Cluster).await?.into_iter().for_each(|(_, had)| total.1 += had);
        }
        let mut rows: Vec<_> = rows.into_iter().collect();
        if !by.is_time() {
            rows.sort_by_key(|(_, (used, _))| std::cmp::Reverse(used.core_ms));
        }
        let Page { items, next } = match paging {
            Some(paging) => page_of(rows, paging)?,
            None => Page { items: rows, next: None },
        };
        Ok(Report {
            period: scope.period,
            zone: zone.iana_name().map_or_else(|| zone.to_offset(Timestamp::now()).to_string(), Into::into),
            total: ReportRow::new("total".into(), &total.0, &total.1),
            items: items.into_iter().map(|(name, (used, had))| ReportRow::new(name, &used, &had)).collect(),
            next,
        })
    }

    /// Of those that ended in the period. The most wasteful come first.
    pub async fn wasteful_jobs(
        &self,
        caller: &Caller,
        filter: &ReportFilter,
        paging: &Paging,
    ) -> Result<Page<WastefulJob>> {
        Ok(self.store.wasteful_jobs(&self.scope(caller, filter).await?, paging).await?)
    }

    /// Of the jobs that started in the last day.
    pub(super) async fn recent_totals(&self, cluster: &str, caller: Option<&Caller>) -> Result<Totals> {
        let now = Timestamp::now();
        let period = Period { from: now - SignedDuration::from_hours(24), to: now };
        let person = caller.map(|caller| caller.person.clone());
        let scope = Scope { period, cluster: Some(cluster), person, owner: None, project: None };
        Ok(self.store.usage(&scope, Grouping::Cluster).await?.pop().unwrap_or_default().1)
    }

    async fn scope<'a>(&'a self, caller: &Caller, filter: &'a ReportFilter) -> Result<Scope<'a>> {
        caller.permit(Action::ViewCluster)?;
        let user = filter.user.as_deref().map(str::trim);
        let person = match user {
            Some(name) if caller.may(Action::ReadReports) => self.store.person(name).await?,
            None if caller.may(Action::ReadReports) => None,
            Some(name) if !name.eq_ignore_ascii_case(&caller.person.name) => {
                return Err(Error::Forbidden("Only operators see what others have used.".into()));
            }
            _ => Some(caller.person.clone()),
        };
        Ok(Scope {
            period: Period::read(filter, &TimeZone::system(), Timestamp::now())?,
            cluster: self.cluster_name(filter.cluster.as_deref())?,
            owner: user.filter(|_| person.is_none()),
            person,
            project: filter.project.as_deref(),
        })
    }
}

/// The rows that a stored total counts in.
fn names(by: Grouping, stored: String, zone: &TimeZone) -> Vec<String> {
    let time = |later_ms| Timestamp::from_millisecond(stored.parse().unwrap_or(0) + later_ms).unwrap_or_default();
    // Where midnight falls within an hour, that hour belongs to the new day, as it does to a period that begins then.
    let local = || zone.to_datetime(time(HOUR_MS - 1));
    match by {
        Grouping::Group => stored.split(',').map(Into::into).collect(),
        Grouping::Hour => vec![time(0).to_string()],
        Grouping::Day => vec![local().date().to_string()],
        Grouping::Month => vec![local().strftime("%Y-%m").to_string()],
        Grouping::User | Grouping::Project | Grouping::Cluster => vec![stored],
    }
}
