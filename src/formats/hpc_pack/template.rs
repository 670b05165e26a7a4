//! Job template files.

use serde_json::{Value, json};

use super::file::{EXTRAS, at, bounded, root, with_extras};
use super::properties::Properties;
use super::{job, values};
use crate::formats::xml::{self, Element};
use crate::model::rulebook::{Field, FieldRule, JobTemplate};
use crate::model::spec::JobSpec;
use crate::model::typed::parse_list;
use crate::model::{Invalid, shorten};

/// Each property with its field. An export takes a field's first property.
const FIELDS: &[(&str, &str)] = &[
    ("RuntimeSeconds", "time_limit_seconds"),
    ("ExpandedPriority", "priority"),
    ("Priority", "priority"),
    ("Project", "project"),
    ("Name", "name"),
    ("NodeGroups", "node_groups"),
    ("NodeGroupOp", "group_match"),
    ("RequestedNodes", "nodes"),
    ("ExcludedNodes", "excluded_nodes"),
    ("UnitType", "unit"),
    ("MaxCores", "max_cores"),
    ("IsExclusive", "exclusive"),
    ("SingleNode", "single_node"),
    ("MinCoresPerNode", "node_filter.min_cores"),
    ("MaxCoresPerNode", "node_filter.max_cores"),
    ("MinMemory", "node_filter.min_memory_mb"),
    ("MaxMemory", "node_filter.max_memory_mb"),
    ("OrderBy", "node_order"),
    ("SoftwareLicense", "licenses"),
    ("Preemptable", "preemptable"),
    ("RunUntilCanceled", "run_until_canceled"),
    ("FailOnTaskFailure", "fail_on_task_failure"),
    ("FailDependentTasks", "run_dependents_anyway"),
    ("JobValidExitCodes", "valid_exit_codes"),
    ("TaskExecutionFailureRetryLimit", "retries"),
    ("NotifyOnStart", "notify.on_start"),
    ("NotifyOnCompletion", "notify.on_end"),
];

/// The template, and the warnings.
pub fn read(bytes: &[u8]) -> Result<(JobTemplate, Vec<String>), Invalid> {
    let root = root(bytes, &["JobTemplate"])?;
    let (mut template, mut warnings) = (with_extras(JobTemplate::default(), &root)?, Vec::new());
    let stated = |name| root.attribute(name).unwrap_or_default().trim().to_owned();
    (template.name, template.description) = (stated("Name"), stated("Description"));
    let part_of = |property: &str, part| {
        let is_it =
            |item: &&Element| item.attribute("PropertyName").is_some_and(|it| it.eq_ignore_ascii_case(property));
        root.all("TemplateItem").find(is_it).and_then(|item| item.attribute(part)).unwrap_or_default()
    };
    // A bound in units means something only where jobs have no choice of unit.
    let unit = values::choice(values::UNITS, part_of("UnitType", "ValueRange")).ok();
    let in_units = |end, field| unit.map(|unit| (values::bound_name(end, unit), field));
    let known = FIELDS.iter().map(|(property, field)| (property.to_string(), *field));
    let known = Vec::from_iter(known.chain(in_units("Min", "min_units")).chain(in_units("Max", "max_units")));
    let are_automatic =
        ["Min", "Max"].map(|end| values::flag(part_of(&format!("AutoCalculate{end}"), "Default")) == Ok(true));
    for item in root.all("TemplateItem") {
        let name = item.attribute("PropertyName").unwrap_or_default().trim();
        let Some((property, field)) = known.iter().find(|(property, _)| property.eq_ignore_ascii_case(name)) else {
            let warning = || at(item, format!("{} has no effect here.", shorten(name, 70))).message;
            warnings.extend(is_restrictive(item).then(warning));
            continue;
        };
        let mut rule = rule_in(item, property, field).map_err(|fault| at(item, fault))?;
        if is_bound(field) && (are_automatic[usize::from(field.starts_with("max"))] || rule.default == 1) {
            rule.default = Value::Null;
        }
        if rule != FieldRule::default() {
            template.fields.insert((*field).into(), rule);
        }
    }
    Ok((template, bounded(warnings)))
}

fn is_bound(field: &str) -> bool {
    matches!(field, "max_cores" | "min_units" | "max_units")
}

/// HPC Pack writes an item for many properties that it leaves free.
fn is_restrictive(item: &Element) -> bool {
    let part = |name| item.attribute(name).unwrap_or_default().trim().to_lowercase();
    let is_usual = |name| ["", "0", "1", "2147483647", "true", "false"].contains(&&*part(name));
    let is_capped = part("MaxVal") == "1" && ["min", "max"].iter().any(|end| part("PropertyName").starts_with(end));
    is_capped
        || !["Default", "MinVal", "MaxVal"].into_iter().all(is_usual)
        || parse_list(&part("ValueRange")).len() == 1
}

