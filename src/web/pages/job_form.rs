//! From the job form's fields to a job. Fields are named as in the API, so that every refusal finds its field.

use super::form::{Fields, number};
use crate::model::software::Software;
use crate::model::spec::{Environment, JobSpec, MAX_TASKS, NodeFilter, Notify, TaskKind, TaskSpec};
use crate::model::sweep::Sweep;
use crate::model::typed::{parse_dependencies, parse_licenses, parse_moment};
use crate::model::units::{parse_duration, parse_memory};
use crate::model::{Invalid, shorten};

fn prefixes(fields: &Fields) -> impl Iterator<Item = String> {
    (0..).map(|index| format!("tasks[{index}].")).take_while(|prefix| fields.has(&format!("{prefix}kind")))
}

/// Only what the graph needs, which can be read however unfinished the form is.
pub fn outline(fields: &Fields) -> JobSpec {
    JobSpec {
        tasks: prefixes(fields).take(MAX_TASKS).map(|prefix| place_of(fields, &prefix)).collect(),
        ..JobSpec::default()
    }
}

fn place_of(fields: &Fields, prefix: &str) -> TaskSpec {
    let text = |name: &str| fields.text(&format!("{prefix}{name}"));
    let names = |name: &str| fields.list(&format!("{prefix}{name}"));
    TaskSpec {
        name: text("name"),
        // The field `kind` says whether it is a command or a script.
        kind: text("role").parse().unwrap_or_default(),
        group: text("group"),
        depends_on: names("depends_on"),
        depends_on_groups: names("depends_on_groups"),
        ..TaskSpec::default()
    }
}

pub fn read(fields: &Fields) -> Result<JobSpec, Invalid> {
    Ok(JobSpec {
        tasks: prefixes(fields).map(|prefix| task(fields, &prefix)).collect::<Result<_, _>>()?,
        name: fields.text("name"),
        project: fields.text("project"),
        priority: fields.optional("priority", str::parse)?,
        cores: fields.optional("cores", number)?,
        memory_mb: fields.optional("memory_mb", parse_memory)?,
        max_cores: fields.optional("max_cores", number)?,
        time_limit_seconds: fields.optional("time_limit_seconds", parse_duration)?,
        node_groups: fields.words("node_groups"),
        partition: fields.text("partition"),
        qos: fields.text("qos"),
        reservation: fields.text("reservation"),
        gpus: fields.optional("gpus", number)?.filter(|gpus| *gpus > 0),
        gpu_type: fields.text("gpu_type"),
        work_dir: fields.text("work_dir"),
        stdout: fields.text("stdout"),
        stderr: fields.text("stderr"),
        env: fields.optional("env", parse_environment)?.unwrap_or_default(),
        software: Software {
            modules: Software::parse_modules(fields.exact("software.modules")),
            environment: fields.text("software.environment"),
            image: fields.text("software.image"),
        },
        template: fields.text("template"),
        unit: fields.optional("unit", str::parse)?.unwrap_or_default(),
        min_units: fields.optional("min_units", number)?,
        max_units: fields.optional("max_units", number)?,
        group_match: fields.optional("group_match", str::parse)?.unwrap_or_default(),
        nodes: fields.text("nodes"),
        excluded_nodes: fields.text("excluded_nodes"),
        node_filter: NodeFilter {
            min_cores: fields.optional("node_filter.min_cores", number)?,
            max_cores: fields.optional("node_filter.max_cores", number)?,
            min_memory_mb: fields.optional("node_filter.min_memory_mb", parse_memory)?,
            max_memory_mb: fields.optional("node_filter.max_memory_mb", parse_memory)?,
        },
        node_order: fields.optional("node_order", str::parse)?.unwrap_or_default(),
        exclusive: fields.has("exclusive"),
        single_node: fields.has("single_node"),
        licenses: fields.optional("licenses", parse_licenses)?.unwrap_or_default(),
        preemptable: fields.optional("preemptable", |text| Ok(text == "true"))?,
        depends_on: fields.optional("depends_on", parse_dependencies)?.unwrap_or_default(),
        held: fields.has("held"),
        hold_until: fields.optional("hold_until", parse_moment)?,
        run_until_canceled: fields.has("run_until_canceled"),
        fail_on_task_failure: fields.has("fail_on_task_failure"),
        run_dependents_anyway: fields.has("run_dependents_anyway"),
        valid_exit_codes: fields.text("valid_exit_codes"),
        retries: fields.optional("retries", number)?.unwrap_or_default(),
        notify: Notify {
            on_start: fields.has("notify.on_start"),
            on_end: fields.has("notify.on_end"),
            mail: fields.text("notify.mail"),
            webhook: fields.text("notify.webhook"),
        },
        properties: fields.optional("properties", parse_environment)?.unwrap_or_default(),
        ..JobSpec::default()
    })
}

