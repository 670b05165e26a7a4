//! HPC Pack's files, commands and REST API. No real HPC Pack runs here, so these follow its public descriptions.

mod commands;
mod files;
mod rest_jobs;
mod rest_nodes;

use base64::prelude::*;
use serde_json::{Value, json};

use crate::harness::*;

fn basic(portal: &Portal, name: &str, password: &str) -> Client {
    portal.anonymous.with("authorization", &format!("Basic {}", BASE64_STANDARD.encode(format!("{name}:{password}"))))
}

/// A list of properties as an object.
fn named(properties: &Value) -> Value {
    let pair = |it: &Value| (it["Name"].as_str().unwrap().to_owned(), it["Value"].as_str().unwrap().into());
    Value::Object(properties.as_array().unwrap().iter().map(pair).collect())
}

/// An object as a list of properties, spelled as generated clients do.
fn listed(object: Value) -> Value {
    object.as_object().unwrap().iter().map(|(name, value)| json!({"name": name, "value": value})).collect()
}

/// One property of each row, with spaces between them.
#[track_caller]
fn column(list: &Reply, name: &str) -> String {
    let value = |row: &Value| named(&row["Properties"])[name].as_str().unwrap().to_owned();
    Vec::from_iter(list.ok().as_array().unwrap().iter().map(value)).join(" ")
}

#[track_caller]
fn assert_has(whole: &Value, part: Value) {
    part.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(whole[name], *value, "{name} in {whole:#}"));
}
