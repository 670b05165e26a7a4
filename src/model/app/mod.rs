//! Apps: a form, and the job that it makes. An interactive app's job serves something to its owner.

mod form;

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::form::{AppChoice, AppField, Change, Condition, Effect, FieldKind, Resource, Settled, Values};
pub use self::form::{checked, settle};
use super::rulebook::Members;
use super::{Invalid, words};

/// Of `app.toml`, and of `script.sh`.
pub const MAX_FILE_BYTES: usize = 64 << 10;
pub const MAX_FIELDS: usize = 200;

words! {
    AppKind {
        Interactive = "interactive",
        /// A form that submits an ordinary job.
        Batch = "batch",
    }
}

words! {
    AppSource {
        Shipped = "shipped",
        Published = "published",
        OnDemand = "ondemand",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct App {
    pub name: String,
    pub title: String,
    /// Plain and short.
    pub description: String,
    pub category: String,
    pub kind: AppKind,
    pub source: AppSource,
}

words! {
    #[derive(Default)]
    ListenOn {
        /// A Unix socket in a private folder.
        #[default]
        Socket = "socket",
        /// A port, where the app demands the launch's secret.
        Port = "port",
        /// A port that anyone on the node can use.
        OpenPort = "open_port",
    }
}

words! {
    #[derive(Default)]
    Protocol {
        #[default]
        Http = "http",
        Vnc = "vnc",
    }
}

/// How an interactive app is reached.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Listen {
    pub on: ListenOn,
    pub protocol: Protocol,
    /// Whether it is sent paths with the launch's prefix still on them.
    pub keeps_prefix: bool,
    /// The path that a browser is sent to first.
    pub open: String,
    /// Added to each request. `{secret}` stands for the launch's secret.
    pub headers: BTreeMap<String, String>,
}

/// How to reach an app once it runs.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Way {
    Native(Listen),
    /// It will write `connection.yml` in this folder.
    OnDemand {
        folder: String,
        is_vnc: bool,
    },
}

impl Way {
    pub fn is_desktop(&self) -> bool {
        matches!(self, Self::Native(Listen { protocol: Protocol::Vnc, .. }) | Self::OnDemand { is_vnc: true, .. })
    }
}

/// A form, filled in.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AppRequest {
    pub cluster: Option<String>,
    /// By field: text, numbers, true or false. What is left out takes its default.
    #[schema(value_type = Object)]
    pub values: BTreeMap<String, serde_json::Value>,
    /// For a batch form, in place of the script that it would build.
    pub script: Option<String>,
}

impl AppRequest {
    /// Its values as text.
    pub fn given(&self, fields: &[AppField]) -> Result<Values, Invalid> {
        use serde_json::Value;
        let text = |(name, value): (&String, &Value)| {
            let refusal = |message: String| Err(Invalid::new(format!("values.{}", super::shorten(name, 70)), message));
            let open = || fields.iter().filter(|field| field.kind != FieldKind::Fixed).map(|field| field.name.as_str());
            match value {
                _ if open().all(|known| known != name) => {
                    refusal(format!("The form has no such field. It has: {}.", Vec::from_iter(open()).join(", ")))
                }
                Value::String(text) => Ok((name.clone(), text.clone())),
                Value::Null => Ok((name.clone(), String::new())),
                Value::Bool(_) | Value::Number(_) => Ok((name.clone(), value.to_string())),
                _ => refusal("A value is text, a number, true or false.".into()),
            }
        };
        self.values.iter().map(text).collect()
    }
}

/// An app's form, as one person is offered it on one cluster.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AppForm {
    #[serde(flatten)]
    pub app: App,
    pub cluster: String,
    /// The whole description, in Markdown.
    pub introduction: String,
    /// Whether other people on its node can reach the app.
    pub is_unprotected: bool,
    pub fields: Vec<AppField>,
    /// Those of last time, or else the defaults.
    #[schema(value_type = BTreeMap<String, String>)]
    pub values: Values,
}

/// The two files of an app's folder.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AppFiles {
    /// `app.toml`
    pub definition: String,
    /// `script.sh`
    pub script: String,
}

/// What administrators have said of one app.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Publication {
    /// Null for an app that is shipped, or comes from Open OnDemand.
    pub files: Option<AppFiles>,
    /// Who is offered it. If empty, everyone. A group is the directory's, or an OS group.
    pub members: Members,
    /// Nobody is offered it.
    pub hidden: bool,
}

impl Publication {
    pub fn audience(&self) -> String {
        audience(&self.members, self.hidden)
    }
}

/// Who is offered an app, in words.
pub fn audience(members: &Members, is_hidden: bool) -> String {
    match (is_hidden, members.is_empty()) {
        (true, _) => "nobody".into(),
        (_, true) => "everyone".into(),
        _ => members.to_string(),
    }
}

/// Something wrong in an app's folder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mistake {
    pub file: String,
    pub line: Option<usize>,
    pub message: String,
}

impl Mistake {
    pub fn new(file: &str, line: Option<usize>, message: impl Into<String>) -> Self {
        Self { file: file.into(), line, message: message.into() }
    }
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map(|line| format!(", line {line}")).unwrap_or_default();
        write!(f, "{}{line}: {}", self.file, self.message)
    }
}
