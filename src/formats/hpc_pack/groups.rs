//! `<Dependencies>`: edges between numbered groups of tasks.

use std::collections::{BTreeMap, BTreeSet};

use super::values::integer;
use crate::formats::xml::Element;
use crate::model::Invalid;
use crate::model::spec::{TaskKind, TaskSpec};

const MAX_EDGES: usize = 20_000;
const ROOT: i32 = 0;

#[derive(Default, PartialEq)]
pub struct Groups {
    /// For each task.
    pub of_tasks: Vec<Option<i32>>,
    /// Each parent with its children. The first is the root.
    pub parents: Vec<(i32, Vec<i32>)>,
}

impl Groups {
    pub fn read(job: &Element, tasks: &[&Element]) -> Result<Self, Invalid> {
        let id = |it: &Element| {
            let fault = |why| Invalid::new("file", format!("Line {}: GroupId: {why}.", it.line));
            integer(it.attribute("GroupId").unwrap_or_default()).map_err(fault)
        };
        let parent = |it: &Element| Ok((id(it)?, it.all("Child").map(id).collect::<Result<_, Invalid>>()?));
        let parents = job.all("Dependencies").flat_map(|it| it.all("Parent")).map(parent);
        let parents: Vec<(i32, Vec<i32>)> = parents.collect::<Result<_, Invalid>>()?;
        if parents.iter().map(|(_, children)| children.len()).sum::<usize>() > MAX_EDGES {
            return Err(Invalid::new("file", format!("Dependencies has more than {MAX_EDGES} Child elements.")));
        }
        let of_tasks = tasks.iter().map(|task| task.attribute("GroupId").map(|_| id(task)).transpose());
        let of_tasks = of_tasks.collect::<Result<_, _>>()?;
        Ok(if parents.is_empty() { Self::default() } else { Self { of_tasks, parents } })
    }

    /// Tasks that wait alike and are waited for alike make a group. The root has no task.
    pub fn of(tasks: &[TaskSpec]) -> Self {
        let mut kinds: Vec<(&String, &Vec<String>)> = Vec::new();
        let mut of_tasks = Vec::new();
        for task in tasks {
            let kind = (&task.group, &task.depends_on_groups);
            let place = kinds.iter().position(|it| *it == kind).unwrap_or(kinds.len());
            let is_basic = task.kind == TaskKind::Basic;
            kinds.extend((is_basic && place == kinds.len()).then_some(kind));
            of_tasks.push(is_basic.then_some(place as i32 + 1));
        }
        let (mut children, mut unmet) = (vec![Vec::new(); kinds.len() + 1], vec![0; kinds.len() + 1]);
        for (child, (_, awaited)) in (1..).zip(&kinds) {
            let awaited = BTreeSet::from_iter(awaited.iter());
            let parents = (1..).zip(&kinds).filter(|(_, (group, _))| awaited.contains(group)).map(|(id, _)| id);
            for parent in parents.chain(awaited.is_empty().then_some(ROOT as usize)) {
                children[parent].push(child as i32);
                unmet[child] += 1;
            }
        }
        let edges: usize = unmet.iter().sum();
        if edges > MAX_EDGES || kinds.iter().all(|(_, awaited)| awaited.is_empty()) {
            return Self::default();
        }
        // HPC Pack wants each parent before its children.
        let (mut ready, mut parents) = (vec![ROOT], Vec::new());
        while let Some(parent) = ready.pop() {
            let children = std::mem::take(&mut children[parent as usize]);
            for &child in &children {
                unmet[child as usize] -= 1;
                ready.extend((unmet[child as usize] == 0).then_some(child));
            }
            parents.extend((!children.is_empty()).then_some((parent, children)));
        }
        if parents.is_empty() { Self::default() } else { Self { of_tasks, parents } }
    }

    /// A task of an unknown group is in the root, and a group without tasks passes on what it waits for.
    pub fn apply(&self, tasks: &mut [TaskSpec]) {
        tasks.iter_mut().for_each(|task| (task.group, task.depends_on_groups) = Default::default());
        let Some(&(root, _)) = self.parents.first() else { return };
        let mut parents = BTreeMap::<i32, Vec<i32>>::new();
        for (parent, children) in &self.parents {
            parents.entry(*parent).or_default();
            children.iter().for_each(|child| parents.entry(*child).or_default().push(*parent));
        }
        let groups = self.of_tasks.iter().map(|id| id.filter(|id| parents.contains_key(id)).unwrap_or(root));
        let mut basic = Vec::from_iter(tasks.iter_mut().zip(groups).filter(|(task, _)| task.kind == TaskKind::Basic));
        // Numbered as `of` does it, so that an export reads back the same.
        let mut labels = BTreeMap::new();
        for (_, id) in &basic {
            let next = labels.len() + 1;
            labels.entry(*id).or_insert(next);
        }
        let mut awaited = BTreeSet::new();
        for (task, id) in &mut basic {
            let (mut open, mut seen, mut found) = (parents[id].clone(), BTreeSet::new(), BTreeSet::new());
            while let Some(parent) = open.pop() {
                match labels.get(&parent) {
                    Some(label) => _ = found.insert(*label),
                    None if seen.insert(parent) => open.extend(&parents[&parent]),
                    None => {}
                }
            }
            task.depends_on_groups = found.iter().map(usize::to_string).collect();
            awaited.extend(found);
        }
        for (task, id) in basic.into_iter().filter(|(_, id)| awaited.contains(&labels[id])) {
            task.group = labels[&id].to_string();
        }
    }
}
