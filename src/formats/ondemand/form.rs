//! From `form.yml` to fields, and from their values to the app's context.

use serde_json::{Value, json};

use super::directives::{self, Directive};
use super::{Entry, Rendered, is_true, items, merge, text};
use crate::model::app::{AppChoice, AppField, FieldKind, MAX_FIELDS, Mistake, Resource, Values};

pub const CLUSTER: &str = "cluster";
const AUTO_MODULES: &str = "auto_modules_";
const FORM_KEYS: [&str; 8] = ["form", "attributes", "cluster", "cacheable", "title", "description", "submit", "view"];
const ATTRIBUTE_KEYS: [&str; 19] = [
    "widget",
    "label",
    "help",
    "header",
    "value",
    "required",
    "options",
    "cacheable",
    "fixed",
    "min",
    "max",
    "step",
    "checked_value",
    "unchecked_value",
    "html_options",
    "directory",
    "show_files",
    "id",
    "default",
];

#[derive(Clone, Debug)]
pub struct Form {
    pub entry: Entry,
    pub is_unprotected: bool,
    /// Without [`CLUSTER`], unless the form lists it.
    pub fields: Vec<AppField>,
    /// Open OnDemand's ids, or patterns for them.
    pub clusters: Vec<String>,
    /// What it holds that has no effect here.
    pub warnings: Vec<Mistake>,
    /// The values of each check box, off and on.
    boxes: Vec<(String, [String; 2])>,
    /// Each with its field's and its choice's place.
    directives: Vec<(usize, usize, Directive)>,
    file: String,
}

impl Form {
    pub fn read(rendered: Rendered) -> Result<Self, Mistake> {
        let Rendered { entry, file, written, globals, groups, unused, has_password } = rendered;
        let written = Value::Object(written);
        if !written["form"].is_array() && !written["form"].is_null() || items(&written["form"]).len() > MAX_FIELDS {
            return Err(Mistake::new(&file, None, format!("form is a list of at most {MAX_FIELDS} names.")));
        }
        let (fields, boxes, directives) = Default::default();
        let clusters = items(&written["cluster"]).iter().map(text).collect();
        let warnings = unused.iter().map(|file| Mistake::new(file, None, "This file is not used.")).collect();
        let mut form =
            Self { entry, is_unprotected: !has_password, fields, clusters, warnings, boxes, directives, file };
        form.warn_of_keys(&written, &FORM_KEYS, "The form");
        for id in items(&written["form"]).iter().map(text) {
            let (mut attribute, resource) = built_in(&id, &groups);
            if id.starts_with("auto_") && attribute == json!({}) {
                form.warn(format!("{id} is not filled in by the portal. It is a plain field."));
            }
            for given in globals.get(&id).into_iter().chain(written["attributes"].get(&id)) {
                let fixed = json!({"value": given, "fixed": true});
                merge(&mut attribute, if given.is_object() { given } else { &fixed });
            }
            let remembers = [&attribute, &written].iter().find_map(|it| it.get("cacheable")).is_none_or(is_true);
            form.add(&id, &attribute, resource, remembers);
        }
        Ok(form)
    }

    fn warn(&mut self, message: String) {
        let warning = Mistake::new(&self.file, None, message);
        self.warnings.extend((!self.warnings.contains(&warning)).then_some(warning));
    }

    fn warn_of_keys(&mut self, table: &Value, known: &[&str], owner: &str) {
        for key in table.as_object().into_iter().flat_map(|it| it.keys()).filter(|key| !known.contains(&key.as_str())) {
            self.warn(format!("{owner} has {key}, which has no effect."));
        }
    }

