//! `script.sh`: a Jinja template for bash, in which every value that is printed is quoted.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Object, ObjectRepr, Value, ValueKind};
use minijinja::{Environment, Error, ErrorKind, UndefinedBehavior};

use super::{SCRIPT_FILE, placement};
use crate::model::app::{AppField, FieldKind, Mistake, Values, settle};
use crate::model::bash;

/// A path that begins with `~`.
#[derive(Debug)]
struct InHome(String);

impl Object for InHome {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

fn engine() -> Environment<'static> {
    let (mut engine, mut syntax) = (Environment::new(), SyntaxConfig::builder());
    // The usual {# would catch bash's ${#name}.
    syntax.comment_delimiters("{{#", "#}}").keep_trailing_newline(true);
    engine.set_syntax(syntax.build().expect("the delimiters differ"));
    engine.set_undefined_behavior(UndefinedBehavior::Strict);
    engine.set_formatter(|out, _, value| Ok(out.write_str(&quoted(value)?)?));
    engine.add_filter("words", |text: String| {
        let unclosed = || Error::new(ErrorKind::InvalidOperation, format!("a quote in {text:?} is never closed"));
        shlex::split(&text).map(Value::from).ok_or_else(unclosed)
    });
    engine
}

/// A list is one word for each item.
fn quoted(value: &Value) -> Result<String, Error> {
    Ok(match (value.downcast_object_ref::<InHome>(), value.kind()) {
        (Some(InHome(path)), _) => bash::path(path),
        (_, ValueKind::Seq | ValueKind::Iterable) => {
            value.try_iter()?.map(|item| quoted(&item)).collect::<Result<Vec<_>, _>>()?.join(" ")
        }
        (_, ValueKind::Bool) => value.is_true().to_string(),
        (_, ValueKind::None) => bash::word(""),
        _ => bash::word(&value.to_string()),
    })
}

fn context(fields: &[AppField], values: &Values) -> Value {
    let mut all = BTreeMap::<String, Value>::new();
    for field in fields {
        let text = values.get(&field.name).map_or("", String::as_str);
        let value = match field.as_typed().kind {
            FieldKind::Switch => Value::from(text == "true"),
            FieldKind::Number if field.decimals => Value::from(text.parse::<f64>().ok()),
            FieldKind::Number | FieldKind::Memory | FieldKind::Duration => Value::from(text.parse::<i64>().ok()),
            FieldKind::File | FieldKind::Folder if text.starts_with('~') => Value::from_object(InHome(text.into())),
            _ => Value::from(text),
        };
        match field.name.split_once('.') {
            // `software` says whether any is chosen.
            Some((whole, _)) => {
                all.insert(whole.into(), (value.is_true() || all.get(whole).is_some_and(Value::is_true)).into())
            }
            None => all.insert(field.name.clone(), value),
        };
    }
    all.into()
}

fn mistake(error: Error) -> Mistake {
    let detail = error.detail().map(|detail| format!(": {detail}")).unwrap_or_default();
    Mistake::new(SCRIPT_FILE, error.line(), format!("{}{detail}.", error.kind()))
}

/// A tag that has a line to itself leaves no empty line: its line end moves inside it, so that lines keep their numbers.
/// Jinja's own trimming would also join a line that only ends in a tag to the next.
fn without_tag_lines(template: &str) -> String {
    let (mut result, mut is_raw) = (String::new(), false);
    for line in template.split_inclusive('\n') {
        let has = |tag: &str| line.contains(tag);
        is_raw = (is_raw || has("{% raw %}")) && !has("{% endraw %}");
        let alone = [("{%", "%}"), ("{{#", "#}}")].into_iter().find_map(|(start, end)| {
            let inner = line.trim().strip_prefix(start)?.strip_suffix(end)?;
            (!inner.contains(end) && !inner.ends_with(['-', '+'])).then(|| format!("{start}{inner}\n{end}"))
        });
        result += alone.as_deref().filter(|_| !is_raw && !has("{% endraw %}")).unwrap_or(line);
    }
    result
}

/// It begins with `#!`.
pub fn render(template: &str, fields: &[AppField], values: &Values) -> Result<String, Mistake> {
    let script = engine().render_str(&without_tag_lines(template), context(fields, values)).map_err(mistake)?;
    Ok(if script.starts_with("#!") { script } else { format!("#!/bin/bash\n{script}") })
}

pub fn check(template: &str, fields: &[AppField]) -> Vec<Mistake> {
    let at = |line, message: String| Mistake::new(SCRIPT_FILE, line, message);
    if !bash::is_bash(template) {
        return vec![at(
            Some(1),
            "Values are quoted for bash, so the script must be for bash. It can call any program.".into(),
        )];
    }
    let engine = engine();
    let compiled = match engine.template_from_str(template) {
        Ok(compiled) => compiled,
        Err(error) => return vec![mistake(error)],
    };
    let is_known = |name: &str| {
        fields.iter().any(|it| it.name.split('.').next() == Some(name)) || engine.globals().any(|it| it.0 == name)
    };
    let unknown = compiled.undeclared_variables(false).into_iter().filter(|name| !is_known(name));
    let unknown = unknown.map(|name| at(placement::line_of(template, &name), format!("No field is named {name}.")));
    let is_bounded = |field: &AppField| {
        use FieldKind::*;
        matches!(field.as_typed().kind, Number | Memory | Duration | Switch | Choice)
    };
    let typed_freely = Vec::from_iter(fields.iter().filter(|it| !is_bounded(it)).map(|it| it.name.as_str()));
    let misplaced = placement::misplaced(template, &typed_freely).into_iter().map(|(line, place)| {
        let message = match place {
            placement::IN_ARITHMETIC => "In arithmetic bash would run a text as code. Make the field a number.".into(),
            _ => format!(
                "A value is quoted already, so it cannot stand {place}. Write NAME={{{{ … }}}} above, and $NAME here."
            ),
        };
        at(Some(line), message)
    });
    let mut mistakes = Vec::from_iter(unknown.chain(misplaced));
    mistakes.sort_by_key(|it| it.line);
    if mistakes.is_empty() {
        mistakes.extend(samples(fields).find_map(|values| render(template, fields, &values).err()));
    }
    mistakes
}

/// The defaults, and then each choice and switch in turn, so that what is behind a condition is tried too.
pub fn samples(fields: &[AppField]) -> impl Iterator<Item = Values> {
    let variations = fields.iter().flat_map(|field| {
        let switched = ["true", "false"].into_iter().filter(|_| field.kind == FieldKind::Switch);
        let others = field.choices.iter().map(|it| it.value.as_str()).chain(switched);
        others.map(|value| Values::from([(field.name.clone(), value.into())]))
    });
    [Values::new()].into_iter().chain(variations.take(40)).map(|given| {
        let plain = settle(fields, &given, Some("")).into_iter().map(|it| {
            let typed = if it.value.is_empty() && it.field.required { "1" } else { &it.value };
            let unbounded = AppField { min: None, max: None, ..it.field.as_typed() };
            (it.field.name, unbounded.read(typed).unwrap_or_default())
        });
        plain.collect()
    })
}
