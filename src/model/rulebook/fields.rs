//! The fields of a job that a template can speak of.

use serde_json::{Value, json};

use crate::model::cluster::Feature;
use crate::model::priority::Priority;
use crate::model::typed::{parse_licenses, parse_list};
use crate::model::{hostlist, units};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FieldKind {
    Count,
    Memory,
    Duration,
    Priority,
    Flag,
    Text,
    /// Its items are judged one by one, as are those of the next two.
    Names,
    Hosts,
    Licenses,
}

pub struct Field {
    /// As the API has it.
    pub name: &'static str,
    pub label: &'static str,
    pub kind: FieldKind,
    pub needs: Option<Feature>,
}

macro_rules! fields {
    ($($name:literal $label:literal $kind:ident $(if $needs:ident)?,)*) => {
        &[$(Field { name: $name, label: $label, kind: FieldKind::$kind, needs: fields!(@needs $($needs)?) }),*]
    };
    (@needs) => { None };
    (@needs $feature:ident) => { Some(Feature::$feature) };
}

pub const FIELDS: &[Field] = fields![
    "time_limit_seconds" "Time limit" Duration,
    "cores" "Cores" Count,
    "memory_mb" "Memory" Memory,
    "max_cores" "Most cores at once" Count,
    "gpus" "GPUs" Count if Gpus,
    "gpu_type" "GPU type" Text if Gpus,
    "priority" "Priority" Priority if Priority,
    "project" "Project" Text,
    "name" "Name" Text,
    "node_groups" "Node groups" Names if NodeGroups,
    "group_match" "Match of groups" Text if NodeGroups,
    "nodes" "Nodes" Hosts if Placement,
    "excluded_nodes" "Excluded nodes" Hosts if Placement,
    "unit" "Unit" Text if Placement,
    "min_units" "Fewest units" Count if Placement,
    "max_units" "Most units" Count if Placement,
    "exclusive" "Exclusive" Flag if Placement,
    "single_node" "Single node" Flag if Placement,
    "node_filter.min_cores" "Fewest cores of a node" Count if Placement,
    "node_filter.max_cores" "Most cores of a node" Count if Placement,
    "node_filter.min_memory_mb" "Least memory of a node" Memory if Placement,
    "node_filter.max_memory_mb" "Most memory of a node" Memory if Placement,
    "node_order" "Order of nodes" Text if Placement,
    "licenses" "Licences" Licenses if Placement,
    "preemptable" "Pre-emptable" Flag if Policy,
    "run_until_canceled" "Run until canceled" Flag if Workflows,
    "fail_on_task_failure" "Fail on task failure" Flag if Workflows,
    "run_dependents_anyway" "Run dependents anyway" Flag if Workflows,
    "valid_exit_codes" "Valid exit codes" Text if Workflows,
    "retries" "Retries" Count if Workflows,
    "notify.on_start" "Notify on start" Flag,
    "notify.on_end" "Notify on end" Flag,
    "partition" "Partition" Text if Partitions,
    "qos" "QOS" Text if Qos,
    "reservation" "Reservation" Text if Reservations,
];

