//! A job that someone keeps, to start others from.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::spec::JobSpec;
use super::{Invalid, check_label, units};

const MAX_NOTES_BYTES: usize = 8 << 10;
pub const MAX_TEMPLATE_BYTES: usize = 256 << 10;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PersonalTemplate {
    pub name: String,
    pub notes: String,
    /// Where it is meant to run. If the portal has no such cluster, the default one.
    pub cluster: String,
    /// A folder of which each use gets a copy, as its working folder.
    pub files_from: String,
    pub job: JobSpec,
}

impl PersonalTemplate {
    /// Without what held for one submission only.
    pub fn normalized(mut self) -> Result<Self, Invalid> {
        self.name = self.name.trim().into();
        check_label("name", &self.name)?;
        check_label("cluster", &self.cluster)?;
        if !self.name.contains(char::is_alphanumeric) {
            return Err(Invalid::new("name", "Give the template a name, with a letter or a digit in it."));
        }
        if self.notes.len() > MAX_NOTES_BYTES {
            return Err(Invalid::new("notes", format!("Notes hold at most {}.", units::bytes(MAX_NOTES_BYTES as u64))));
        }
        if !self.files_from.is_empty()
            && (!self.files_from.starts_with('/') || self.files_from.contains(char::is_control))
        {
            return Err(Invalid::new("files_from", "Give a folder's whole path, which begins with /."));
        }
        let job = &mut self.job;
        (job.base_env, job.stated, job.hold_until, job.depends_on) = Default::default();
        job.tasks.iter_mut().for_each(|task| task.batch = None);
        // Without a name of its own, it goes on taking its script's.
        let name = job.name.trim().to_owned();
        self.job = JobSpec { name, ..self.job.normalized().map_err(|fault| fault.within("job"))? };
        if serde_json::to_vec(&self).is_ok_and(|it| it.len() > MAX_TEMPLATE_BYTES) {
            let most = units::bytes(MAX_TEMPLATE_BYTES as u64);
            return Err(Invalid::new("job", format!("A template holds at most {most}. Keep a long script as a file.")));
        }
        Ok(self)
    }
}
