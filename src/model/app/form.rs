//! A form's fields: how they depend on each other, and which values they take.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::spec::{MAX_PATH_BYTES, unix_text};
use crate::model::{Invalid, shorten, units, words};

const MAX_LINES_BYTES: usize = 32 << 10;
/// A choice can depend on a later field, so a form is gone through more than once.
const PASSES: usize = 3;

pub type Values = BTreeMap<String, String>;
/// Fields, each with the values that count.
pub type Condition = BTreeMap<String, Vec<String>>;

words! {
    #[derive(Default)]
    FieldKind {
        #[default]
        Text = "text",
        Lines = "lines",
        Number = "number",
        Switch = "switch",
        Choice = "choice",
        File = "file",
        Folder = "folder",
        Memory = "memory",
        Duration = "duration",
        Password = "password",
        Modules = "modules",
        Environment = "environment",
        Image = "image",
        /// Not shown, but a choice or a request can set it.
        Hidden = "hidden",
        /// Always its default.
        Fixed = "fixed",
    }
}

words! {
    /// What of the job a field gives.
    Resource {
        Cores = "cores",
        Memory = "memory",
        TimeLimit = "time_limit",
        Gpus = "gpus",
        Partition = "partition",
        Project = "project",
        Qos = "qos",
        WorkDir = "work_dir",
        JobName = "job_name",
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct AppField {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: FieldKind,
    pub label: String,
    /// In Markdown.
    pub help: String,
    /// Shown above it, in Markdown.
    pub heading: String,
    pub default: String,
    pub required: bool,
    /// Memory is in megabytes, and a duration in seconds.
    pub min: Option<f64>,
    pub max: Option<f64>,
    /// Whether a number may have a fraction.
    pub decimals: bool,
    pub choices: Vec<AppChoice>,
    /// It is shown, and has a value, only while each of these fields has one of these values.
    #[schema(value_type = BTreeMap<String, Vec<String>>)]
    pub when: Condition,
    /// Whether the form starts from last time's value.
    pub remember: bool,
    pub resource: Option<Resource>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct AppChoice {
    pub value: String,
    pub label: String,
    /// It is offered only while all of this holds.
    #[schema(value_type = BTreeMap<String, Vec<String>>)]
    pub when: Condition,
    /// And while none of this does.
    #[schema(value_type = BTreeMap<String, Vec<String>>)]
    pub unless: Condition,
    #[serde(skip)]
    pub effects: Vec<Effect>,
}

impl AppChoice {
    pub fn new(value: impl Into<String>, label: impl Into<String>) -> Self {
        Self { value: value.into(), label: label.into(), ..Self::default() }
    }
}

/// What a choice does to another field while it is chosen.
#[derive(Clone, Debug, PartialEq)]
pub struct Effect {
    pub target: String,
    pub change: Change,
    pub when: Condition,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// The field keeps its value.
    Hide,
    Min(f64),
    Max(f64),
    Set(String),
    Label(String),
    Help(String),
}

/// A field as the other fields' values leave it.
#[derive(Clone, Debug)]
pub struct Settled {
    pub field: AppField,
    pub value: String,
    pub is_shown: bool,
    /// Of each choice.
    pub is_offered: Vec<bool>,
}

/// On a page, `changed` names the field that was last changed, and a choice that is no longer offered gives way to
/// the first that is. Without it, what was given stands, to be refused.
pub fn settle(fields: &[AppField], given: &Values, changed: Option<&str>) -> Vec<Settled> {
    let start = |field: &AppField| {
        let value = given.get(&field.name).filter(|_| field.kind != FieldKind::Fixed).unwrap_or(&field.default);
        let switch = parse_switch(value).filter(|_| field.kind == FieldKind::Switch);
        (field.name.clone(), switch.map_or(value.clone(), |is_on| is_on.to_string()))
    };
    let mut values: Values = fields.iter().map(start).collect();
    let (mut settled, mut moved) = (Vec::new(), BTreeSet::from_iter(changed));
    let has =
        |values: &Values, (name, any): (&String, &Vec<String>)| values.get(name).is_some_and(|it| any.contains(it));
    let holds = |values: &Values, condition: &Condition| condition.iter().all(|part| has(values, part));
    for _ in 0..PASSES {
        let fresh =
            |it: &AppField| Settled { field: it.clone(), value: String::new(), is_shown: true, is_offered: Vec::new() };
        settled = fields.iter().map(fresh).collect();
        for (index, field @ AppField { name, .. }) in fields.iter().enumerate() {
            let is_offered =
                |it: &AppChoice| holds(&values, &it.when) && !it.unless.iter().any(|part| has(&values, part));
            settled[index].is_offered = field.choices.iter().map(is_offered).collect();
            if !holds(&values, &field.when) {
                (settled[index].is_shown, settled[index].field.required) = (false, false);
                values.insert(name.clone(), String::new());
                continue;
            }
            let mut offered = field.choices.iter().filter(|it| is_offered(it));
            let may_move = field.kind == FieldKind::Choice && (changed.is_some() || !given.contains_key(name));
            let chosen = offered.clone().find(|it| it.value == values[name]).or(offered.next().filter(|_| may_move));
            let Some(chosen) = chosen else { continue };
            if values.insert(name.clone(), chosen.value.clone()).as_ref() != Some(&chosen.value) {
                moved.insert(name);
            }
            for Effect { target, change, when } in &chosen.effects {
                let Some(it) = settled.iter_mut().find(|it| it.field.name == *target && holds(&values, when)) else {
                    continue;
                };
                match change.clone() {
                    Change::Hide => (it.is_shown, it.field.required) = (false, false),
                    Change::Min(least) => it.field.min = Some(least),
                    Change::Max(most) => it.field.max = Some(most),
                    Change::Label(label) => it.field.label = label,
                    Change::Help(help) => it.field.help = help,
                    Change::Set(value) if moved.contains(name.as_str()) || !given.contains_key(target) => {
                        values.insert(target.clone(), value);
                    }
                    Change::Set(_) => {}
                }
            }
        }
    }
    settled.iter_mut().for_each(|it| it.value = values[&it.field.name].clone());
    settled
}

/// Each value in its plain form: `true` or `false`, megabytes, seconds, and numbers without commas.
pub fn checked(settled: &[Settled]) -> Result<Values, Invalid> {
    let one = |it: &Settled| {
        let refusal = |why| Invalid::new(format!("values.{}", it.field.name), format!("{why}."));
        Ok((it.field.name.clone(), it.plain_value().map_err(refusal)?))
    };
    settled.iter().map(one).collect()
}

impl Settled {
    fn plain_value(&self) -> Result<String, String> {
        let Self { field, value, is_offered, is_shown } = self;
        if !is_shown && field.kind != FieldKind::Switch {
            return Ok(value.replace('\0', ""));
        }
        let value = field.read(value)?;
        let offered = || field.choices.iter().zip(is_offered).filter(|it| *it.1).map(|it| it.0.value.as_str());
        if field.kind == FieldKind::Choice
            && offered().next().map_or(!value.is_empty(), |_| offered().all(|it| it != value))
        {
            let all = shorten(&Vec::from_iter(offered()).join(", "), 300);
            return Err(format!("{:?} is not offered. Choose one of: {all}", shorten(&value, 70)));
        }
        match (field.required, field.kind, value.as_str()) {
            (true, FieldKind::Switch, "false") => Err("Tick this to go on".into()),
            (true, _, "") => Err("Fill this in".into()),
            (_, FieldKind::Choice | FieldKind::Fixed, _) if field.resource.is_some() => field.as_typed().read(&value),
            _ => Ok(value),
        }
    }
}

impl Resource {
    pub fn kind(self) -> FieldKind {
        match self {
            Self::Cores | Self::Gpus => FieldKind::Number,
            Self::Memory => FieldKind::Memory,
            Self::TimeLimit => FieldKind::Duration,
            Self::WorkDir => FieldKind::Folder,
            Self::Partition | Self::Project | Self::Qos | Self::JobName => FieldKind::Text,
        }
    }
}

impl AppField {
    /// The field as it would be without choices, and not fixed.
    pub fn as_typed(&self) -> Self {
        let kind = match self.kind {
            FieldKind::Choice | FieldKind::Fixed => self.resource.map_or(FieldKind::Lines, Resource::kind),
            kind => kind,
        };
        Self { kind, choices: Vec::new(), ..self.clone() }
    }

    /// Checks all but whether it is required, and whether it is among the choices.
    pub fn read(&self, typed: &str) -> Result<String, String> {
        use FieldKind::*;
        let is_long = matches!(self.kind, Lines | Hidden | Fixed | Choice);
        let most = if is_long { MAX_LINES_BYTES } else { MAX_PATH_BYTES };
        let text = if is_long || self.kind == Password { typed } else { typed.trim() };
        if text.len() > most {
            return Err(format!("This is longer than {}", units::bytes(most as u64)));
        }
        if text.contains('\0') || !is_long && text.contains(['\n', '\r']) {
            return Err("This may not hold a line break or a NUL".into());
        }
        match self.kind {
            Switch => parse_switch(text).map(|it| it.to_string()).ok_or_else(|| "Give true or false".into()),
            Lines => Ok(unix_text(text)),
            Number | Memory | Duration if !text.is_empty() => {
                let amount = self.amount(text)?;
                if self.min.is_some_and(|least| amount < least) || self.max.is_some_and(|most| amount > most) {
                    return Err(format!("Choose {}", self.range().unwrap_or_default()));
                }
                Ok(amount.to_string())
            }
            _ => Ok(text.into()),
        }
    }

    pub fn amount(&self, text: &str) -> Result<f64, String> {
        let shown = shorten(text, 70);
        match self.kind {
            FieldKind::Memory => units::parse_memory(&shown).map(|it| it as f64),
            FieldKind::Duration => units::parse_duration(&shown).map(|it| it as f64),
            // With a fraction allowed, 1,500 could mean two things.
            _ if self.decimals => {
                let number = text.parse().ok().filter(|it: &f64| it.is_finite());
                number.ok_or_else(|| format!("{shown:?} is not a number: write it like 1500 or 1.5"))
            }
            _ => {
                let is_grouped = text.split(',').skip(1).all(|group| group.len() == 3);
                let number =
                    text.replace(',', "").parse::<i64>().ok().filter(|it| is_grouped && it.unsigned_abs() < 1 << 53);
                number.map(|it| it as f64).ok_or_else(|| format!("{shown:?} is not a whole number"))
            }
        }
    }

    /// Such as `from 1 to 64`.
    pub fn range(&self) -> Option<String> {
        let show = |amount: f64| match self.kind {
            FieldKind::Memory => units::memory(amount as u64),
            FieldKind::Duration => units::exact_duration(amount as u64),
            _ => amount.to_string(),
        };
        match (self.min.map(show), self.max.map(show)) {
            (Some(least), Some(most)) => Some(format!("from {least} to {most}")),
            (Some(least), None) => Some(format!("at least {least}")),
            (None, most) => most.map(|most| format!("at most {most}")),
        }
    }
}

fn parse_switch(text: &str) -> Option<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "on" | "yes" | "1" => Some(true),
        "false" | "off" | "no" | "0" | "" => Some(false),
        _ => None,
    }
}
