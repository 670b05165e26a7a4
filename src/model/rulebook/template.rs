//! A job template: defaults and limits for the fields of a job, and who may use it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::fields::{FIELDS, Field, FieldKind};
use super::{Members, Named, Rule, Rulebook, Shelf, Who, check_title, shelved};
use crate::model::cluster::{Feature, check_features};
use crate::model::spec::{GroupMatch, JobSpec};
use crate::model::{Invalid, check_label, hostlist, shorten};

/// For a job that names none.
pub const DEFAULT_TEMPLATE: &str = "default";
const MAX_VALUES: usize = 1000;
/// Left out, these have no bound.
const UNBOUNDED: [&str; 3] = ["time_limit_seconds", "max_cores", "max_units"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct JobTemplate {
    #[schema(read_only)]
    pub name: String,
    pub description: String,
    /// Who may use it. With none, everyone.
    pub members: Members,
    /// By the name of a job's field, such as `cores` or `node_filter.min_cores`.
    pub fields: BTreeMap<String, FieldRule>,
}

/// Values are written as in a job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct FieldRule {
    /// For a job that leaves the field out.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub default: Value,
    /// For numbers and the priority.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub min: Value,
    #[serde(skip_serializing_if = "Value::is_null")]
    pub max: Value,
    /// For the other fields. Empty allows any.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allowed: Vec<Value>,
    /// For lists. These are added to the job's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub required: Vec<String>,
}

impl JobTemplate {
    /// In the order of [`FIELDS`].
    pub fn rules(&self) -> impl Iterator<Item = (&'static Field, &FieldRule)> {
        FIELDS.iter().filter_map(|field| Some((field, self.fields.get(field.name)?)))
    }

    /// Each field's label, and what it says of the field.
    pub fn in_words(&self) -> Vec<(&'static str, String)> {
        let words = |(field, rule): (&'static Field, &FieldRule)| {
            let rule = json!(rule);
            let stated = field.parts().iter().filter(|(part, _)| !rule[part].is_null());
            let parts = stated.map(|(part, label)| format!("{} {}", label.to_lowercase(), field.write(&rule[part])));
            (field.label, Vec::from_iter(parts).join("; "))
        };
        self.rules().map(words).collect()
    }

    /// Fills in its defaults and then the site's, which are brought within its limits. Refuses what is beyond them.
    pub fn apply(&self, spec: &mut JobSpec, site_defaults: impl FnOnce(&mut JobSpec)) -> Result<(), Invalid> {
        let (blank, mut unstated) = (json!(JobSpec::default()), Vec::new());
        spec.edit(|job| {
            for (field, rule) in self.rules() {
                let value = at(job, field);
                if blank.pointer(&field.pointer()) == Some(value) {
                    unstated.push(field.name);
                    *value = Some(&rule.default).filter(|it| !it.is_null()).unwrap_or(value).clone();
                }
            }
            Ok(())
        })?;
        site_defaults(spec);
        spec.edit(|job| {
            for (field, rule) in self.rules() {
                let value = at(job, field);
                if unstated.contains(&field.name) {
                    rule.bring_within(field, value);
                }
                for item in &rule.required {
                    if !field.items(value).contains(&item.to_lowercase()) {
                        *value = field.with(value.take(), item);
                    }
                }
                self.check(field.name, value)?;
            }
            Ok(())
        })?;
        let required = self.fields.get("node_groups").map_or(0, |rule| rule.required.len());
        if required > 0 && spec.group_match != GroupMatch::All && spec.node_groups.len() > required {
            let message = format!("The template {} requires node groups, so all of the job's must match.", self.name);
            return Err(Invalid::new("group_match", message));
        }
        self.check_tasks(spec)
    }

    /// A task's own value takes the place of its job's.
    pub fn check_tasks(&self, spec: &JobSpec) -> Result<(), Invalid> {
        for (index, task) in spec.tasks.iter().enumerate() {
            let own = [
                ("cores", json!(task.cores)),
                ("memory_mb", json!(task.memory_mb)),
                ("gpus", json!(task.gpus.filter(|gpus| *gpus > 0))),
                ("retries", json!(task.retries)),
                ("exclusive", json!(task.exclusive.then_some(true))),
                ("valid_exit_codes", json!(Some(&task.valid_exit_codes).filter(|it| !it.is_empty()))),
            ];
            let mut own = own.iter().filter(|(_, value)| !value.is_null());
            own.try_for_each(|(name, value)| self.check(name, value))
                .map_err(|it| it.within(&format!("tasks[{index}]")))?;
        }
        Ok(())
    }

    /// Refuses one value of one field.
    pub fn check(&self, name: &str, value: &Value) -> Result<(), Invalid> {
        let (Some(field), Some(rule)) = (Field::named(name), self.fields.get(name)) else { return Ok(()) };
        let refusal = |what| Invalid::new(name, format!("{}: the template {} {what}.", field.label, self.name));
        rule.fault(field, value).map(refusal).map_or(Ok(()), Err)
    }
}

