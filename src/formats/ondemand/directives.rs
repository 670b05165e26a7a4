//! The `data-` directives by which one option changes other fields. Their names run fields and values together
//! with dashes, so they are cut where a field's name ends.

use serde_json::Value;

use super::text;
use crate::model::app::{AppField, Change, Condition, Effect, FieldKind};

#[derive(Clone, Debug)]
pub struct Directive {
    key: String,
    value: String,
}

impl Directive {
    pub fn new(key: &str, value: &Value) -> Self {
        Self { key: key.replace('_', "-"), value: text(value) }
    }
}

/// Gives a warning for each directive that has no effect. `boxes` has the values of check boxes, off and on.
pub fn apply(
    fields: &mut [AppField],
    directives: &[(usize, usize, Directive)],
    boxes: &[(String, [String; 2])],
) -> Vec<String> {
    let aliases =
        directives.iter().filter_map(|(.., it)| Some((squashed(it.key.strip_prefix("data-alias-")?), &*it.value)));
    let names = Names { fields: fields.to_vec(), aliases: aliases.collect(), boxes };
    let mut warnings = Vec::new();
    for (field, choice, Directive { key, value }) in directives {
        let choice = &mut fields[*field].choices[*choice];
        let after = |verb: &str| key.strip_prefix("data-")?.strip_prefix(verb)?.strip_prefix('-');
        let only = after("exclusive-option-for").and_then(|rest| names.condition(rest));
        match (only, after("option-for").and_then(|rest| names.condition(rest)), names.effect(after, value)) {
            (Some((name, any)), ..) if value == "true" => choice.when.entry(name).or_default().extend(any),
            (_, Some((name, any)), _) if value == "false" => choice.unless.entry(name).or_default().extend(any),
            (Some(_), ..) | (_, Some(_), _) => {}
            (.., Some(Effect { change: Change::Hide, .. })) if value != "true" => {}
            (.., Some(effect)) => choice.effects.push(effect),
            _ if after("alias").is_some() => {}
            _ => warnings.push(format!("{key}, on an option of {}, has no effect.", names.fields[*field].name)),
        }
        // What holds under a condition wins over what always does.
        choice.effects.sort_by_key(|effect| effect.when.len());
    }
    warnings
}

struct Names<'a> {
    fields: Vec<AppField>,
    aliases: Vec<(String, &'a str)>,
    boxes: &'a [(String, [String; 2])],
}

impl Names<'_> {
    /// The field with the longest name that `text` begins with, and what follows that.
    fn field<'t>(&self, text: &'t str) -> Option<(&AppField, &'t str)> {
        let mut ends = [text.len()].into_iter().chain(text.rmatch_indices('-').map(|it| it.0));
        ends.find_map(|end| {
            let field = self.fields.iter().find(|it| squashed(&it.name) == squashed(&text[..end]))?;
            Some((field, text[end..].trim_start_matches('-')))
        })
    }

    /// From `FIELD-VALUE`.
    fn condition(&self, text: &str) -> Option<(String, Vec<String>)> {
        let (field, value) = self.field(text)?;
        let known = field.choices.iter().map(|it| it.value.as_str()).chain([field.default.as_str(), value]);
        let aliased = self.aliases.iter().filter(|it| it.0 == squashed(value)).map(|it| it.1);
        let any = known.filter(|it| squashed(it) == squashed(value)).chain(aliased);
        Some((field.name.clone(), any.map(String::from).collect()))
    }

    fn effect<'t>(&self, after: impl Fn(&str) -> Option<&'t str>, value: &str) -> Option<Effect> {
        let verbs = ["hide", "min", "max", "set", "label", "help"];
        let (verb, (target, rest)) = verbs.into_iter().find_map(|verb| Some((verb, self.field(after(verb)?)?)))?;
        let when = match rest {
            "" => Condition::new(),
            _ => Condition::from([self.condition(rest.strip_prefix("for-")?)?]),
        };
        let change = match verb {
            "hide" => Change::Hide,
            "min" => Change::Min(value.parse().ok()?),
            "max" => Change::Max(value.parse().ok()?),
            "label" => Change::Label(value.into()),
            "help" => Change::Help(value.into()),
            _ if target.kind == FieldKind::Fixed => return None,
            _ => Change::Set(match self.boxes.iter().find(|it| it.0 == target.name) {
                Some((_, [_, on])) => (value == on || value == "true").to_string(),
                None => value.into(),
            }),
        };
        Some(Effect { target: target.name.clone(), change, when })
    }
}

fn squashed(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}
