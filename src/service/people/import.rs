//! Checking a list of people. Its rows are then added one at a time, so that each has its own outcome, progress can be
//! shown, and no password is lost when a long import is broken off.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::adding::NewPerson;
use crate::formats::roster::{self, Row};
use crate::model::person::Role;
use crate::model::{Invalid, words};
use crate::service::{Action, Caller, Error, Result, Service};

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct ImportOptions {
    /// For a file that is not in Unicode, such as `windows-1252` or `euc-kr`.
    pub encoding: Option<String>,
    /// Groups that all of them join, with commas between.
    pub groups: String,
    pub local: bool,
    pub ssh_key: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ImportPreview {
    pub rows: Vec<ImportRow>,
    pub ignored_columns: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ImportRow {
    pub line: u64,
    pub verdict: RowVerdict,
    /// Why it is not `new`, or which role a new person gets.
    pub message: String,
    /// To be sent to `POST /users`.
    pub person: NewPerson,
}

words! {
    RowVerdict {
        New = "new",
        Exists = "exists",
        Refused = "refused",
    }
}

impl Service {
    /// It changes nothing.
    pub async fn preview_import(&self, caller: &Caller, file: &[u8], options: &ImportOptions) -> Result<ImportPreview> {
        caller.permit(Action::AddPerson)?;
        let roster = roster::read(file, options.encoding.as_deref())?;
        let connection = self.connection_for_new(options.local).await?;
        let (mut rows, mut first_lines) = (Vec::new(), HashMap::new());
        for row in roster.rows {
            let roles: Result<Vec<_>, String> = row.roles.iter().map(|role| role.parse()).collect();
            let person = newcomer(&row, roles.clone().unwrap_or_default(), options);
            let first_line = *first_lines.entry(row.login.clone()).or_insert(row.line);
            let refused = |why: String| Err(Invalid::new("file", why).into());
            let checked = match (row.fault, roles) {
                (Some(fault), _) => refused(fault.into()),
                _ if row.login.is_empty() => refused("It has no login.".into()),
                _ if first_line != row.line => refused(format!("Line {first_line} has the same login.")),
                (_, Err(why)) => refused(format!("The role {why}.")),
                _ => self.check_new_person(connection.as_ref(), &person).await,
            };
            let (verdict, message) = match checked {
                Ok(groups) => {
                    let given = connection
                        .iter()
                        .flat_map(|it| groups.iter().flat_map(|group| it.directory.roles_of_group(group)));
                    let highest = given.chain(person.roles.iter().copied()).max().filter(|role| *role != Role::User);
                    (RowVerdict::New, highest.map(|role| format!("They get the {role} role.")).unwrap_or_default())
                }
                Err(Error::Conflict(message)) if person.groups.is_empty() => (RowVerdict::Exists, message),
                Err(Error::Conflict(message)) => {
                    (RowVerdict::Exists, format!("{message} The import adds them to no group."))
                }
                Err(Error::Invalid(invalid)) => (RowVerdict::Refused, invalid.message),
                Err(fault) => return Err(fault),
            };
            rows.push(ImportRow { line: row.line, verdict, message, person });
        }
        Ok(ImportPreview { rows, ignored_columns: roster.ignored })
    }
}

fn newcomer(row: &Row, roles: Vec<Role>, options: &ImportOptions) -> NewPerson {
    NewPerson {
        name: row.login.clone(),
        display_name: row.full_name.clone(),
        mail: row.mail.clone(),
        local: options.local,
        roles,
        groups: row.groups.iter().cloned().chain(options.groups.split(',').filter_map(super::stated)).collect(),
        account: super::stated(&row.account),
        password: None,
        ssh_key: options.ssh_key,
    }
}
