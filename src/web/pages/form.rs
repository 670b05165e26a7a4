//! Reading what a form sent, and what its lists offer. A refusal names the field.

use std::collections::HashMap;
use std::fmt::Display;

use axum::extract::{FromRequest, Request};
use http::StatusCode;

use super::show::Word;
use crate::model::priority::Priority;
use crate::model::{Invalid, shorten};
use crate::web::problem::Problem;
use crate::web::request::MAX_BODY_BYTES;

#[derive(Default)]
pub struct Fields(HashMap<String, Vec<String>>);

impl<S: Send + Sync> FromRequest<S> for Fields {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self, Problem> {
        let body = bytes::Bytes::from_request(request, state).await.map_err(|refusal| match refusal.status() {
            status @ StatusCode::PAYLOAD_TOO_LARGE => {
                Problem::new(status, format!("A form holds at most {} MiB.", MAX_BODY_BYTES >> 20))
            }
            status => Problem::new(status, format!("{}.", refusal.body_text())),
        })?;
        let mut fields = Self::default();
        for (name, value) in form_urlencoded::parse(&body).into_owned() {
            fields.0.entry(name).or_default().push(value);
        }
        Ok(fields)
    }
}

impl Fields {
    pub fn all(&self, name: &str) -> &[String] {
        self.0.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// Whether it was sent at all, as a checkbox is only when it is ticked.
    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// As it was typed; empty if it is absent.
    pub fn exact(&self, name: &str) -> &str {
        self.all(name).first().map_or("", String::as_str)
    }

    /// Without space around it.
    pub fn text(&self, name: &str) -> String {
        self.exact(name).trim().into()
    }

    /// The same, or None if that leaves nothing.
    pub fn stated(&self, name: &str) -> Option<String> {
        Some(self.text(name)).filter(|text| !text.is_empty())
    }

    /// Names with commas between them. A name may hold spaces.
    pub fn list(&self, name: &str) -> Vec<String> {
        self.exact(name).split(',').map(str::trim).filter(|it| !it.is_empty()).map(String::from).collect()
    }

    /// Words with commas or space between them.
    pub fn words(&self, name: &str) -> Vec<String> {
        self.exact(name).replace(',', " ").split_whitespace().map(String::from).collect()
    }

    /// None if it was left empty.
    pub fn optional<T>(&self, name: &str, read: impl Fn(&str) -> Result<T, String>) -> Result<Option<T>, Invalid> {
        let typed = Some(self.exact(name).trim()).filter(|text| !text.is_empty());
        typed.map(read).transpose().map_err(|cause| Invalid::new(name, format!("{}.", shorten(&cause, 300))))
    }

    pub fn required<T>(&self, name: &str, read: impl Fn(&str) -> Result<T, String>) -> Result<T, Invalid> {
        self.optional(name, read)?.ok_or_else(|| Invalid::new(name, "Fill this in."))
    }

    /// The values of all ticked boxes of this name.
    pub fn each<T>(&self, name: &str, read: impl Fn(&str) -> Result<T, String>) -> Result<Vec<T>, Invalid> {
        self.all(name).iter().map(|text| read(text).map_err(|cause| Invalid::new(name, format!("{cause}.")))).collect()
    }
}

/// Reads `1000`, or `1,000` as the pages write it.
pub fn number<T: TryFrom<i64>>(text: &str) -> Result<T, String> {
    let is_grouped = text.split(',').skip(1).all(|group| group.len() == 3);
    let number = text.replace(',', "").parse::<i64>().ok().filter(|_| is_grouped);
    let number = number.ok_or_else(|| format!("\"{text}\" is not a whole number"))?;
    T::try_from(number).map_err(|_| format!("{text} is too {}", if number < 0 { "small" } else { "large" }))
}

/// Reads `90` or `90 %`.
pub fn percent<T: TryFrom<i64>>(text: &str) -> Result<T, String> {
    number(text.trim_end_matches(['%', ' ']))
}

/// The text of a field that may be empty.
pub fn filled<T, S: ToString>(value: Option<T>, write: impl Fn(T) -> S) -> String {
    value.map(|value| write(value).to_string()).unwrap_or_default()
}

/// Not rounded, so that it reads back as the same amount.
pub fn exact_memory(megabytes: u64) -> String {
    if megabytes.is_multiple_of(1024) { format!("{} GB", megabytes / 1024) } else { format!("{megabytes} MB") }
}

/// An option of a list.
pub struct Choice {
    pub value: String,
    pub label: String,
    pub chosen: bool,
}

/// From pairs of a value and its label.
pub fn choices(all: impl IntoIterator<Item = (impl Display, impl Display)>, chosen: impl Display) -> Vec<Choice> {
    let chosen = chosen.to_string();
    let all = all.into_iter().map(|(value, label)| (value.to_string(), label.to_string()));
    all.map(|(value, label)| Choice { chosen: value == chosen, value, label }).collect()
}

/// From values that are their own labels.
pub fn word_choices<T: Word>(all: &[T], chosen: impl Display) -> Vec<Choice> {
    choices(all.iter().map(|it| (it, it.word())), chosen)
}

/// The named ones up to `highest`, and the chosen one even if it is a number between them.
pub fn priority_choices(highest: Priority, chosen: Priority) -> Vec<Choice> {
    let named = Priority::NAMED.into_iter().filter(|it| *it <= highest);
    let all: std::collections::BTreeSet<_> = named.chain([chosen]).collect();
    word_choices(&all.into_iter().rev().collect::<Vec<_>>(), chosen)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comma_only_groups_thousands() {
        assert_eq!(number("1,000"), Ok(1000u32));
        assert_eq!(number("-12"), Ok(-12i32));
        assert_eq!(number::<u32>("1,5"), Err("\"1,5\" is not a whole number".into()));
        assert_eq!(number::<u32>("-1"), Err("-1 is too small".into()));
    }
}
