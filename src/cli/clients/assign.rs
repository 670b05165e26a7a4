//! Sets any field of a job or a rule from `NAME=VALUE`, with the API's names: `limits.cores=64`.

use anyhow::{Context, Result, anyhow};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::settings::value_of;
use crate::model::rulebook::Field;
use crate::model::typed::{parse_dependencies, parse_licenses, parse_list, parse_moment};

/// Their keys may hold dots.
const MAPS: [&str; 3] = ["licenses", "env", "properties"];
/// Their values are words in lower case.
const WORDS: [&str; 7] = ["mode", "order", "preemption", "unit", "group_match", "kind", "period"];

/// An empty value gives a field its default.
pub fn assigned<T: Serialize + DeserializeOwned>(it: T, changes: &[(String, String)]) -> Result<T> {
    if changes.is_empty() {
        return Ok(it);
    }
    serde_path_to_error::deserialize(changed(json!(it), changes)?).map_err(|fault| anyhow!("{fault}"))
}

pub fn changed(mut whole: Value, changes: &[(String, String)]) -> Result<Value> {
    for (name, text) in changes {
        set(&mut whole, name, text).with_context(|| name.clone())?;
    }
    Ok(whole)
}

fn set(place: &mut Value, path: &str, text: &str) -> Result<()> {
    let (name, rest) = path.split_once('.').map_or((path, None), |(name, rest)| (name, Some(rest)));
    let name = if name == "licences" { "licenses" } else { name };
    if let (Some(items), Some(rest)) = (place.as_array_mut(), rest) {
        let item = name.parse().ok().and_then(|index: usize| items.get_mut(index));
        return set(item.context("there is no such item; they count from 0")?, rest, text);
    }
    let inner = field_of(place, name)?;
    match rest {
        None => {
            let value = typed(name, inner, text);
            put(place, name, text, value)
        }
        Some(key) if name == "licenses" => put(inner, &key.to_ascii_lowercase(), text, value_of(key, text)),
        Some(key) if MAPS.contains(&name) => put(inner, key, text, Ok(text.into())),
        Some(rest) if name == "fields" => {
            let (field, part) = rest.rsplit_once('.').context("write it like fields.cores.max")?;
            let value = Field::named(field).map_or(Ok(text.into()), |it| it.read(part, text));
            put(field_of(inner, field)?, part, text, value.map_err(anyhow::Error::msg))
        }
        Some(rest) => set(inner, rest, text),
    }
}

/// One that is missing is added. An earlier change may have put anything in the object's place.
fn field_of<'a>(object: &'a mut Value, name: &str) -> Result<&'a mut Value> {
    anyhow::ensure!(object.is_object() || object.is_null(), "there is no such field");
    Ok(&mut object[name])
}

fn put(object: &mut Value, key: &str, text: &str, value: Result<Value>) -> Result<()> {
    match text.is_empty() {
        true => _ = object.as_object_mut().map(|fields| fields.remove(key)),
        false => *field_of(object, key)? = value?,
    }
    Ok(())
}

/// What the field holds now tells its type.
fn typed(name: &str, present: &Value, text: &str) -> Result<Value> {
    let value = match present {
        _ if name.ends_with("_at") || name == "hold_until" => parse_moment(text).map(|at| json!(at)),
        _ if WORDS.contains(&name) => Ok(text.to_lowercase().into()),
        Value::String(_) => Ok(text.into()),
        _ if text.starts_with(['[', '{']) => return Ok(serde_json::from_str(text)?),
        _ if name == "licenses" => parse_licenses(text).map(|it| json!(it)),
        Value::Array(_) if name == "depends_on" && text.starts_with(|c: char| c.is_ascii_digit()) => {
            Ok(parse_dependencies(text).map_or_else(|_| json!(parse_list(text)), |it| json!(it)))
        }
        Value::Array(_) => Ok(json!(parse_list(text))),
        _ => return value_of(name, text),
    };
    value.map_err(anyhow::Error::msg)
}

/// The lines that would set all that it holds.
pub fn lines(prefix: &str, value: &Value) -> String {
    match value {
        Value::Object(fields) => fields
            .iter()
            .map(|(name, it)| lines(&format!("{prefix}{}{name}", if prefix.is_empty() { "" } else { "." }), it))
            .collect(),
        Value::Null => format!("{prefix}=\n"),
        Value::String(text) => format!("{prefix}={text}\n"),
        Value::Array(items) => {
            let items = items.iter().map(|it| it.as_str().map_or_else(|| it.to_string(), String::from));
            format!("{prefix}={}\n", items.collect::<Vec<_>>().join(","))
        }
        other => format!("{prefix}={other}\n"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::spec::{JobSpec, TaskSpec};

    fn job(changes: &[&str]) -> Result<Value> {
        let changes = Vec::from_iter(changes.iter().map(|it| super::super::assignment(it).unwrap()));
        let job = JobSpec { retries: 3, tasks: vec![TaskSpec::default()], ..JobSpec::default() };
        Ok(json!(assigned(job, &changes)?))
    }

    #[test]
    fn a_value_is_read_as_its_field_needs() {
        let changes =
            ["name=7", "node_filter.min_memory_mb=2G", "properties.a.b=1", "tasks.0.depends_on=a, b", "retries="];
        let job = job(&changes).unwrap();
        let seen =
            [&job["name"], &job["node_filter"]["min_memory_mb"], &job["properties"], &job["tasks"][0]["depends_on"]];
        assert_eq!(json!([seen, job["retries"]]), json!([["7", 2048, {"a.b": "1"}, ["a", "b"]], 0]));
    }

    #[test]
    fn what_is_no_field_is_refused() {
        for change in ["colour=red", "name.x=1", "tasks.1.name=a", "tasks.x=1", "cores=many", "fields.x=1", "=1"] {
            assert!(job(&[change]).is_err(), "{change}");
        }
        assert!(job(&["env=a", "env.B=1"]).is_err() && job(&["fields=a", "fields.cores.max=1"]).is_err());
    }
}
