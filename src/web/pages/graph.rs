//! A job's tasks as a graph, from left to right in the order in which they can run.

use std::collections::BTreeSet;

use askama::Template;

use crate::model::job::{JobState, Task};
use crate::model::spec::{JobSpec, TaskKind};
use crate::model::{shorten, units};
use crate::web::pages::show::{Figure, Tag};

/// With more tasks, each group is one box. With more boxes still, there is no graph.
const MAX_BOXES: usize = 60;
const WIDTH: usize = 150;
const HEIGHT: usize = 42;
const COLUMN: usize = WIDTH + 44;
const ROW: usize = HEIGHT + 16;
const MARGIN: usize = 12;
/// How far an arrow swings out beside a box.
const BEND: usize = 20;

#[derive(Template)]
#[template(path = "jobs/graph.html")]
pub struct Graph {
    boxes: Vec<Step>,
    arrows: Vec<String>,
    /// Whether choosing a box changes the form. Otherwise it leads to its task.
    is_edited: bool,
    /// The number of the task that the page shows.
    chosen: usize,
    /// Whether a box stands for a whole group.
    pub has_groups: bool,
}

impl askama::filters::HtmlSafe for Graph {}

struct Step {
    /// The index of its first task.
    task: usize,
    label: String,
    note: String,
    /// All of it, with what it waits for.
    title: String,
    class: &'static str,
    x: usize,
    y: usize,
}

impl Graph {
    /// With none `submitted`, it is the form's. The job may be unfinished, and may go round in a circle.
    pub fn of(job: &JobSpec, submitted: &[Task], chosen: u32) -> Option<Self> {
        let by_group = job.tasks.len() > MAX_BOXES;
        let (mut members, mut box_of) = (Vec::<Vec<usize>>::new(), vec![0; job.tasks.len()]);
        for (index, task) in job.tasks.iter().enumerate().filter(|(_, task)| task.kind == TaskKind::Basic) {
            let is_with =
                |others: &Vec<usize>| by_group && !task.group.is_empty() && job.tasks[others[0]].group == task.group;
            box_of[index] = members.iter().position(is_with).unwrap_or(members.len());
            members.resize(members.len().max(box_of[index] + 1), Vec::new());
            members[box_of[index]].push(index);
        }
        if !(2..=MAX_BOXES).contains(&members.len()) {
            return None;
        }
        let mut edges = BTreeSet::new();
        for (child, parents) in job.dependencies().into_iter().enumerate() {
            edges.extend(
                parents.into_iter().map(|parent| (box_of[parent], box_of[child])).filter(|(from, to)| from != to),
            );
        }
        if edges.is_empty() && !submitted.is_empty() {
            return None;
        }
        let places = places(members.len(), &edges);
        let name = |tasks: &[usize]| match &job.tasks[tasks[0]] {
            task if tasks.len() > 1 => task.group.clone(),
            task if !task.name.is_empty() => task.name.clone(),
            _ if submitted.is_empty() => format!("Task {}", tasks[0] + 1),
            task => task.summary(),
        };
        let step = |(place, tasks): (usize, &Vec<usize>)| {
            let (task, own) = (&job.tasks[tasks[0]], Vec::from_iter(tasks.iter().filter_map(|it| submitted.get(*it))));
            let state = most_pressing(own.iter().map(|it| &it.state));
            let group = (tasks.len() > 1).then(|| units::count(tasks.len() as u64, "task"));
            let group = group.or((!task.group.is_empty()).then(|| format!("in {}", task.group)));
            let said = state.map(|it| format!("{} {}", it.look().1, progress(&own).unwrap_or_else(|| it.to_string())));
            let note = Vec::from_iter(said.into_iter().chain(group)).join(", ");
            let before = Vec::from_iter(edges.iter().filter(|it| it.1 == place).map(|it| name(&members[it.0])));
            let after = (!before.is_empty()).then(|| format!("after {}", before.join(" and ")));
            let title =
                Vec::from_iter([name(tasks), note.clone()].into_iter().chain(after).filter(|it| !it.is_empty()));
            let ((x, y), class) = (places[place], state.map_or("", |it| it.look().0));
            Step {
                task: tasks[0],
                label: fitted(&name(tasks), 15),
                note: fitted(&note, 21),
                title: title.join(", "),
                class,
                x,
                y,
            }
        };
        let arrows = edges.iter().map(|(from, to)| arrow(places[*from], places[*to])).collect();
        let boxes = members.iter().enumerate().map(step).collect();
        let has_groups = members.iter().any(|it| it.len() > 1);
        Some(Self { boxes, arrows, is_edited: submitted.is_empty(), chosen: chosen as usize, has_groups })
    }

    /// With as much room on the right as on the left.
    fn size(&self) -> (usize, usize) {
        let side = self.boxes.iter().map(|it| it.x).min().unwrap_or(0);
        self.boxes.iter().fold((0, 0), |(x, y), it| (x.max(it.x + WIDTH + side), y.max(it.y + HEIGHT + MARGIN)))
    }
}