impl Field {
    pub fn named(name: &str) -> Option<&'static Self> {
        FIELDS.iter().find(|field| field.name == name)
    }

    pub(super) fn pointer(&self) -> String {
        format!("/{}", self.name.replace('.', "/"))
    }

    /// Whether it takes `min` and `max`. The others take `allowed`.
    pub fn is_ordered(&self) -> bool {
        matches!(self.kind, FieldKind::Count | FieldKind::Memory | FieldKind::Duration | FieldKind::Priority)
    }

    /// Whether it takes `required`.
    pub fn is_list(&self) -> bool {
        matches!(self.kind, FieldKind::Names | FieldKind::Hosts | FieldKind::Licenses)
    }

    pub(super) fn number(&self, value: &Value) -> Option<u64> {
        match self.kind {
            FieldKind::Priority => Priority::try_from(value.clone()).ok().map(|it| it.number().into()),
            _ => value.as_u64(),
        }
    }

    /// What `allowed` and `required` are compared with, in lower case.
    pub(super) fn items(&self, value: &Value) -> Vec<String> {
        match value {
            Value::String(list) if self.kind == FieldKind::Hosts => hostlist::parse(list).unwrap_or_default(),
            Value::String(text) if text.is_empty() => Vec::new(),
            Value::String(text) => vec![text.to_lowercase()],
            Value::Array(items) => items.iter().flat_map(|item| self.items(item)).collect(),
            Value::Object(counts) => counts.keys().map(|name| name.to_lowercase()).collect(),
            // Of the flags, only `preemptable` can be null.
            Value::Null => vec!["true".into()],
            other => vec![other.to_string()],
        }
    }

    /// The list with one more item.
    pub(super) fn with(&self, mut list: Value, item: &str) -> Value {
        match &mut list {
            Value::Array(items) => items.push(item.into()),
            Value::Object(counts) => _ = counts.insert(item.into(), json!(1)),
            Value::String(hosts) => *hosts += &format!("{}{item}", if hosts.is_empty() { "" } else { "," }),
            _ => {}
        }
        list
    }

    /// What a rule can say of it, each with its label.
    pub fn parts(&self) -> &'static [(&'static str, &'static str)] {
        match (self.is_ordered(), self.is_list()) {
            (true, _) => &[("default", "Default"), ("min", "At least"), ("max", "At most")],
            (_, true) => &[("default", "Default"), ("allowed", "Only"), ("required", "Always")],
            _ => &[("default", "Default"), ("allowed", "Only")],
        }
    }

    /// One part of a rule, as people type it.
    pub fn read(&self, part: &str, text: &str) -> Result<Value, String> {
        if part == "allowed" || part == "required" {
            return match self.kind {
                FieldKind::Hosts if part == "required" => Ok(json!(hostlist::parse(text)?)),
                FieldKind::Hosts => Ok(json!([text])),
                // Each has commas of its own.
                _ if self.name == "valid_exit_codes" => Ok(text.split(", ").collect()),
                FieldKind::Flag => parse_list(text).iter().map(|item| self.read("default", item)).collect(),
                _ => Ok(json!(parse_list(text))),
            };
        }
        Ok(match self.kind {
            FieldKind::Count => json!(text.parse::<u64>().map_err(|_| format!("\"{text}\" is not a whole number"))?),
            FieldKind::Memory => json!(units::parse_memory(text)?),
            FieldKind::Duration => json!(units::parse_duration(text)?),
            FieldKind::Priority => json!(text.parse::<Priority>()?),
            FieldKind::Flag => match &*text.to_ascii_lowercase() {
                "yes" | "true" => json!(true),
                "no" | "false" => json!(false),
                _ => return Err(format!("\"{text}\" is neither yes nor no")),
            },
            FieldKind::Text | FieldKind::Hosts => json!(text),
            FieldKind::Names => json!(parse_list(text)),
            FieldKind::Licenses => json!(parse_licenses(text)?),
        })
    }

    /// As people type it.
    pub fn write(&self, value: &Value) -> String {
        match (self.kind, value) {
            (_, Value::Null) => String::new(),
            (FieldKind::Duration, _) => units::exact_duration(value.as_u64().unwrap_or_default()),
            (FieldKind::Memory, _) => match value.as_u64().unwrap_or_default() {
                megabytes if megabytes.is_multiple_of(1024) => format!("{} GB", megabytes / 1024),
                megabytes => format!("{megabytes} MB"),
            },
            (_, Value::String(text)) => text.clone(),
            (_, Value::Bool(flag)) => if *flag { "yes" } else { "no" }.into(),
            (_, Value::Array(items)) => items.iter().map(|item| self.write(item)).collect::<Vec<_>>().join(", "),
            (_, Value::Object(counts)) => {
                counts.iter().map(|(name, count)| format!("{name}:{count}")).collect::<Vec<_>>().join(", ")
            }
            (_, other) => other.to_string(),
        }
    }
}
