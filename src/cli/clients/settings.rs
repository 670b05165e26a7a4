//! `nodehouse settings`. It knows no setting by name, so it works with any version of the head.

use anyhow::{Result, anyhow};
use serde_json::{Map, Value};

use super::{Session, assignment};
use crate::model::typed::parse_list;
use crate::model::units;

/// How the names of lists end.
const LISTS: [&str; 6] = ["_hosts", "_mail", "_folders", "_places", "_roots", "_roles"];

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show every setting
    #[command(alias = "list")]
    Show,
    /// Change settings; an empty value unsets one, and times and sizes take units, as in 8h or 4GB
    Set {
        #[arg(required = true, value_name = "NAME=VALUE", value_parser = assignment)]
        changes: Vec<(String, String)>,
    },
}

impl Command {
    pub(super) async fn run(self, Session { api, screen, .. }: &Session) -> Result<()> {
        let settings = match self {
            Self::Show => api.get(&["settings"]).await?,
            Self::Set { changes } => {
                let typed = changes.iter().map(|(name, text)| Ok((name.clone(), value_of(name, text)?)));
                api.patch(&["settings"], &typed.collect::<Result<Map<_, _>>>()?).await?
            }
        };
        screen.say(settings, |settings: Map<String, Value>| {
            let line = |(name, value): (&String, &Value)| match value {
                Value::Null => format!("{name}=\n"),
                Value::String(text) => format!("{name}={text}\n"),
                other => format!("{name}={other}\n"),
            };
            settings.iter().map(line).collect()
        })
    }
}

/// A bare number is in the unit that ends the setting's name.
pub fn value_of(name: &str, text: &str) -> Result<Value> {
    let value = match serde_json::from_str(text) {
        Ok(value) => Ok(value),
        Err(_) if LISTS.iter().any(|ending| name.ends_with(ending)) => Ok(parse_list(text).into()),
        Err(_) if text.is_empty() => Ok(Value::Null),
        Err(_) if name.ends_with("_seconds") => units::parse_duration(text).map(Value::from),
        Err(_) if name.ends_with("_mb") => units::parse_memory(text).map(Value::from),
        Err(_) => Ok(text.into()),
    };
    value.map_err(|why| anyhow!("{name}: {why}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn every_list_among_the_settings_takes_commas() {
        let settings = json!(crate::model::settings::Settings::default());
        for (name, _) in settings.as_object().unwrap().iter().filter(|(_, value)| value.is_array()) {
            assert_eq!(super::value_of(name, "a, b").unwrap(), json!(["a", "b"]), "{name}");
        }
    }
}