/// Each box is one column beyond the last that it waits for.
fn places(count: usize, edges: &BTreeSet<(usize, usize)>) -> Vec<(usize, usize)> {
    let mut columns = vec![None; count];
    for column in 0..count {
        let is_free =
            |it: &usize| columns[*it].is_none() && edges.iter().all(|(from, to)| to != it || columns[*from].is_some());
        let mut free = Vec::from_iter((0..count).filter(is_free));
        if free.is_empty() {
            // A circle is cut at its first task.
            free.extend(columns.iter().position(Option::is_none));
        }
        free.into_iter().for_each(|it| columns[it] = Some(column));
    }
    // The arrow that closes a circle turns outside the first and the last column.
    let side = if edges.iter().any(|(from, to)| columns[*to] < columns[*from]) { MARGIN + BEND } else { MARGIN };
    let place = |it: usize| {
        let row = columns[..it].iter().filter(|other| **other == columns[it]).count();
        (side + columns[it].unwrap_or(0) * COLUMN, MARGIN + row * ROW)
    };
    (0..count).map(place).collect()
}

/// One that passes other columns keeps to the gap above its target's row, where no box hides it.
fn arrow((left, top): (usize, usize), (to_x, to_top): (usize, usize)) -> String {
    let [x, y, to_x, to_y] = [left + WIDTH, top + HEIGHT / 2, to_x, to_top + HEIGHT / 2].map(|it| it as i64);
    let (gap, out, into) = (to_top as i64 - 8, x + BEND as i64, to_x - BEND as i64);
    if to_x < x {
        format!("M{x} {y}C{out} {y} {out} {gap} {x} {gap}H{to_x}C{into} {gap} {into} {to_y} {to_x} {to_y}")
    } else if to_x - x == (COLUMN - WIDTH) as i64 {
        format!("M{x} {y}C{out} {y} {into} {to_y} {to_x} {to_y}")
    } else {
        let (rise, end, fall) = (x + 4, into - 6, into + 6);
        format!("M{x} {y}C{out} {y} {rise} {gap} {out} {gap}H{end}C{fall} {gap} {end} {to_y} {to_x} {to_y}")
    }
}

/// Of a sweep that runs, and has its box to itself.
fn progress(tasks: &[&Task]) -> Option<String> {
    let [task] = tasks else { return None };
    let counts = task.subtasks;
    let failed = if counts.failed > 0 { format!(", {} failed", counts.failed.grouped()) } else { String::new() };
    (task.state == JobState::Running && task.spec.sweep.is_some())
        .then(|| format!("{} of {}{failed}", counts.ended().grouped(), counts.total().grouped()))
}

fn most_pressing<'a>(states: impl Iterator<Item = &'a JobState>) -> Option<JobState> {
    use JobState::*;
    states
        .copied()
        .min_by_key(|state| [Failed, Running, Queued, Canceled].iter().position(|it| it == state).unwrap_or(4))
}

/// Wide letters count twice.
fn fitted(text: &str, width: usize) -> String {
    let mut used = 0;
    let fits = |letter: &char| {
        used += unicode_width::UnicodeWidthChar::width(*letter).unwrap_or(1);
        used <= width
    };
    shorten(text, text.chars().take_while(fits).count())
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    fn graph(tasks: Value) -> Graph {
        Graph::of(&serde_json::from_value(json!({"tasks": tasks})).unwrap(), &[], 0).unwrap()
    }

    fn columns(graph: &Graph) -> Vec<usize> {
        graph.boxes.iter().map(|it| it.x / COLUMN).collect()
    }

    #[test]
    fn a_task_stands_beyond_all_that_it_waits_for_even_in_a_circle() {
        let task = |name, after: &[&str]| json!({"name": name, "depends_on": after});
        assert_eq!(columns(&graph(json!([task("c", &["a", "b"]), task("a", &[]), task("b", &["a"])]))), [2, 0, 1]);
        assert_eq!(columns(&graph(json!([task("a", &["b"]), task("b", &["a"])]))), [0, 1]);
    }

    #[test]
    fn the_arrow_that_closes_a_circle_stays_in_the_picture() {
        let circle = graph(json!([{"name": "a", "depends_on": ["b"]}, {"name": "b", "depends_on": ["a"]}]));
        let numbers = circle.arrows[1].split(['M', 'C', 'H', ' ']).skip(1).map(|it| it.parse::<i64>().unwrap());
        let inside = 0..circle.size().0 as i64;
        numbers.for_each(|number| assert!(inside.contains(&number), "{}", circle.arrows[1]));
    }

    #[test]
    fn many_tasks_are_drawn_by_group() {
        let mut tasks = vec![json!({"group": "solve"}); 100];
        tasks.push(json!({"name": "merge", "depends_on_groups": ["solve"]}));
        let titles = Vec::from_iter(graph(tasks.into()).boxes.into_iter().map(|it| it.title));
        assert_eq!(titles, ["solve, 100 tasks", "merge, after solve"]);
    }
}
