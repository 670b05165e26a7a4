//! From the job form's fields to a job. Fields are named as in the API, so that every refusal finds its field.

use super::form::{Fields, number};
use crate::model::spec::{Environment, JobSpec, TaskSpec};
use crate::model::sweep::Sweep;
use crate::model::units::{parse_duration, parse_memory};
use crate::model::{Invalid, shorten};

pub fn read(fields: &Fields) -> Result<JobSpec, Invalid> {
    let prefixes = (0..).map(|index| format!("tasks[{index}]."));
    let prefixes = prefixes.take_while(|prefix| fields.has(&format!("{prefix}kind")));
    Ok(JobSpec {
        tasks: prefixes.map(|prefix| task(fields, &prefix)).collect::<Result<_, _>>()?,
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
        ..JobSpec::default()
    })
}

/// What is typed in a part of the form that is switched off does not count.
fn task(fields: &Fields, prefix: &str) -> Result<TaskSpec, Invalid> {
    let at = |name: &str| format!("{prefix}{name}");
    let kind = if fields.exact(&at("kind")) == "script" { "script" } else { "command" };
    if fields.text(&at(kind)).is_empty() {
        return Err(Invalid::new(at(kind), format!("Type a {kind} to run.")));
    }
    let if_chosen = |name| if kind == name { fields.exact(&at(name)).into() } else { String::new() };
    let sweep = fields.has(&at("is_sweep")).then(|| {
        Ok::<_, Invalid>(Sweep {
            start: fields.required(&at("sweep.start"), number)?,
            end: fields.required(&at("sweep.end"), number)?,
            step: fields.optional(&at("sweep.step"), number)?.unwrap_or(1),
        })
    });
    let waits_for = fields.exact(&at("depends_on")).split(',').map(str::trim).filter(|name| !name.is_empty());
    Ok(TaskSpec {
        name: fields.text(&at("name")),
        command: if_chosen("command"),
        script: if_chosen("script"),
        asterisk: sweep.is_some() && fields.has(&at("asterisk")),
        sweep: sweep.transpose()?,
        cores: fields.optional(&at("cores"), number)?,
        memory_mb: fields.optional(&at("memory_mb"), parse_memory)?,
        work_dir: fields.text(&at("work_dir")),
        stdout: fields.text(&at("stdout")),
        stderr: fields.text(&at("stderr")),
        env: fields.optional(&at("env"), parse_environment)?.unwrap_or_default(),
        depends_on: waits_for.map(String::from).collect(),
        rerunnable: fields.has(&at("rerunnable")),
        ..TaskSpec::default()
    })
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
