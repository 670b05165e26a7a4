//! Job files and task files. What HPC Pack has no attribute for travels as JSON in an element `Nodehouse`, which HPC
//! Pack skips. It is read first, so an attribute that someone has changed wins over it.

use std::collections::BTreeMap;

use encoding_rs::UTF_8;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::groups::Groups;
use super::properties::{Properties, Remarks};
use super::values::{UNITS, bound_name, choice, flag, printable};
use super::{job, task};
use crate::formats::xml::{self, Element};
use crate::model::cluster::Feature;
use crate::model::priority::Priority;
use crate::model::spec::{JobSpec, KEPT_APART, MAX_TASKS, TaskSpec, Unit};
use crate::model::{Invalid, shorten, units};

const NAMESPACE: &str = "http://schemas.microsoft.com/HPCS2008R2/scheduler/";
pub(super) const EXTRAS: &str = "Nodehouse";
const MAX_WARNINGS: usize = 50;
const LISTS: [&str; 4] = ["EnvironmentVariables", "CustomProperties", "ExtendedTerms", EXTRAS];

type Pairs = BTreeMap<String, String>;
type Extras = Map<String, Value>;

pub struct JobFile {
    pub spec: JobSpec,
    pub warnings: Vec<String>,
    /// Where the job begins, and where each task does.
    pub line: u64,
    pub task_lines: Vec<u64>,
}

pub fn is_xml(bytes: &[u8]) -> bool {
    UTF_8.decode(&bytes[..bytes.len().min(4096)]).0.trim_start().starts_with('<')
}

/// `kinds` are the names that it may have.
pub(super) fn root(bytes: &[u8], kinds: &[&str]) -> Result<Element, Invalid> {
    let (text, _, is_damaged) = UTF_8.decode(bytes);
    if is_damaged || text.contains('\0') {
        let line = text.split(['\u{fffd}', '\0']).next().unwrap_or_default().split('\n').count();
        let message = format!("Line {line} is in neither UTF-8 nor UTF-16 with a byte order mark. Save it as UTF-8.");
        return Err(Invalid::new("file", message));
    }
    let root = xml::read(&text)?;
    if kinds.iter().any(|kind| root.is(kind)) {
        return Ok(root);
    }
    let (found, wanted) = (shorten(&root.name, 70), kinds.join("> or <"));
    Err(at(&root, format!("The file holds a <{found}>, and not HPC Pack's <{wanted}>.")))
}

pub(super) fn at(element: &Element, message: impl std::fmt::Display) -> Invalid {
    Invalid::new("file", format!("Line {}: {message}", element.line))
}

pub(super) fn bounded(mut warnings: Vec<String>) -> Vec<String> {
    let more = warnings.len().saturating_sub(MAX_WARNINGS) as u64;
    warnings.truncate(MAX_WARNINGS);
    warnings.extend((more > 0).then(|| format!("{} of this file are not shown.", units::count(more, "more warning"))));
    warnings
}

impl JobFile {
    /// For a job that came from no file.
    pub fn of(spec: JobSpec) -> Self {
        Self { spec, warnings: Vec::new(), line: 0, task_lines: Vec::new() }
    }

    /// A task file gives a job of that one task.
    pub fn read(bytes: &[u8]) -> Result<Self, Invalid> {
        let root = root(bytes, &["Job", "Task"])?;
        let (mut spec, mut warnings) = (job::blank(), Vec::new());
        let mut elements = vec![&root];
        if root.is("Job") {
            spec = read_job(&root, &mut warnings)?;
            elements = root.all("Tasks").flat_map(|it| it.all("Task")).collect();
        } else {
            let stated = root.attribute("UnitType").and_then(|it| choice(UNITS, it).ok());
            let counted = UNITS.iter().map(|it| it.0).find(|it| root.attribute(&bound_name("Min", *it)).is_some());
            spec.unit = stated.or(counted).unwrap_or_default();
        }
        if let Some(beyond) = elements.get(MAX_TASKS) {
            return Err(at(beyond, format!("A job has at most {MAX_TASKS} tasks; use a sweep for many similar runs.")));
        }
        spec.tasks = elements.iter().map(|it| task_in(it, &spec, &mut warnings)).collect::<Result<_, _>>()?;
        let groups = Groups::read(&root, &elements)?;
        if groups != Groups::of(&spec.tasks) {
            groups.apply(&mut spec.tasks);
        }
        Ok(Self {
            spec,
            warnings: bounded(warnings),
            line: root.line,
            task_lines: elements.iter().map(|it| it.line).collect(),
        })
    }