    fn add(&mut self, id: &str, attribute: &Value, resource: Option<Resource>, remembers: bool) {
        let name = match id {
            "auto_batch_clusters" => CLUSTER.into(),
            _ if id.starts_with(AUTO_MODULES) => id.to_lowercase().replace(['-', '/'], "_"),
            _ => id.to_owned(),
        };
        if self.fields.iter().any(|it| it.name == name) {
            return;
        }
        self.warn_of_keys(attribute, &ATTRIBUTE_KEYS, id);
        let number = |key: &str| text(&attribute[key]).parse::<f64>().ok();
        let titled =
            id.split('_').map(|word| word.chars().take(1).flat_map(char::to_uppercase).chain(word.chars().skip(1)));
        let mut field = AppField {
            kind: self.kind(id, attribute),
            label: attribute.get("label").map_or_else(|| Vec::from_iter(titled.map(String::from_iter)).join(" "), text),
            help: text(&attribute["help"]),
            heading: text(&attribute["header"]),
            default: ["value", "default", "directory"]
                .iter()
                .find_map(|key| attribute.get(key))
                .map(text)
                .unwrap_or_default(),
            required: is_true(&attribute["required"]),
            decimals: text(&attribute["step"]) == "any" || number("step").is_some_and(|step| step.fract() != 0.0),
            name,
            resource,
            ..AppField::default()
        };
        field.remember = remembers && !matches!(field.kind, FieldKind::Password | FieldKind::Hidden | FieldKind::Fixed);
        match field.kind {
            FieldKind::Number => (field.min, field.max) = (number("min"), number("max")),
            // Open OnDemand takes the size of the screen, so forms have no default.
            FieldKind::Text if attribute["widget"] == "resolution_field" && field.default.is_empty() => {
                field.default = "1920x1080".into();
            }
            FieldKind::Choice => self.add_options(&mut field, &attribute["options"]),
            FieldKind::Switch => self.add_box(&mut field, attribute),
            _ => {}
        }
        self.fields.push(field);
    }

    fn kind(&mut self, id: &str, attribute: &Value) -> FieldKind {
        match text(&attribute["widget"]).as_str() {
            _ if is_true(&attribute["fixed"]) => FieldKind::Fixed,
            "" | "text_field" | "email_field" | "url_field" | "resolution_field" => FieldKind::Text,
            "text_area" => FieldKind::Lines,
            "number_field" | "range_field" => FieldKind::Number,
            "check_box" => FieldKind::Switch,
            "select" | "radio_button" | "radio" => FieldKind::Choice,
            "hidden_field" => FieldKind::Hidden,
            "password_field" => FieldKind::Password,
            "path_selector" if attribute["show_files"] == false => FieldKind::Folder,
            "path_selector" => FieldKind::File,
            other => {
                self.warn(format!("The widget {other} of {id} is shown as a text field."));
                FieldKind::Text
            }
        }
    }

    /// An option is a value, or a list of a label, a value and tables of directives.
    fn add_options(&mut self, field: &mut AppField, options: &Value) {
        let pairs = options.as_object().map(|table| Vec::from_iter(table.iter().map(|pair| json!(pair))));
        for option in pairs.as_deref().unwrap_or(items(options)) {
            let words = Vec::from_iter(items(option).iter().filter(|it| !it.is_object()).map(text));
            let (label, value) =
                (words.first().cloned().unwrap_or_default(), words.last().cloned().unwrap_or_default());
            let place = (self.fields.len(), field.choices.len());
            let tables = items(option).iter().filter_map(Value::as_object).flatten();
            self.directives.extend(tables.map(|(key, value)| (place.0, place.1, Directive::new(key, value))));
            field.choices.push(AppChoice::new(value, label));
        }
    }