impl FieldRule {
    /// Completes "the template …".
    fn fault(&self, field: &Field, value: &Value) -> Option<String> {
        if field.is_ordered() {
            let number = field.number(value)?;
            let is_low = field.number(&self.min).is_some_and(|least| number < least);
            let is_high = field.number(&self.max).is_some_and(|most| number > most);
            let low = is_low.then(|| format!("needs at least {}", field.write(&self.min)));
            return low.or(is_high.then(|| format!("allows at most {}", field.write(&self.max))));
        }
        let (allowed, items) = (json!(self.allowed), field.items(value));
        let mut known = field.items(&allowed);
        let is_free = known.is_empty();
        known.extend(self.required.iter().map(|item| item.to_lowercase()));
        let is_within = items.iter().all(|item| known.contains(item)) && (field.is_list() || !items.is_empty());
        (!is_free && !is_within).then(|| format!("allows only {}", shorten(&field.write(&allowed), 300)))
    }

    /// For a value that the job did not choose.
    fn bring_within(&self, field: &Field, value: &mut Value) {
        let bound = |bound: &Value, is_beyond: fn(&u64, &u64) -> bool| {
            field.number(value).zip(field.number(bound)).is_some_and(|(it, bound)| is_beyond(&it, &bound))
        };
        if bound(&self.max, u64::gt) || value.is_null() && UNBOUNDED.contains(&field.name) {
            value.clone_from(&self.max);
        } else if bound(&self.min, u64::lt) || value.is_null() && field.is_ordered() {
            value.clone_from(&self.min);
        } else if field.name == "nodes" && value == "" {
            *value = hostlist::fold(field.items(&json!(self.allowed)).iter().map(String::as_str)).into();
        } else if let [only] = &self.allowed[..]
            && !field.is_list()
        {
            value.clone_from(only);
        }
    }

    fn check(&self, field: &Field, cluster: &str, features: &[Feature]) -> Result<(), Invalid> {
        let misplaced = [
            ("min", !self.min.is_null() && !field.is_ordered()),
            ("max", !self.max.is_null() && !field.is_ordered()),
            ("allowed", !self.allowed.is_empty() && field.is_ordered()),
            ("required", !self.required.is_empty() && !field.is_list()),
        ];
        if let Some((part, _)) = misplaced.into_iter().find(|(_, is_wrong)| *is_wrong) {
            return Err(Invalid::new(part, format!("{} takes no {part}.", field.label)));
        }
        if self.allowed.len().max(self.required.len()) > MAX_VALUES {
            return Err(Invalid::new("allowed", "List at most 1,000 values."));
        }
        let of_item = |item: &Value| match (field.kind, item.as_str()) {
            (FieldKind::Names, _) => json!([item]),
            (FieldKind::Licenses, Some(name)) => json!({name: 1}),
            _ => item.clone(),
        };
        let single = [("default", &self.default), ("min", &self.min), ("max", &self.max)];
        let values = single.into_iter().filter(|(_, it)| !it.is_null()).map(|(part, it)| (part, it.clone()));
        let values = values.chain(self.allowed.iter().map(|item| ("allowed", of_item(item))));
        for (part, value) in values.chain(self.required.iter().map(|item| ("required", of_item(&json!(item))))) {
            // A job with only this value shows whether any job could have it.
            let gpus = (field.name == "gpu_type").then_some(1);
            let mut job = JobSpec { script: "true".into(), gpus, ..JobSpec::default() };
            let tried = job.edit(|job| {
                *at(job, field) = value;
                Ok(())
            });
            let tried = tried.and_then(|()| check_features(&job.normalized()?, cluster, features));
            tried.map_err(|fault| Invalid::new(part, format!("{}: {fault}", field.label)))?;
        }
        if field.number(&self.max).is_some_and(|most| field.number(&self.min) > Some(most)) {
            return Err(Invalid::new("max", format!("{}: the maximum is below the minimum.", field.label)));
        }
        let fault = self.fault(field, &self.default).filter(|_| !self.default.is_null());
        let refusal =
            |what| Invalid::new("default", format!("{}: the default is outside a rule that {what}.", field.label));
        fault.map(refusal).map_or(Ok(()), Err)
    }
}

fn at<'a>(job: &'a mut Value, field: &Field) -> &'a mut Value {
    job.pointer_mut(&field.pointer()).expect("a job has each of the fields")
}

impl JobSpec {
    /// Changes it as JSON, without what is large.
    fn edit(&mut self, change: impl FnOnce(&mut Value) -> Result<(), Invalid>) -> Result<(), Invalid> {
        let (tasks, base_env, stated) = (std::mem::take(&mut self.tasks), self.base_env.take(), self.stated.take());
        let mut job = json!(self);
        change(&mut job)?;
        let changed: Self = serde_json::from_value(job).map_err(|fault| Invalid::new("", format!("{fault}.")))?;
        *self = Self { tasks, base_env, stated, ..changed };
        Ok(())
    }

