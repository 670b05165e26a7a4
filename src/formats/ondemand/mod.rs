//! Open OnDemand's Batch Connect apps. `render.rb` turns their ERB and YAML into JSON, and the rest is read here.

mod directives;
mod form;
mod job;
#[cfg(test)]
mod tests;
mod view;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

pub use self::form::{CLUSTER, Form};
pub use self::job::Job;
pub use self::view::view_html;
use super::markdown;
use crate::config::apps::OnDemandConfig;
use crate::model::app::{App, AppKind, AppSource, Mistake, Values};
use crate::model::{label, shorten};

/// For Ruby, which then reads [`Question::input`].
pub const RUBY_ARGUMENTS: [&str; 3] = ["-E", "UTF-8:UTF-8", "-"];

#[derive(Serialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub enum Question<'a> {
    /// Answered by [`Listing`]: of one app's folder, or else of all the site's.
    List { folder: Option<&'a str> },
    /// Answered by [`Rendered`].
    Form { folder: &'a str, variant: &'a str },
    /// Makes a launch's folder, below `into` or the home. Answered by [`Staged`].
    Stage { folder: &'a str, variant: &'a str, values: &'a Values, into: Option<&'a str> },
    /// Of a staged folder. Answered by Markdown.
    View { folder: &'a str, values: &'a Values },
}

impl Question<'_> {
    pub fn input(&self, site: &OnDemandConfig) -> String {
        let mut request = json!(self);
        request["site"] = json!(site);
        format!("{}__END__\n{request}", include_str!("render.rb"))
    }
}

/// From what Ruby printed.
pub fn answer<T: DeserializeOwned>(output: &[u8], errors: &str) -> Result<T, Mistake> {
    serde_json::from_slice(output).unwrap_or_else(|_| {
        let said = shorten(errors.trim(), 500);
        Err(Mistake::new("ruby", None, format!("It gave no answer, or took too long. {said}").trim_end()))
    })
}

#[derive(Debug, Default, Deserialize)]
pub struct Listing {
    pub apps: Vec<Entry>,
    pub mistakes: Vec<Mistake>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Entry {
    pub folder: String,
    /// The name of a sub-app, or empty.
    pub variant: String,
    pub title: String,
    pub description: String,
    pub category: String,
}

impl Entry {
    /// Its folder's, with a sub-app's after a dot.
    pub fn name(&self) -> String {
        let folder = self.folder.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
        let name = if self.variant.is_empty() { folder.into() } else { format!("{folder}.{}", self.variant) };
        name.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric() && !"._".contains(c), "-")
    }

    pub fn app(&self, name: &str) -> App {
        App {
            name: name.into(),
            title: label(&self.title),
            description: markdown::summary(&self.description),
            category: label(&self.category),
            kind: AppKind::Interactive,
            source: AppSource::OnDemand,
        }
    }
}

#[derive(Debug, Deserialize)]
pub struct Rendered {
    pub entry: Entry,
    /// Where the form is written.
    pub file: String,
    written: Map<String, Value>,
    globals: Map<String, Value>,
    /// The account's, the primary one first.
    groups: Vec<String>,
    /// Files that Open OnDemand would use.
    unused: Vec<String>,
    /// Whether its view hands a password or a token to the app, or it uses VNC.
    pub has_password: bool,
}

#[derive(Debug, Deserialize)]
pub struct Staged {
    pub folder: String,
    /// Where `submit` is written.
    pub file: String,
    /// Open OnDemand's id.
    pub cluster: String,
    submit: Value,
    /// The cluster's `batch_connect`.
    defaults: Value,
}

/// A scalar as Ruby would print it.
fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

fn is_true(value: &Value) -> bool {
    text(value) == "true"
}

/// One value stands for a list of it.
fn items(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        Value::Null => &[],
        one => std::slice::from_ref(one),
    }
}

/// What `other` has wins, and tables are merged.
fn merge(one: &mut Value, other: &Value) {
    match (one, other) {
        (Value::Object(one), Value::Object(other)) => {
            other.iter().for_each(|(key, value)| merge(one.entry(key).or_insert(Value::Null), value));
        }
        (one, other) => one.clone_from(other),
    }
}