    /// Says in another scheduler's terms what that can only take so.
    pub fn suited_to(mut self, features: &[Feature]) -> Self {
        let job = &mut self.spec;
        job.priority.take_if(|it| *it == Priority::default() && !features.contains(&Feature::Priority));
        if !features.contains(&Feature::Workflows) && std::mem::take(&mut job.run_dependents_anyway) {
            let waits = job.tasks.iter().any(|task| task.depends_on.len() + task.depends_on_groups.len() > 0);
            self.warnings
                .extend(waits.then(|| "On this cluster, a task that fails cancels those that wait for it.".into()));
        }
        for task in
            job.tasks.iter_mut().filter(|it| it.stderr == KEPT_APART && !features.contains(&Feature::KeptOutput))
        {
            task.stderr.clear();
            self.warnings.push(format!("On this cluster, errors go to {} too.", task.stdout));
        }
        if !features.contains(&Feature::Placement) && job.unit == Unit::Core {
            for task in &mut job.tasks {
                (task.cores, task.max_units) = (task.min_units.take().or(task.cores), None);
            }
            let is_sweep = matches!(&job.tasks[..], [only] if only.sweep.is_some());
            (job.max_cores, job.min_units) = (job.max_units.take().filter(|_| is_sweep).or(job.max_cores), None);
        }
        self
    }

    /// Names the line, if a task is at fault.
    pub fn blame(&self, fault: Invalid) -> Invalid {
        let index = fault.field.strip_prefix("tasks[").and_then(|rest| rest.split_once(']')?.0.parse::<usize>().ok());
        match index.and_then(|index| self.task_lines.get(index)) {
            Some(line) => Invalid { message: format!("Line {line}: {fault}"), ..fault },
            None => fault,
        }
    }
}

/// A task that is to be added to this job, and the warnings.
pub fn read_task(bytes: &[u8], job: &JobSpec) -> Result<(TaskSpec, Vec<String>), Invalid> {
    let mut warnings = Vec::new();
    Ok((task_in(&root(bytes, &["Task"])?, job, &mut warnings)?, bounded(warnings)))
}

fn read_job(element: &Element, warnings: &mut Vec<String>) -> Result<JobSpec, Invalid> {
    let (mut spec, mut given) = (with_extras(job::blank(), element)?, Properties(element.attributes.clone()));
    let mut terms = pairs(element, &LISTS[1..3], "Term");
    // HPC Pack's own way to store the unit GPU.
    let is_of_gpus = terms.get("GPUJob").is_some_and(|it| flag(it) == Ok(true)) && given.text("UnitType") == "Socket";
    if is_of_gpus && spec.unit != Unit::Socket {
        terms.remove("GPUJob");
        given.set("UnitType", "Gpu");
    }
    adopt(&mut spec.env, pairs(element, &LISTS[..1], "Variable"));
    adopt(&mut spec.properties, terms);
    let remarks = job::apply(&mut spec, &given).map_err(|fault| at(element, fault))?;
    note(element, remarks, &["Tasks", "Dependencies"], warnings);
    Ok(spec)
}

fn task_in(element: &Element, job: &JobSpec, warnings: &mut Vec<String>) -> Result<TaskSpec, Invalid> {
    let mut spec = with_extras(TaskSpec::default(), element)?;
    adopt(&mut spec.env, pairs(element, &LISTS[..1], "Variable"));
    adopt(&mut spec.properties, pairs(element, &LISTS[1..3], "Term"));
    let remarks = task::apply(&mut spec, job, &Properties(element.attributes.clone()));
    note(element, remarks.map_err(|fault| at(element, fault))?, &[], warnings);
    Ok(spec)
}