    /// Takes over each field in which `after` differs from `before`.
    pub fn adopt(&mut self, before: &Self, after: &Self) -> Result<(), Invalid> {
        let (mut before, mut after) = (json!(before), json!(after));
        self.edit(|job| {
            for field in FIELDS {
                if at(&mut before, field) != at(&mut after, field) {
                    *at(job, field) = at(&mut after, field).take();
                }
            }
            Ok(())
        })
    }
}

impl Rule for JobTemplate {
    shelved!("job template", templates, None);

    fn checked(mut self, cluster: &str, features: &[Feature]) -> Result<Self, Invalid> {
        check_title(&self.name, &self.description)?;
        self.members.check()?;
        self.fields.retain(|_, rule| *rule != FieldRule::default());
        for (name, rule) in &self.fields {
            check_label("fields", name)?;
            let known = || FIELDS.iter().map(|field| field.name).collect::<Vec<_>>().join(", ");
            let unknown = || Invalid::new("fields", format!("A template has no field {name:?}. It has: {}.", known()));
            let checked = rule.check(Field::named(name).ok_or_else(unknown)?, cluster, features);
            checked.map_err(|fault| fault.within(&format!("fields.{name}")))?;
        }
        Ok(self)
    }

    fn is_shown_to(&self, who: &Who) -> bool {
        self.members.is_empty() || self.members.include(who)
    }

    fn names(&self) -> Vec<Named<'_>> {
        self.members.names()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::settings::Settings;

    fn template(fields: Value) -> Result<JobTemplate, Invalid> {
        let template: JobTemplate = serde_json::from_value(json!({"name": "short", "fields": fields})).unwrap();
        template.checked("main", Feature::ALL)
    }

    fn applied(fields: Value, job: Value) -> Result<Value, String> {
        let mut spec: JobSpec = serde_json::from_value(job).unwrap();
        let site = Settings { default_time_limit_seconds: Some(86400), ..Settings::default() };
        template(fields).unwrap().apply(&mut spec, |spec| site.apply_defaults(spec)).map_err(|fault| fault.field)?;
        Ok(json!(spec))
    }

    #[test]
    fn a_job_has_each_field() {
        let mut job = json!(JobSpec::default());
        assert!(FIELDS.iter().all(|field| job.pointer_mut(&field.pointer()).is_some()));
    }

    #[test]
    fn what_a_job_leaves_out_is_brought_within_the_limits() {
        let fields = json!({
            "time_limit_seconds": {"max": 3600}, "cores": {"min": 2}, "max_units": {"max": 8}, "memory_mb": {"max": 512},
            "priority": {"max": "below_normal"}, "node_groups": {"required": ["fast"]}, "nodes": {"allowed": ["n[1-3]"]},
            "preemptable": {"allowed": [false]}, "licenses": {"required": ["ansys"]}, "retries": {"default": 2},
        });
        let job = applied(fields, json!({"node_groups": ["big"], "tasks": [{"command": "true"}]})).unwrap();
        let wanted = json!({
            "time_limit_seconds": 3600, "cores": 2, "max_units": 8, "memory_mb": null, "priority": "below_normal",
            "node_groups": ["big", "fast"], "nodes": "n[1-3]", "preemptable": false, "licenses": {"ansys": 1}, "retries": 2,
        });
        wanted.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(job[name], *value, "{name}"));
    }

    #[test]
    fn what_a_job_states_beyond_the_limits_is_refused() {
        let groups = json!({"node_groups": {"required": ["a"]}});
        let cases = [
            (json!({"cores": {"max": 4}}), json!({"cores": 5}), "cores"),
            (json!({"cores": {"max": 4}}), json!({"tasks": [{}, {"cores": 5}]}), "tasks[1].cores"),
            (json!({"priority": {"max": 2500}}), json!({"priority": "above_normal"}), "priority"),
            (json!({"project": {"allowed": ["a", "b"]}}), json!({}), "project"),
            (json!({"exclusive": {"allowed": [false]}}), json!({"exclusive": true}), "exclusive"),
            (json!({"nodes": {"allowed": ["n[1-3]"]}}), json!({"nodes": "N[3-4]"}), "nodes"),
            (groups, json!({"node_groups": ["b"], "group_match": "any"}), "group_match"),
        ];
        for (fields, job, field) in cases {
            assert_eq!(applied(fields, job), Err(field.into()));
        }
    }

    #[test]
    fn a_template_that_no_job_could_meet_is_refused() {
        let cases = [
            (json!({"colour": {"default": 1}}), "fields"),
            (json!({"cores": {"default": "many"}}), "fields.cores.default"),
            (json!({"cores": {"default": 8, "max": 4}}), "fields.cores.default"),
            (json!({"cores": {"min": 8, "max": 4}}), "fields.cores.max"),
            (json!({"unit": {"allowed": ["rack"]}}), "fields.unit.allowed"),
            (json!({"project": {"max": 4}}), "fields.project.max"),
        ];
        for (fields, field) in cases {
            assert_eq!(template(fields).unwrap_err().field, field);
        }
    }
}
