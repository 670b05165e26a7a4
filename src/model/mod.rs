//! Jobs, nodes and people: plain types and their rules.

pub mod alert;
pub mod app;
pub mod attempt;
pub mod bash;
pub mod batch;
pub mod check;
pub mod cluster;
pub mod command;
pub mod exit_codes;
pub mod files;
pub mod gpu;
pub mod hostlist;
pub mod job;
pub mod launch;
pub mod log;
pub mod metric;
mod mistakes;
pub mod mode;
pub mod node;
pub mod node_template;
pub mod notice;
pub mod os_text;
pub mod person;
pub mod personal_template;
pub mod policy;
pub mod pool;
pub mod priority;
pub mod ranges;
pub mod reading;
pub mod report;
pub mod rulebook;
pub mod settings;
pub mod sharing;
pub mod shell;
pub mod software;
pub mod spec;
pub mod ssh_key;
pub mod step;
pub mod sweep;
pub mod timetable;
pub mod trace;
pub mod typed;
pub mod units;
pub mod wildcard;
pub mod workstation;

/// Declares an internal key. Keys are never reused.
macro_rules! keys {
    ($($(#[$doc:meta])* $name:ident),*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        pub struct $name(pub i64);

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

keys! {
    JobKey,
    NodeKey,
    PersonKey,
    /// One job's stay on one node: one cgroup, one keeper, one spool.
    AllocationKey,
    /// One slot of an allocation, and a range of subtasks to run in it one after another.
    GrantKey
}

/// Declares an enum that is spelled the same in the API, the database and on the command line.
macro_rules! words {
    // As a `literal`, utoipa would not see the word, and would put the variant's name in the OpenAPI document.
    ($(#[$doc:meta])* $name:ident { $($(#[$note:meta])* $variant:ident = $word:tt,)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
        $(#[$doc])*
        pub enum $name {
            $($(#[$note])* #[serde(rename = $word)] $variant,)*
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)*
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let found = Self::ALL.iter().find(|it| it.as_str().eq_ignore_ascii_case(text.trim()));
                found.copied().ok_or_else(|| format!("\"{text}\" is not one of {}", [$($word),*].join(", ")))
            }
        }
    };
}
pub(crate) use words;

/// Input that breaks a rule, with the field at fault, such as `tasks[0].sweep.end`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Invalid {
    pub field: String,
    pub message: String,
}

impl Invalid {
    pub fn new(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self { field: field.into(), message: message.into() }
    }

    /// The same fault, seen from the structure that holds the field.
    pub fn within(self, parent: &str) -> Self {
        Self { field: format!("{parent}.{}", self.field), ..self }
    }
}

pub const MAX_LABEL_CHARS: usize = 128;

/// Checks free text that is shown on one line: a job's name, a project, a reason.
pub fn check_label(field: &str, text: &str) -> Result<(), Invalid> {
    if text.chars().count() > MAX_LABEL_CHARS {
        return Err(Invalid::new(field, format!("The {field} is longer than {MAX_LABEL_CHARS} characters.")));
    }
    if text.chars().any(char::is_control) {
        return Err(Invalid::new(field, format!("The {field} may not hold line breaks or control characters.")));
    }
    Ok(())
}

/// Makes what anyone may have written, in any encoding, fit for one line of a page or a terminal.
pub fn label(text: &str) -> String {
    let text = os_text::decode(text).to_string_lossy().replace(char::is_control, " ");
    if text.chars().count() > MAX_LABEL_CHARS { shorten(&text, MAX_LABEL_CHARS - 1) } else { text }
}

/// Checks a name that stands in URLs and commands: a cluster, a node, a group, a person.
pub fn check_name(field: &str, name: &str) -> Result<(), Invalid> {
    let fits = (1..=64).contains(&name.len())
        && name.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-@".contains(c));
    if fits {
        return Ok(());
    }
    let shown = shorten(name, 70);
    let rule = "use 1 to 64 letters, digits and the signs . _ - @, and begin with a letter or digit";
    Err(Invalid::new(field, format!("{shown:?} is not a usable name: {rule}.")))
}

/// Checks a number against its bounds, which `show` puts in words.
fn check_between(
    field: &str,
    value: Option<u64>,
    least: u64,
    most: u64,
    show: fn(u64) -> String,
) -> Result<(), Invalid> {
    if value.is_some_and(|value| !(least..=most).contains(&value)) {
        return Err(Invalid::new(field, format!("Choose between {} and {}.", show(least), show(most))));
    }
    Ok(())
}

/// The first `chars` characters of `text`, with an ellipsis if any were cut.
pub fn shorten(text: &str, chars: usize) -> String {
    match text.char_indices().nth(chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// One page of a list.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Pass this as `cursor` for the next page; null on the last.
    pub next: Option<String>,
}

impl<T> Page<T> {
    pub fn map<U>(self, change: impl FnMut(T) -> U) -> Page<U> {
        Page { items: self.items.into_iter().map(change).collect(), next: self.next }
    }
}

pub const MAX_PAGE_ITEMS: u32 = 1000;

#[derive(Clone, Debug, Default, serde::Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// How many items, from 1 to 1000. Defaults to 100.
    pub limit: Option<u32>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
}

impl Paging {
    pub fn first(limit: u32) -> Self {
        Self { limit: Some(limit), cursor: None }
    }

    pub fn checked_limit(&self) -> Result<u32, Invalid> {
        let limit = Some(self.limit.unwrap_or(100)).filter(|limit| (1..=MAX_PAGE_ITEMS).contains(limit));
        limit.ok_or_else(|| Invalid::new("limit", format!("A page holds from 1 to {MAX_PAGE_ITEMS} items.")))
    }
}