fn note(element: &Element, remarks: Remarks, parts: &[&str], warnings: &mut Vec<String>) {
    let is_unknown = |child: &&Element| !LISTS.iter().chain(parts).any(|name| child.is(name));
    let unknown = remarks.unknown.iter().chain(element.children.iter().filter(is_unknown).map(|child| &child.name));
    let unknown = unknown.map(|name| format!("{} is unknown, and has no effect.", shorten(name, 70)));
    warnings.extend(remarks.warnings.iter().cloned().chain(unknown).map(|warning| at(element, warning).message));
}

/// Without the space around each half, and without those that lack one.
fn tidied<'a>(pairs: impl Iterator<Item = (&'a String, &'a String)>) -> Pairs {
    let tidy = pairs.map(|(name, value)| (printable(name.trim()), printable(value.trim())));
    tidy.filter(|(name, value)| !name.is_empty() && !value.is_empty()).collect()
}

fn pairs(element: &Element, lists: &[&str], item: &str) -> Pairs {
    let items = lists.iter().flat_map(|list| element.all(list)).flat_map(|list| list.all(item));
    tidied(items.filter_map(|it| Some((&it.all("Name").next()?.text, &it.all("Value").next()?.text))))
}

/// What a file cannot spell exactly stays, unless the file says otherwise.
fn adopt(exact: &mut Pairs, written: Pairs) {
    if tidied(exact.iter()) != written {
        *exact = written;
    }
}

pub(super) fn with_extras<T: Serialize + DeserializeOwned>(blank: T, element: &Element) -> Result<T, Invalid> {
    let Some(extras) = element.all(EXTRAS).next() else { return Ok(blank) };
    let fault = |why: serde_json::Error| at(extras, format!("{EXTRAS}: {}.", shorten(&why.to_string(), 200)));
    let mut whole = fields(&blank);
    whole.extend(serde_json::from_str::<Extras>(&extras.text).map_err(fault)?);
    serde_json::from_value(whole.into()).map_err(fault)
}

fn fields(thing: &impl Serialize) -> Extras {
    let Value::Object(mut fields) = json!(thing) else { unreachable!("it is a struct") };
    fields.remove("tasks");
    fields
}

/// Adds to the extras what did not read back.
fn mend<T: Serialize>(extras: &mut Extras, wanted: &T, read: &T, blank: &T) {
    let (read, blank) = (fields(read), fields(blank));
    let is_lost = |(name, value): &(String, Value)| read.get(name) != Some(value) && blank.get(name) != Some(value);
    extras.extend(fields(wanted).into_iter().filter(is_lost));
}

/// It reads back as the same job.
pub fn write_job(spec: &JobSpec) -> String {
    let mut spec = JobSpec { base_env: None, stated: None, ..spec.clone() };
    spec.tasks.iter_mut().for_each(|task| task.batch = None);
    let (blank, blank_task) = (job::blank(), TaskSpec::default());
    let (mut of_job, mut of_tasks) = (Extras::new(), vec![Extras::new(); spec.tasks.len()]);
    // If the first extras do not do, the second are all that is not blank, and then no attribute changes anything.
    for is_first in [true, false] {
        let text = xml::write(&job_element(&spec, &of_job, &of_tasks));
        let read = JobFile::read(text.as_bytes()).ok().map(|file| file.spec);
        if read.as_ref() == Some(&spec) {
            return text;
        }
        let read = read.filter(|_| is_first).unwrap_or_else(job::blank);
        mend(&mut of_job, &spec, &read, &blank);
        for (index, extras) in of_tasks.iter_mut().enumerate() {
            mend(extras, &spec.tasks[index], read.tasks.get(index).unwrap_or(&blank_task), &blank_task);
        }
    }
    xml::write(&job_element(&spec, &of_job, &of_tasks))
}