fn pointer(field: &str) -> String {
    format!("/{}", field.replace('.', "/"))
}

/// As a job would have it. Null where it says nothing.
fn value_of(property: &str, field: &str, text: &str) -> Result<Value, Invalid> {
    let fault = |why| Invalid::new(property, format!("{property}: {why}."));
    Ok(match field {
        _ if text.is_empty() => Value::Null,
        _ if is_bound(field) => json!(values::limit::<u32>(text).map_err(fault)?),
        "priority" => json!(values::priority(text).map_err(fault)?),
        "preemptable" => json!(values::flag(text).map_err(fault)?),
        "retries" => json!(Some(values::count(text).map_err(fault)?).filter(|count| *count <= 100)),
        _ => {
            let mut job = job::blank();
            job::apply(&mut job, &Properties(vec![(property.into(), text.into())]))?;
            json!(job).pointer(&pointer(field)).cloned().unwrap_or_default()
        }
    })
}

fn rule_in(item: &Element, property: &str, name: &str) -> Result<FieldRule, Invalid> {
    let field = Field::named(name).expect("each is a template's field");
    let text = |part| item.attribute(part).unwrap_or_default().trim();
    let value = |text: &str| value_of(property, name, text);
    let mut rule = FieldRule { default: value(text("Default"))?, ..FieldRule::default() };
    if json!(JobSpec::default()).pointer(&pointer(name)) == Some(&rule.default) {
        rule.default = Value::Null;
    }
    if field.is_ordered() {
        // A job that leaves the field out would be given the minimum.
        let is_no_minimum = text("MinVal") == "0" || text("MinVal") == "1" && name != "retries";
        (rule.min, rule.max) =
            (if is_no_minimum { Value::Null } else { value(text("MinVal"))? }, value(text("MaxVal"))?);
    } else if field.is_list() {
        rule.allowed = parse_list(text("ValueRange")).into_iter().map(Value::from).collect();
        rule.required = parse_list(text("RequiredValues"));
    } else {
        rule.allowed = parse_list(text("ValueRange")).iter().map(|it| value(it)).collect::<Result<_, _>>()?;
        let is_either = rule.allowed.len() == 2 && rule.allowed[0].is_boolean();
        rule.allowed.retain(|_| !is_either);
    }
    Ok(rule)
}

fn text_of(property: &str, field: &str, value: &Value) -> String {
    let mut job = json!(job::blank());
    job.pointer_mut(&pointer(field)).into_iter().for_each(|it| it.clone_from(value));
    match serde_json::from_value(job) {
        _ if value.is_null() => String::new(),
        Ok(job) if !is_bound(field) => job::describe(&job).text(property).into(),
        _ => value.as_str().map_or_else(|| value.to_string(), String::from),
    }
}

/// It reads back as the same template.
pub fn write(template: &JobTemplate) -> String {
    let empty = || Element::new("JobTemplate").with("Name", &template.name).with("Description", &template.description);
    let (mut items, mut rest) = (Vec::new(), JobTemplate { members: template.members.clone(), ..Default::default() });
    for (field, rule) in template.rules() {
        let item = FIELDS.iter().find(|(_, it)| *it == field.name).map(|(property, _)| {
            let text = |value| text_of(property, field.name, value);
            let parts = [
                ("Default", text(&rule.default)),
                ("MinVal", text(&rule.min)),
                ("MaxVal", text(&rule.max)),
                ("ValueRange", Vec::from_iter(rule.allowed.iter().map(text)).join(",")),
                ("RequiredValues", rule.required.join(",")),
            ];
            let stated = parts.into_iter().filter(|(_, text)| !text.is_empty());
            stated.fold(Element::new("TemplateItem").with("PropertyName", property), |it, (part, text)| {
                it.with(part, text)
            })
        });
        let reads_back = |item: &Element| {
            let read = read(xml::write(&empty().holding([item.clone()])).as_bytes());
            read.is_ok_and(|(read, _)| read.fields.get(field.name) == Some(rule))
        };
        match item.filter(reads_back) {
            Some(item) => items.push(item),
            None => _ = rest.fields.insert(field.name.into(), rule.clone()),
        }
    }
    let extras = json!({"members": rest.members, "fields": rest.fields}).to_string();
    let extras = (rest != JobTemplate::default()).then(|| Element::text(EXTRAS, extras));
    xml::write(&empty().holding(items).holding(extras))
}
