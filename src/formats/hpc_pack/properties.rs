//! Named texts, and reading those that change something.

use super::values::printable;
use crate::model::{Invalid, shorten};

/// Names are in any letter case, and of a repeated one the last counts.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Properties(pub Vec<(String, String)>);

impl Properties {
    pub fn find(&self, name: &str) -> Option<&(String, String)> {
        self.0.iter().rfind(|(it, _)| it.eq_ignore_ascii_case(name))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.find(name).map(|(_, value)| value.as_str())
    }

    /// Empty if it is absent.
    pub fn text(&self, name: &str) -> &str {
        self.get(name).unwrap_or_default()
    }

    pub fn set(&mut self, name: &str, value: impl ToString) {
        self.take(name);
        self.0.push((name.into(), value.to_string()));
    }

    pub fn take(&mut self, name: &str) -> Option<String> {
        self.0.extract_if(.., |(it, _)| it.eq_ignore_ascii_case(name)).last().map(|(_, value)| value)
    }
}

impl<N: Into<String>> FromIterator<(N, String)> for Properties {
    fn from_iter<I: IntoIterator<Item = (N, String)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(name, value)| (name.into(), value)).collect())
    }
}

/// What there is to say of properties that were taken.
#[derive(Default)]
pub struct Remarks {
    pub warnings: Vec<String>,
    pub unknown: Vec<String>,
}

impl Remarks {
    /// The warnings, where an unknown name is a mistake.
    pub fn strictly(self) -> Result<Vec<String>, Invalid> {
        match self.unknown.first().map(|name| shorten(name, 70)) {
            Some(name) => Err(Invalid::new(&name, format!("There is no property {name}."))),
            None => Ok(self.warnings),
        }
    }
}

/// What HPC Pack records of a job or a task. Files and clients send it back, and it sets nothing.
const HISTORY: &str = "Version Id NiceId TaskId JobTaskId InstanceId InstanceValue State PreviousState ParentJobState \
    Owner OwnerId TaskOwner UserName JobType CreateTime SubmitTime StartTime EndTime ChangeTime WaitTime ErrorCode \
    ErrorParams ErrorMessage ExitCode Output RequestCancel RequeueCount AutoRequeueCount FailureReason PendingReason \
    IsBackfill HasGrown HasShrunk CanGrow CanShrink HasRuntime NextTaskNiceID TaskLevelUpdateTime MinMaxUpdateTime \
    ParentJobId ChildJobId ChildJobIds ProjectId JobTemplateId DefaultTaskGroupId GroupId ClientSource ClientSourceId \
    ClientSubSource ProcessIds ServiceName EndpointReference NumberOfCalls NumberOfOutstandingCalls CallDuration \
    CallsPerSecond Closed RecordId HasCustomProps Progress ProgressMessage AllocatedNodes AllocatedCoreIds \
    RequiredNodes UnitType TotalCpuTime MemoryUsed schemaLocation";

/// Properties that are given, beside those that the thing has now. One that says what is so already changes nothing,
/// so that whatever they tell only roughly survives being read and written back.
pub(super) struct Edit {
    pub given: Properties,
    pub now: Properties,
    pub warnings: Vec<String>,
}

impl Edit {
    /// `renamed` has former names, each with the present one.
    pub fn new(given: &Properties, now: Properties, renamed: &[(&str, &str)]) -> Self {
        let present = |name: &String| {
            renamed.iter().find(|(former, _)| former.eq_ignore_ascii_case(name)).map_or(name.clone(), |it| it.1.into())
        };
        let given = given.0.iter().map(|(name, value)| (present(name), value.trim().to_owned())).collect();
        Self { given, now, warnings: Vec::new() }
    }

    /// Its value, if it is given.
    pub fn given<T>(&self, name: &str, parse: impl Fn(&str) -> Result<T, String>) -> Result<Option<T>, Invalid> {
        let fault = |why| Invalid::new(name, format!("{name}: {why}."));
        self.given.get(name).map(parse).transpose().map_err(fault)
    }

    /// Its value, if that is a new one.
    pub fn changed<T: PartialEq>(
        &self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, Invalid> {
        let now = self.now.get(name).map(str::trim);
        if self.given.get(name).map(printable) == now.map(printable) {
            return Ok(None);
        }
        let now = now.and_then(|text| parse(text).ok());
        Ok(self.given(name, parse)?.filter(|new| Some(new) != now.as_ref()))
    }

    pub fn set<T: PartialEq>(
        &self,
        name: &str,
        field: &mut T,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<(), Invalid> {
        self.changed(name, parse).map(|new| new.into_iter().for_each(|new| *field = new))
    }

    pub fn remarks(self) -> Remarks {
        let is_known = |name: &str| {
            let lower = name.to_ascii_lowercase();
            self.now.get(name).is_some()
                || lower == "runtime"
                || ["computed", "parametric"].iter().any(|start| lower.starts_with(start))
                || HISTORY.split(' ').any(|it| it.eq_ignore_ascii_case(name))
        };
        let unknown = self.given.0.into_iter().map(|(name, _)| name).filter(|name| !is_known(name)).collect();
        Remarks { warnings: self.warnings, unknown }
    }
}
