//! The `[[field]]` tables of `app.toml`.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::{Spanned, Value};

use super::Marks;
use crate::model::app::{AppChoice, AppField, Condition, FieldKind, Resource};

const SOFTWARE: &str = "software";
/// A template would read these as something else.
const RESERVED: [&str; 12] = ["true", "false", "none", "loop", "self", "and", "or", "not", "in", "is", "if", "else"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WrittenField {
    name: Spanned<String>,
    #[serde(rename = "type")]
    kind: Option<Spanned<String>>,
    label: Option<String>,
    #[serde(default)]
    help: String,
    #[serde(default)]
    heading: String,
    default: Option<Spanned<Value>>,
    #[serde(default)]
    required: bool,
    min: Option<Spanned<Value>>,
    max: Option<Spanned<Value>>,
    #[serde(default)]
    decimals: bool,
    #[serde(default)]
    choices: Vec<Spanned<Value>>,
    when: Option<Spanned<BTreeMap<String, Value>>>,
    remember: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenChoice {
    value: Value,
    label: Option<String>,
    #[serde(default)]
    when: BTreeMap<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct SoftwareDefault {
    modules: Vec<String>,
    environment: String,
    image: String,
}

impl WrittenField {
    /// `software` is three fields.
    pub(super) fn read(&self, earlier: &[AppField], marks: &mut Marks) -> Vec<AppField> {
        let name = self.name.get_ref();
        let is_word = name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_word || RESERVED.contains(&name.to_ascii_lowercase().as_str()) {
            marks.add(&self.name, format!("{name:?} cannot name a field. Use letters, digits and _, and no keyword."));
        } else if earlier.iter().any(|it| it.name.split('.').next() == Some(name)) {
            marks.add(&self.name, format!("There is a field {name} already."));
        }
        let resource = Resource::ALL.iter().copied().find(|it| it.as_str() == name);
        let (label, kind) = usual(name, resource, !self.choices.is_empty());
        let mut field = AppField {
            name: name.clone(),
            kind: self.kind(kind, resource.is_some() || name == SOFTWARE, marks),
            label: self.label.clone().unwrap_or(label),
            help: self.help.clone(),
            heading: self.heading.clone(),
            required: self.required,
            decimals: self.decimals,
            resource,
            ..AppField::default()
        };
        field.remember = self.remember.unwrap_or(true) && field.kind != FieldKind::Password;
        if let Some(when) = &self.when {
            field.when = condition(when.get_ref(), earlier).map_err(|why| marks.add(when, why)).unwrap_or_default();
        }
        self.read_limits(&mut field, marks);
        if name == SOFTWARE {
            return self.software(field, marks);
        }
        self.read_choices(&mut field, earlier, marks);
        if let Some(default) = &self.default {
            field.default = text(default.get_ref()).and_then(|it| fit(&field, it)).unwrap_or_else(|why| {
                marks.add(default, format!("The default of {name} does not fit. {why}."));
                String::new()
            });
        } else if field.kind == FieldKind::Fixed {
            marks.add(&self.name, "A fixed field needs a default.");
        }
        vec![field]
    }

    fn kind(&self, usual: FieldKind, is_known: bool, marks: &mut Marks) -> FieldKind {
        use FieldKind::*;
        const KINDS: [FieldKind; 11] =
            [Text, Lines, Number, Switch, Choice, File, Folder, Memory, Duration, Password, Fixed];
        let (Some(written), name) = (&self.kind, self.name.get_ref()) else { return usual };
        match KINDS.into_iter().find(|kind| kind.as_str() == written.get_ref()) {
            Some(kind) if !is_known || kind == usual || kind == Fixed && name != SOFTWARE => return kind,
            _ if name == SOFTWARE && written.get_ref() == SOFTWARE => {}
            _ if is_known => marks.add(written, format!("The field {name} has a type of its own. Take this line out.")),
            _ => {
                let all = KINDS.map(FieldKind::as_str).join(", ");
                marks.add(written, format!("{:?} is not a type. There are: {all}.", written.get_ref()));
            }
        }
        usual
    }

    fn read_limits(&self, field: &mut AppField, marks: &mut Marks) {
        let has_amount = matches!(field.kind, FieldKind::Number | FieldKind::Memory | FieldKind::Duration);
        if field.decimals && (field.kind != FieldKind::Number || field.resource.is_some()) {
            marks.add(&self.name, "Only a number of the app's own can have decimals.");
        }
        let [min, max] = [&self.min, &self.max].map(|written| {
            let written = written.as_ref()?;
            let amount = match has_amount {
                true => text(written.get_ref()).and_then(|it| field.amount(&it)),
                false => Err("Only a number, memory or a duration has min and max".into()),
            };
            amount.map_err(|why| marks.add(written, format!("{why}."))).ok()
        });
        (field.min, field.max) = (min, max);
        if let Some(written) = self.max.as_ref().filter(|_| max.is_some() && max < min) {
            marks.add(written, "max is below min.");
        }
    }

    fn read_choices(&self, field: &mut AppField, earlier: &[AppField], marks: &mut Marks) {
        if (field.kind == FieldKind::Choice) == self.choices.is_empty() {
            return marks.add(&self.name, "A field has choices if, and only if, its type is choice.");
        }
        let read = |written: &Value| {
            let WrittenChoice { value, label, when } = match written {
                Value::Table(_) => {
                    written.clone().try_into().map_err(|it: toml::de::Error| format!("{}.", it.message()))?
                }
                _ => WrittenChoice { value: written.clone(), label: None, when: BTreeMap::new() },
            };
            let value = text(&value).and_then(|it| fit(&field.as_typed(), it)).map_err(|why| format!("{why}."))?;
            let choice = AppChoice::new(&value, label.as_ref().unwrap_or(&value));
            Ok::<_, String>(AppChoice { when: condition(&when, earlier)?, ..choice })
        };
        field.choices =
            self.choices.iter().filter_map(|it| read(it.get_ref()).map_err(|why| marks.add(it, why)).ok()).collect();
    }

    fn software(&self, field: AppField, marks: &mut Marks) -> Vec<AppField> {
        let shape = "Write it like { modules = [\"gcc\"], environment = \"/path\", image = \"/path\" }.";
        let default =
            self.default.as_ref().and_then(|it| it.get_ref().clone().try_into().map_err(|_| marks.add(it, shape)).ok());
        let SoftwareDefault { modules, environment, image } = default.unwrap_or_default();
        if field.required || !self.choices.is_empty() {
            marks.add(&self.name, "The field software takes neither required nor choices.");
        }
        let parts = [
            (FieldKind::Modules, "Modules", modules.join(" ")),
            (FieldKind::Environment, "Conda or virtual environment", environment),
            (FieldKind::Image, "Apptainer image", image),
        ];
        let part = |(kind, label, default): (FieldKind, &str, String)| {
            let whole = if kind == FieldKind::Modules { &field } else { &AppField::default() };
            let (help, heading) = (whole.help.clone(), whole.heading.clone());
            AppField {
                name: format!("{SOFTWARE}.{kind}"),
                kind,
                label: label.into(),
                default,
                help,
                heading,
                ..field.clone()
            }
        };
        parts.map(part).into()
    }
}

/// The label and the type of a field that states neither.
fn usual(name: &str, resource: Option<Resource>, has_choices: bool) -> (String, FieldKind) {
    let label = match resource {
        Some(Resource::Gpus) => "GPUs",
        Some(Resource::Qos) => "QOS",
        Some(Resource::WorkDir) => "Working folder",
        _ => name,
    };
    let mut label = label.replace('_', " ");
    label.get_mut(..1).into_iter().for_each(str::make_ascii_uppercase);
    (label, if has_choices { FieldKind::Choice } else { resource.map(Resource::kind).unwrap_or_default() })
}

fn text(value: &Value) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Integer(number) => Ok(number.to_string()),
        Value::Float(number) => Ok(number.to_string()),
        Value::Boolean(is_on) => Ok(is_on.to_string()),
        _ => Err("Write text in quotes, a number, true or false".into()),
    }
}

/// Gives `value` back if the field takes it.
fn fit(field: &AppField, value: String) -> Result<String, String> {
    field.as_typed().read(&value)?;
    match field.choices.is_empty() || field.choices.iter().any(|it| it.value == value) {
        true => Ok(value),
        false => Err(format!("{value:?} is not among the choices of {}", field.name)),
    }
}

fn condition(written: &BTreeMap<String, Value>, earlier: &[AppField]) -> Result<Condition, String> {
    let part = |(name, values): (&String, &Value)| {
        let field =
            earlier.iter().find(|it| it.name == *name).ok_or(format!("No field above this one is named {name}."))?;
        let one = |value| match field.kind {
            FieldKind::Switch => field.read(&text(value)?),
            _ => fit(field, text(value)?),
        };
        let any = values.as_array().map_or(std::slice::from_ref(values), Vec::as_slice).iter().map(one);
        Ok((name.clone(), any.collect::<Result<_, String>>().map_err(|why| format!("{why}."))?))
    };
    written.iter().map(part).collect()
}
