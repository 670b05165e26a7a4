//! The fields of a job that a template can speak of.

use serde_json::{Value, json};

use crate::model::priority::Priority;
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
}

macro_rules! fields {
    ($($name:literal $label:literal $kind:ident,)*) => { &[$(Field { name: $name, label: $label, kind: FieldKind::$kind }),*] };
}

pub const FIELDS: &[Field] = fields![
    "time_limit_seconds" "Time limit" Duration,
    "cores" "Cores" Count,
    "memory_mb" "Memory" Memory,
    "max_cores" "Most cores at once" Count,
    "gpus" "GPUs" Count,
    "gpu_type" "GPU type" Text,
    "priority" "Priority" Priority,
    "project" "Project" Text,
    "name" "Name" Text,
    "node_groups" "Node groups" Names,
    "group_match" "Match of groups" Text,
    "nodes" "Nodes" Hosts,
    "excluded_nodes" "Excluded nodes" Hosts,
    "unit" "Unit" Text,
    "min_units" "Fewest units" Count,
    "max_units" "Most units" Count,
    "exclusive" "Exclusive" Flag,
    "single_node" "Single node" Flag,
    "node_filter.min_cores" "Fewest cores of a node" Count,
    "node_filter.max_cores" "Most cores of a node" Count,
    "node_filter.min_memory_mb" "Least memory of a node" Memory,
    "node_filter.max_memory_mb" "Most memory of a node" Memory,
    "node_order" "Order of nodes" Text,
    "licenses" "Licences" Licenses,
    "preemptable" "Pre-emptable" Flag,
    "run_until_canceled" "Run until canceled" Flag,
    "fail_on_task_failure" "Fail on task failure" Flag,
    "run_dependents_anyway" "Run dependents anyway" Flag,
    "valid_exit_codes" "Valid exit codes" Text,
    "retries" "Retries" Count,
    "notify.on_start" "Notify on start" Flag,
    "notify.on_end" "Notify on end" Flag,
    "partition" "Partition" Text,
    "qos" "QOS" Text,
    "reservation" "Reservation" Text,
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
            (_, Value::Array(items)) => items.iter().map(|item| self.write(item)).collect::<Vec<_>>().join(", "),
            (_, Value::Object(counts)) => {
                counts.iter().map(|(name, count)| format!("{name}:{count}")).collect::<Vec<_>>().join(", ")
            }
            (_, other) => other.to_string(),
        }
    }
}
