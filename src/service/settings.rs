//! The site's day-to-day settings, and its audit trail.

use serde_json::{Map, Value};

use super::{Action, Caller, Result, Service};
use crate::model::person::AuditRecord;
use crate::model::settings::Settings;
use crate::model::{Invalid, Page, Paging};
use crate::store::Store;

const NAME: &str = "settings";

pub(super) async fn load(store: &Store) -> anyhow::Result<Settings> {
    Ok(store.site_value(NAME).await?.unwrap_or_default())
}

impl Service {
    /// Everyone may read them: they are the defaults of everyone's jobs.
    pub fn settings(&self, caller: &Caller) -> Result<Settings> {
        caller.permit(Action::ViewCluster)?;
        Ok(self.current_settings())
    }

    /// Changes the settings that are named, so that a program which knows only some leaves the others alone.
    pub async fn change_settings(&self, caller: &Caller, changes: Map<String, Value>) -> Result<Settings> {
        let permit = caller.permit(Action::ChangeSettings)?;
        let check_user = changes.get("check_user").and_then(Value::as_str);
        if let Some(name) = check_user.filter(|name| self.current_settings().check_user.as_deref() != Some(name)) {
            let known = self.find_person(name).await.map_err(|why| Invalid::new("check_user", why.to_string()))?;
            self.stored(&known).await?;
        }
        // Held from here, so that two changes cannot undo each other.
        let mut write = self.store.write().await?;
        let mut values = serde_json::to_value(load(&self.store).await?).map_err(anyhow::Error::from)?;
        let mut changed = Vec::new();
        for (name, value) in changes {
            if values.get(&name) != Some(&value) {
                changed.push(format!("{name} to {value}"));
                values[name] = value;
            }
        }
        let settings: Settings = serde_path_to_error::deserialize(values)
            .map_err(|error| Invalid::new(error.path().to_string(), error.to_string()))?;
        settings.check()?;
        if self.mailer.is_none()
            && changed.iter().any(|it| it.starts_with("alert_mail"))
            && !settings.alert_mail.is_empty()
        {
            return Err(
                Invalid::new("alert_mail", "The head cannot send mail: its settings file has no [mail].").into()
            );
        }
        if !changed.is_empty() {
            write.set_site_value(NAME, &settings).await?;
            write.commit_with(permit.audit(format!("Set {}", changed.join(", ")))).await?;
            self.settings.send_replace(settings.clone());
        }
        Ok(settings)
    }

    pub async fn audit_trail(&self, caller: &Caller, paging: &Paging) -> Result<Page<AuditRecord>> {
        caller.permit(Action::ReadAudit)?;
        Ok(self.store.audit_trail(paging).await?)
    }

    pub(super) fn current_settings(&self) -> Settings {
        self.settings.borrow().clone()
    }
}