/// The task at `index`, with what it takes from its job, and without its place among the groups.
pub fn write_task(spec: &JobSpec, index: usize) -> String {
    let (job, blank) = (JobSpec { unit: spec.unit, ..job::blank() }, TaskSpec::default());
    let mut task = TaskSpec { group: String::new(), depends_on_groups: Vec::new(), batch: None, ..spec.task(index) };
    task.cores.take_if(|cores| *cores == 1);
    let mut extras = Extras::new();
    let written = |extras: &Extras| xml::write(&task_element(&task, &job, extras).with("xmlns", NAMESPACE));
    for is_first in [true, false] {
        let read = read_task(written(&extras).as_bytes(), &job).ok().map(|(read, _)| read);
        if read.as_ref() != Some(&task) {
            mend(&mut extras, &task, read.filter(|_| is_first).as_ref().unwrap_or(&blank), &blank);
        }
    }
    written(&extras)
}

fn job_element(spec: &JobSpec, extras: &Extras, of_tasks: &[Extras]) -> Element {
    let mut properties = job::describe(spec);
    // No locale reads this as another day.
    spec.hold_until.iter().for_each(|at| properties.set("HoldUntil", format!("{at:.0}")));
    for (end, units) in [("Min", spec.min_units), ("Max", spec.max_units)] {
        units.is_none().then(|| properties.take(&bound_name(end, spec.unit)));
    }
    let mut usual = job::describe(&job::blank());
    spec.priority.iter().for_each(|_| _ = usual.take("Priority"));
    let mut job = element("Job", properties, &usual, spec.unit).with("xmlns", NAMESPACE);
    job.children = lists(&spec.env, &spec.properties, extras);
    let groups = Groups::of(&spec.tasks);
    let parent = |(id, children): &(i32, Vec<i32>)| {
        let children = children.iter().map(|id| Element::new("Child").with("GroupId", id));
        Element::new("Parent").with("GroupId", id).holding(children)
    };
    let tasks = spec.tasks.iter().zip(of_tasks).enumerate().map(|(index, (task, extras))| {
        let group = groups.of_tasks.get(index).copied().flatten();
        group.into_iter().fold(task_element(task, spec, extras), |task, id| task.with("GroupId", id))
    });
    job.holding([
        Element::new("Dependencies").holding(groups.parents.iter().map(parent)),
        Element::new("Tasks").holding(tasks),
    ])
}

fn task_element(spec: &TaskSpec, job: &JobSpec, extras: &Extras) -> Element {
    let mut usual = task::describe(&TaskSpec::default(), &job::blank());
    // A sweep that leaves these out starts and ends at 1.
    spec.sweep.iter().for_each(|_| usual.0.retain(|(name, _)| !name.ends_with("Value")));
    element("Task", task::describe(spec, job), &usual, job.unit).holding(lists(&spec.env, &spec.properties, extras))
}

/// With its bounds, and with the other properties where they are not as usual.
fn element(name: &str, properties: Properties, usual: &Properties, unit: Unit) -> Element {
    let always = ["UnitType".into(), bound_name("Min", unit), bound_name("Max", unit)];
    let telling =
        properties.0.into_iter().filter(|(name, value)| always.contains(name) || usual.get(name) != Some(value));
    telling.fold(Element::new(name).with("Version", "3.000"), |element, (name, value)| {
        let is_flag = matches!(usual.text(&name), "True" | "False");
        element.with(&name, if is_flag { value.to_lowercase() } else { printable(&value) })
    })
}

fn lists(env: &Pairs, properties: &Pairs, extras: &Extras) -> Vec<Element> {
    let list = |name, item, pairs: &Pairs| {
        let pair =
            |(name, value)| Element::new(item).holding([Element::text("Name", name), Element::text("Value", value)]);
        Some(Element::new(name).holding(tidied(pairs.iter()).into_iter().map(pair)))
            .filter(|it| !it.children.is_empty())
    };
    let extras = (!extras.is_empty()).then(|| Element::text(EXTRAS, json!(extras).to_string()));
    [list(LISTS[0], "Variable", env), list(LISTS[2], "Term", properties), extras].into_iter().flatten().collect()
}