/// What is typed in a part of the form that is switched off does not count.
pub fn task(fields: &Fields, prefix: &str) -> Result<TaskSpec, Invalid> {
    let at = |name: &str| format!("{prefix}{name}");
    let kind = if fields.exact(&at("kind")) == "script" { "script" } else { "command" };
    if fields.text(&at(kind)).is_empty() {
        return Err(Invalid::new(at(kind), format!("Type a {kind} to run.")));
    }
    let if_chosen = |name| if kind == name { fields.exact(&at(name)).into() } else { String::new() };
    let place = place_of(fields, prefix);
    let sweep = fields.has(&at("is_sweep")).then(|| {
        Ok::<_, Invalid>(Sweep {
            start: fields.required(&at("sweep.start"), number)?,
            end: fields.required(&at("sweep.end"), number)?,
            step: fields.optional(&at("sweep.step"), number)?.unwrap_or(1),
        })
    });
    Ok(TaskSpec {
        command: if_chosen("command"),
        script: if_chosen("script"),
        arguments: fields.optional(&at("arguments"), parse_words)?.unwrap_or_default(),
        sbatch_options: fields.optional(&at("sbatch_options"), parse_words)?.unwrap_or_default(),
        asterisk: (sweep.is_some() || place.kind != TaskKind::Basic) && fields.has(&at("asterisk")),
        sweep: sweep.transpose()?,
        cores: fields.optional(&at("cores"), number)?,
        memory_mb: fields.optional(&at("memory_mb"), parse_memory)?,
        work_dir: fields.text(&at("work_dir")),
        stdout: fields.text(&at("stdout")),
        stderr: fields.text(&at("stderr")),
        env: fields.optional(&at("env"), parse_environment)?.unwrap_or_default(),
        rerunnable: fields.has(&at("rerunnable")),
        gpus: fields.optional(&at("gpus"), number)?,
        min_units: fields.optional(&at("min_units"), number)?,
        max_units: fields.optional(&at("max_units"), number)?,
        units_per_node: fields.optional(&at("units_per_node"), number)?,
        required_nodes: fields.text(&at("required_nodes")),
        node_group: fields.text(&at("node_group")),
        exclusive: fields.has(&at("exclusive")),
        time_limit_seconds: fields.optional(&at("time_limit_seconds"), parse_duration)?,
        stdin: fields.text(&at("stdin")),
        valid_exit_codes: fields.text(&at("valid_exit_codes")),
        retries: fields.optional(&at("retries"), number)?,
        fail_job_after: fields.optional(&at("fail_job_after"), number)?,
        properties: fields.optional(&at("properties"), parse_environment)?.unwrap_or_default(),
        ..place
    })
}

fn parse_words(text: &str) -> Result<Vec<String>, String> {
    shlex::split(text).ok_or_else(|| "A quote is never closed".into())
}

pub fn write_words(words: &[String]) -> String {
    shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
}

/// Reads lines of `NAME=value`, also as they are pasted from a script: with `export`, quotes and comments.
fn parse_environment(text: &str) -> Result<Environment, String> {
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    let variable = |line: &str| {
        let pair = line.strip_prefix("export ").unwrap_or(line).split_once('=');
        let (name, value) = pair.ok_or_else(|| format!("Write {:?} as NAME=value", shorten(line, 70)))?;
        Ok((name.trim().to_owned(), unquoted(value.trim())))
    };
    lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(variable).collect()
}

fn unquoted(value: &str) -> String {
    let within = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    serde_json::from_str(value).unwrap_or_else(|_| within('\'').or_else(|| within('"')).unwrap_or(value).into())
}

/// Quotes what would not read back otherwise.
pub fn write_environment(env: &Environment) -> String {
    let line = |(name, value): (&String, &String)| {
        let is_plain = !value.contains(char::is_control) && unquoted(value.trim()) == *value;
        format!("{name}={}", if is_plain { value.clone() } else { serde_json::json!(value).to_string() })
    };
    env.iter().map(line).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn variables_pasted_from_a_script_equal_plain_ones() {
        let pasted = parse_environment("\u{feff}# threads\r\nexport A=\"x y\"\r\n\r\n B = 'z=1' \r\nC=4\r\n");
        assert_eq!(pasted, parse_environment("A=x y\nB=z=1\nC=4"));
        assert_eq!(pasted.unwrap()["B"], "z=1");
        assert_eq!(parse_environment("A=1\nB"), Err("Write \"B\" as NAME=value".into()));
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_clones_variables_read_back(env in prop::collection::btree_map("[A-Z_]{1,4}", "[a=#'\"\\\\ \r\n\t한]{0,6}", 0..4)) {
            prop_assert_eq!(parse_environment(&write_environment(&env)), Ok(env));
        }
    }
}