    fn add_box(&mut self, field: &mut AppField, attribute: &Value) {
        let value = |key: &str, usual: &str| attribute.get(key).map_or(usual.into(), text);
        let values = [value("unchecked_value", "0"), value("checked_value", "1")];
        field.default = (field.default == values[1] || field.default == "true").to_string();
        field.choices = vec![AppChoice::new("false", ""), AppChoice::new("true", "")];
        self.boxes.push((field.name.clone(), values));
        for (key, value) in attribute["html_options"]["data"].as_object().into_iter().flatten() {
            let key = key.replace('_', "-");
            let unchecked =
                ["-when-un-checked", "-when-unchecked", "-when-not-checked"].iter().find_map(|it| key.strip_suffix(it));
            let directive =
                Directive::new(&format!("data-{}", unchecked.unwrap_or(key.trim_end_matches("-when-checked"))), value);
            self.directives.push((self.fields.len(), unchecked.is_none().into(), directive));
        }
    }

    /// The fields that want the site's modules as choices, each with the module's name.
    pub fn module_fields(&mut self) -> impl Iterator<Item = (String, &mut AppField)> {
        let open = self.fields.iter_mut().filter(|it| it.kind == FieldKind::Choice);
        open.filter_map(|it| Some((it.name.strip_prefix(AUTO_MODULES)?.to_owned(), it)))
    }

    /// Lets it choose among these ids, and then ties the directives to their fields.
    pub fn complete(&mut self, clusters: &[String]) {
        if self.fields.iter().all(|it| it.name != CLUSTER) {
            let field =
                AppField { name: CLUSTER.into(), label: "Cluster".into(), remember: true, ..AppField::default() };
            self.fields.insert(0, AppField { kind: FieldKind::Choice, ..field });
            self.directives.iter_mut().for_each(|it| it.0 += 1);
        }
        let open = self.fields.iter_mut().filter(|it| it.kind == FieldKind::Choice && it.choices.is_empty());
        for field in open.filter(|it| it.name == CLUSTER) {
            match clusters {
                [only] => (field.kind, field.default) = (FieldKind::Fixed, only.clone()),
                _ => field.choices = clusters.iter().map(|id| AppChoice::new(id, id)).collect(),
            }
        }
        let warnings = directives::apply(&mut self.fields, &std::mem::take(&mut self.directives), &self.boxes);
        warnings.into_iter().for_each(|warning| self.warn(warning));
    }

    /// What its ERB is given, from checked values.
    pub fn context(&self, mut values: Values) -> Values {
        for (name, both) in &self.boxes {
            values.entry(name.clone()).and_modify(|it| *it = both[usize::from(it == "true")].clone());
        }
        values
    }
}

/// An attribute that Open OnDemand defines itself, or else an empty one.
fn built_in(id: &str, groups: &[String]) -> (Value, Option<Resource>) {
    let count = |label| json!({"widget": "number_field", "label": label, "value": 1, "min": 1, "required": true});
    let attribute = match id {
        "bc_account" | "auto_accounts" => return (json!({"label": "Account"}), Some(Resource::Project)),
        "bc_queue" | "auto_queues" => return (json!({"label": "Partition"}), Some(Resource::Partition)),
        "auto_qos" => return (json!({"label": "QOS"}), Some(Resource::Qos)),
        "bc_num_hours" => count("Hours"),
        "bc_num_slots" | "bc_num_nodes" => count("Nodes"),
        "auto_cores" => count("Cores"),
        "bc_email_on_started" => json!({"widget": "check_box", "label": "Mail me when it starts"}),
        "bc_vnc_idle" => json!({"widget": "number_field", "label": "Seconds without a viewer until it ends", "min": 0}),
        "bc_vnc_resolution" => json!({"widget": "resolution_field", "label": "Resolution"}),
        "auto_job_name" => json!({"label": "Job name"}),
        "auto_log_location" => json!({"label": "Output file"}),
        "auto_groups" => json!({"widget": "select", "label": "Group", "options": groups}),
        "auto_primary_group" => json!({"value": groups.first(), "fixed": true}),
        "auto_batch_clusters" => json!({"widget": "select", "label": "Cluster"}),
        _ => match id.strip_prefix(AUTO_MODULES) {
            Some(name) => json!({"widget": "select", "label": format!("{name} version")}),
            None => json!({}),
        },
    };
    (attribute, None)
}
