//! Where a case says what Slurm does, it was tried on sbatch 22.05.

use std::collections::BTreeSet;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::paths::Patterns;
use super::{Headers, Script, values};
use crate::model::Invalid;
use crate::model::settings::Settings;
use crate::model::spec::JobSpec;

/// Each line of `options` becomes a directive, from line 2 on.
fn script(options: &str) -> String {
    let directives: String = options.lines().map(|line| format!("#SBATCH {line}\n")).collect();
    format!("#!/bin/bash\n{directives}./solve\n")
}

fn read(options: &str) -> Script {
    Script::read(&script(options))
}

fn honoured_at(site: &Settings, job: Value) -> Result<(JobSpec, Vec<String>), Invalid> {
    let job: JobSpec = serde_json::from_value(job).unwrap();
    let mut headers = Headers::of(&job);
    let mut job = job.normalized()?;
    headers.honour(&mut job, "user1", site)?;
    site.apply_defaults(&mut job);
    Ok((job.normalized().map_err(|fault| headers.blame(fault))?, headers.all_warnings(9)))
}

fn honoured(options: &str) -> JobSpec {
    honoured_at(&Settings::default(), json!({"script": script(options)})).unwrap().0
}

#[test]
fn words_are_cut_as_sbatch_cuts_them() {
    let cases = [
        ("--job-name=wing   # it's the big one", "wing"),
        ("--job-name wing", "wing"),
        ("--job=wing", "wing"),
        ("\t-J\twing", "wing"),
        ("-HOJwing", "wing"),
        ("-J=wing", "=wing"),
        ("-J\nwing", "wing"),
        ("-J tail\n-t 5 -J wing", "wing"),
        ("-J wing#2", "wing"),
        (r"-J wing\#2", "wing#2"),
        ("-J \"wing #2\"", "wing #2"),
        ("-J '날개 'two", "날개 two"),
        (r#"-J "a\"b""#, "a\"b"),
        (r"-J 'a\b'\", "ab"),
        ("-J wing '' -J tail", "wing"),
        ("-J wing\nhetjob\n-J tail", "wing"),
    ];
    for (options, name) in cases {
        let script = read(options);
        assert_eq!((script.value("job-name"), &script.fault, &script.warnings[..]), (Some(name), &None, &[][..]));
    }
    assert_eq!(read("-J wing --job-name=").value("job-name"), None);
    assert_eq!(Script::read("#!/bin/sh\n \t\n  # note\n#SBATCH-Jwing\ntrue").value("job-name"), Some("wing"));
}

#[test]
fn what_slurm_refuses_is_a_fault_that_names_its_line() {
    let cases = [
        ("-t 5\n-J big wing", "Line 3: \"wing\" is not an option. Put no space around ="),
        ("--exclusive user", "Line 2: \"user\" is not an option."),
        ("–-time=5", "type its dashes, quotes and spaces again"),
        ("--time=5\u{a0}", "Line 2, --time: \"5\\u{a0}\" is not a time"),
        ("-J it's", "Line 2: the ' in -J it's is never closed."),
        ("--cpus=2", "--cpus could mean any of --cpus-per-gpu, --cpus-per-task."),
        ("-mem=4G", "Line 2: -mem needs two dashes."),
        ("--requeue=1", "--requeue takes no value."),
        ("-J", "--job-name needs a value."),
        ("-t soon -t 5", "\"soon\" is not a time"),
        ("--mem=1.5G", "\"1.5G\" is not an amount of memory"),
        ("--mem-per-cpu=1G\n--mem=4G", "Line 3: --mem and --mem-per-cpu exclude each other."),
        ("-c 0", "--cpus-per-task: \"0\" is not a whole number above 0."),
        ("-N 4-2", "is not a number of nodes"),
        ("--array=1-$N", "\"1-$N\" is not an array"),
        ("--open-mode=new", "is not append or truncate"),
    ];
    for (options, fault) in cases {
        let found = read(options).fault.unwrap_or_default();
        assert!(found.contains(fault), "{options}: {found}");
    }
}

#[test]
fn times_are_whole_minutes() {
    let minutes = |text| values::time(text).ok().map(|seconds| seconds / 60);
    let cases = [("5", 5), ("1:30", 2), ("0:0:1", 1), ("36:00:00", 2160), ("90:90:90", 5492), ("1-", 1440)];
    let with_days = [("1-2", 1560), ("1-2:3", 1563), ("1-2:3:4", 1564), ("0", 0), ("-1", 0), ("Unlimited", 0)];
    for (text, expected) in cases.into_iter().chain(with_days) {
        assert_eq!(minutes(text), Some(expected), "{text}");
    }
    for text in ["", "1h", "1.5", "+5", "5:", "1::2", "1:2-3", "1:2:3:4", "99999999999"] {
        assert_eq!(minutes(text), None, "{text}");
    }
}

#[test]
fn memory_is_whole_megabytes() {
    for (text, megabytes) in [("700", 700), ("64MB", 64), ("3gb", 3072), ("1T", 1 << 20), ("1025K", 2), ("0", 0)] {
        assert_eq!(values::memory(text), Ok(megabytes), "{text}");
    }
    for text in ["", "G", "-1", "1GiB", "1B", "1P", "1 G", "99999999999999T"] {
        assert!(values::memory(text).is_err(), "{text}");
    }
}

#[test]
fn an_array_counts_each_index_once() {
    let cases = [
        ("7", 1, None),
        ("0-15:4", 4, None),
        ("[0-9]%3", 10, Some(3)),
        ("9,1-3,,5", 5, None),
        ("1-3,2-5", 5, None),
        ("1-5%2,7", 6, Some(2)),
        ("1-5%0", 5, None),
        ("0-2000000,3000000-4000000", 3_000_002, None),
    ];
    for (text, runs, at_once) in cases {
        assert_eq!(values::array(text).map(|array| (array.runs(), array.at_once)), Ok((runs, at_once)), "{text}");
    }
    for text in [",", "-1", "5-1", "1:2", "1-5:0", "1-4000001", "0-9999,1", &"1,".repeat(10_001)] {
        assert!(values::array(text).is_err(), "{text}");
    }
}

#[test]
fn lines_that_have_no_effect_are_named() {
    let text = "#!/bin/bash\n##SBATCH -t 1\n# SBATCH -t 2\n  #SBATCH -t 3\n#PBS -N wing\n#SBATCH --image a:1 -Z -o $HOME/x\n\
        module load solver\n#SBATCH -t 4\n#SBATCH -t 5\n";
    let script = Script::read(text);
    assert_eq!((script.time_limit_seconds, script.value("output"), &script.fault), (None, Some("$HOME/x"), &None));
    let expected = [
        "Lines 8, 9: #SBATCH is ignored after the first command, which is on line 7.",
        "Line 4: #SBATCH is ignored unless",
        "Line 5: #PBS and #BSUB are not read",
        "Line 6: --image is an unknown option.",
        "Line 6: -Z is an unknown option.",
        "Line 6: the $ in --output stays",
    ];
    assert_eq!(script.warnings.len(), expected.len(), "{:#?}", script.warnings);
    script.warnings.iter().zip(expected).for_each(|(warning, start)| assert!(warning.starts_with(start), "{warning}"));
    assert!(Script::read("#SBATCH -t 5\ntrue").warnings[0].contains("does not begin with #!"));
    assert_eq!(read(&"--what\n".repeat(500)).warnings.last().unwrap(), "There are 490 more unknown options.");
}

#[test]
fn file_patterns_become_placeholders() {
    let cases = [
        (false, "%x-%j.%N.%u", "wing-{job}.{node}.user1"),
        (false, "%A_%a %J.%s %n %3t", "{job}_4294967294 {job}.batch 0 000"),
        (false, "%4j %12j %5x 9%% %z %4 %", "{job:4} {job:10} wing 9% %z %4 %"),
        (true, "%A_%03a/%j", "{job}_{value:3}/1{job:8}{value:7}"),
        (true, r"a\%j%j", "a%j%j"),
        (false, "none", "/dev/null"),
    ];
    for (is_array, path, expected) in cases {
        assert_eq!(Patterns { job_name: "wing", user: "user1", is_array }.translate(path), expected);
    }
    assert_eq!(honoured("-a 5-9 -o %4A_%3a").task(0).run("12", 1, 3).stdout, "0012_007");
}

#[test]
fn a_header_fills_in_the_job() {
    let job = honoured(
        "-J wing -A aero -p Big -C ib&ssd\n-t 90 -N 1 -n 2 -c 3 --mem-per-cpu=1G\n-D cases -e %x.err --no-requeue",
    );
    let task = job.task(0);
    assert_eq!(
        [&job.name, &job.project, &task.work_dir, &task.stdout, &task.stderr],
        ["wing", "aero", "cases", "", "wing.err"]
    );
    assert_eq!(job.node_groups, ["big", "ib", "ssd"]);
    assert_eq!((job.time_limit_seconds, job.needs(0), task.rerunnable), (Some(5400), (6, Some(6144)), false));
    assert!(honoured("--no-requeue --requeue").task(0).rerunnable);
    assert_eq!(honoured("-N 2 -n 1 --mem=1 --gres=gpu:0").needs(0), (1, Some(16)));
    assert_eq!(honoured("-N 1-4 --tasks-per-node=4 --mincpus=2").needs(0), (4, None));
}

#[test]
fn a_header_spreads_a_run_over_nodes() {
    // Cores, memory and GPUs of a unit; units; units on each node; SLURM_NTASKS.
    let cases = [
        ("-N 2 --ntasks-per-node=4 -c 2 --mem=1G --gres=gpu:a100:2", json!([8, 1024, 2, 2, 1, "8"])),
        ("-n 7 --ntasks-per-node=4 --gpus-per-task=1", json!([4, null, 4, 2, 1, "7"])),
        ("-N 4 -G 8", json!([2, null, 2, 4, 1, null])),
        ("-w n[1-3] -n 6", json!([2, null, null, 3, 1, "6"])),
        ("-n 64 -c 2 --mem-per-cpu=100", json!([2, 200, null, 64, null, "64"])),
        ("-n 4 --mem=1G", json!([4, 1024, null, null, null, "4"])),
    ];
    let site = Settings { default_cores: 2, ..Settings::default() };
    for (options, wanted) in cases {
        let task = honoured_at(&site, json!({"script": script(options)})).unwrap().0.task(0);
        let processes = task.batch.unwrap().env.remove("SLURM_NTASKS");
        let seen = json!([task.cores, task.memory_mb, task.gpus, task.min_units, task.units_per_node, processes]);
        assert_eq!(seen, wanted, "{options}");
    }
    assert_eq!([honoured("-w n[1-3]").task(0).required_nodes, honoured("-N 1 -w n[1-3]").nodes], ["n[1-3]"; 2]);
}

#[test]
fn a_header_says_where_and_when_a_job_runs() {
    let job = json!(honoured(
        "--exclusive -H -x n3 -L Ansys:2,matlab --reservation=course -G a100:1 -i in.%a\n\
        -d afterok:7:8,9 --mail-type=BEGIN,END --mail-user=user1@example.test -b 2100-01-01T00:00:00Z"
    ));
    let wanted = json!({
        "exclusive": true, "held": true, "excluded_nodes": "n3", "licenses": {"ansys": 2, "matlab": 1},
        "reservation": "course", "gpu_type": "a100", "hold_until": "2100-01-01T00:00:00Z",
        "depends_on": [{"job": 7, "until": "finished"}, {"job": 8, "until": "finished"}, {"job": 9, "until": "ended"}],
        "notify": {"on_start": true, "on_end": true, "mail": "user1@example.test", "webhook": ""},
    });
    wanted.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(job[name], *value, "{name}"));
    assert_eq!(job["tasks"][0]["stdin"], "in.4294967294");
}

#[test]
fn what_is_stated_outside_the_script_wins_and_the_sites_defaults_come_last() {
    let site = Settings { default_cores: 2, default_time_limit_seconds: Some(60), ..Settings::default() };
    let text =
        script("-J wing -A aero -p big -t 90 -c 8 --mem-per-cpu=100 -D cases -o %x -a 1-9%2 --export=ALL,A=1,B=2");
    let stated = json!({
        "name": "tail", "project": "own", "node_groups": ["small"], "time_limit_seconds": 30, "cores": 3, "work_dir": "/w",
        "env": {"A": "0"}, "tasks": [{"script": text, "sweep": {"start": 4, "end": 5}}],
    });
    let (job, _) = honoured_at(&site, stated).unwrap();
    let task = job.task(0);
    assert_eq!(
        [&job.name, &job.project, &job.node_groups[0], &task.work_dir, &task.stdout],
        ["tail", "own", "small", "/w", "tail"]
    );
    assert_eq!((job.time_limit_seconds, task.time_limit_seconds, job.max_cores), (Some(30), None, None));
    assert_eq!((job.needs(0), job.subtasks(), json!(task.env)), ((3, Some(300)), 2, json!({"B": "2"})));
    assert_eq!(task.batch.unwrap().env["SLURM_CPUS_PER_TASK"], "3");

    let at_site = |options| honoured_at(&site, json!({"script": script(options)})).unwrap().0;
    let plain = at_site("--mem-per-cpu=100");
    assert_eq!((plain.needs(0), plain.time_limit_seconds), ((2, Some(200)), Some(60)));
    assert!(at_site("-t unlimited").time_limit_seconds > Some(365 * 86400));
    let array = at_site("-t 90 -a 1-9%3");
    assert_eq!(
        (array.time_limit_seconds, array.task(0).time_limit_seconds, array.max_cores),
        (None, Some(5400), Some(6))
    );
}

#[test]
fn a_command_line_wins_over_the_header() {
    let task = json!({"script": script("-J wing --mem=1G -W --gres=gpu:2 --cpus-per-gpu=3"), "sbatch_options": ["-J", "a $b", "--mem-per-cpu=20", "--nice"]});
    let (job, warnings) = honoured_at(&Settings::default(), json!({"tasks": [task]})).unwrap();
    assert_eq!((job.name.as_str(), job.needs(0)), ("a $b", (6, Some(120))));
    assert_eq!(warnings, ["The built-in scheduler ignores --nice (command line)."]);
}

#[test]
fn the_submitters_variables_are_dropped_only_on_request() {
    let cases = [("ALL,A=1", true, 0), ("NONE", false, 0), ("A=1", false, 0), ("B", true, 1)];
    for (export, is_kept, warnings) in cases {
        let job = json!({"script": script(&format!("--export={export}")), "base_env": {"B": "2"}});
        let (job, found) = honoured_at(&Settings::default(), job).unwrap();
        assert_eq!((job.base_env.is_some(), found.len()), (is_kept, warnings), "{export}");
        assert_eq!(json!(job.without_headers().base_env), json!({"B": "2"}));
    }
}

#[test]
fn each_of_several_tasks_has_its_own_header() {
    let tasks = ["-A aero -c 2 -t 5", "-A hydro -c 4 -a 1-3%1"].map(|options| json!({"script": script(options)}));
    let (job, warnings) = honoured_at(&Settings::default(), json!({"tasks": tasks})).unwrap();
    assert_eq!((job.project.as_str(), job.needs(0).0, job.needs(1).0, job.subtasks()), ("aero", 2, 4, 4));
    assert_eq!((job.time_limit_seconds, job.task(0).time_limit_seconds), (None, Some(300)));
    assert!(warnings[0].starts_with("Task 2. Line 2, --account: ignored"), "{warnings:?}");
    assert!(warnings[1].starts_with("Task 2. Line 2, --array: its % is ignored"), "{warnings:?}");
}

#[test]
fn what_the_built_in_scheduler_cannot_do_is_refused_at_its_line() {
    let cases = [
        ("-t 5\n--gres=fpga:2", "Line 3, --gres: the built-in scheduler takes only GPUs of one type"),
        ("-N 3 -w a,b", "Line 2, --nodelist: the built-in scheduler adds no nodes"),
        ("-d after:7+5", "Line 2, --dependency:"),
        ("--signal=XCPU@5", "Line 2, --signal: the built-in scheduler takes only USR1"),
        ("-d afterok:7?afterok:8", "Line 2, --dependency:"),
        ("-x 'n[1-'", "Line 2, --exclude:"),
        ("-C a|b", "Line 2, --constraint:"),
        ("-c 1\nhetjob\n-c 2", "Line 3: the built-in scheduler has no hetjob"),
        ("-a 1-2000000", "Line 2, --array: A sweep has at most"),
        ("-a 1-2 -t 9999-0", "Line 2, --time: A time limit is between"),
        ("-p 'a b'", "Line 2, --partition: \"a b\" is not a usable name"),
        ("-t 1h", "Line 2, --time: \"1h\" is not a time"),
    ];
    for (options, start) in cases {
        let fault = honoured_at(&Settings::default(), json!({"script": script(options)})).unwrap_err();
        assert!(fault.field == "script" && fault.message.starts_with(start), "{options}: {fault:?}");
    }
}

#[test]
fn no_option_is_dropped_in_silence() {
    let plain = honoured("--requeue");
    let effect = |job: &JobSpec| {
        let task = crate::model::spec::TaskSpec { script: String::new(), ..job.task(0) };
        JobSpec { tasks: vec![task], stated: None, ..job.clone() }
    };
    for known in super::options::KNOWN.iter().filter(|known| known.name != "requeue") {
        let value = match known.name {
            "open-mode" => "=append",
            "export" => "=A=2",
            "kill-on-invalid-dep" => "=yes",
            _ => "=2",
        };
        let written = [value, ""].map(|value| format!("--{}{value}", known.name));
        let option = written.iter().find(|option| read(option).fault.is_none()).unwrap();
        let is_heeded = match honoured_at(&Settings::default(), json!({"script": script(option)})) {
            Ok((job, warnings)) => effect(&job) != effect(&plain) || warnings.concat().contains(known.name),
            Err(refusal) => refusal.message.contains(known.name),
        };
        assert!(is_heeded, "{option}");
    }
}

/// Lines that are mostly right.
fn options() -> impl Strategy<Value = String> {
    let name = "(-J|-t|-a|-c|-n|-N|-o|-p|--mem|--mem-per-cpu|--export|--qos|--what|--no-requeue|)";
    let value = "([0-9]{1,2}|[0-9]{1,10}|[0-9]-[0-9]{2}(:[0-9])?(%[0-9])?|[0-9a%j,:=#'\"\\\\ é-]{0,6})";
    prop::collection::vec((name, value), 0..4)
        .prop_map(|lines| lines.iter().map(|(name, value)| format!("{name} {value}\n")).collect())
}

proptest! {
    #![proptest_config(crate::seeded())]
    #[test]
    fn a_script_reads_the_same_however_it_was_saved(options in options(), end in "\r\n|\r", bom in "\u{feff}?") {
        let saved = bom + &script(&options).replace('\n', &end);
        prop_assert_eq!(format!("{:?}", Script::read(&saved)), format!("{:?}", read(&options)));
        let job = |text: &str| honoured_at(&Settings::default(), json!({"script": text}));
        prop_assert_eq!(job(&saved), job(&script(&options)));
    }

    #[test]
    fn nothing_after_the_first_command_counts(early in options(), late in options()) {
        let both = Script::read(&(script(&early) + &script(&late)));
        prop_assert_eq!((both.asks(), both.fault), (read(&early).asks(), read(&early).fault));
        prop_assert_eq!(both.warnings.concat().contains("after the first command"), !late.is_empty());
    }

    #[test]
    fn a_copy_is_the_same_job_and_a_refusal_names_a_line(options in options()) {
        let site = Settings { default_cores: 2, default_memory_per_core_mb: Some(50), ..Settings::default() };
        match honoured_at(&site, json!({"script": script(&options)})) {
            Ok((job, _)) => prop_assert_eq!(honoured_at(&site, json!(job.clone().without_headers())).unwrap().0, job),
            Err(fault) => prop_assert!(fault.message.starts_with("Line "), "{}", fault),
        }
    }

    #[test]
    fn any_quoted_name_reads_back(name in "[^\r\n]{1,12}") {
        let script = read(&format!("-J \"{}\" # note", name.replace('\\', "\\\\").replace('"', "\\\"")));
        prop_assert_eq!(script.value("job-name"), Some(&*name));
    }

    #[test]
    fn an_array_runs_exactly_its_indexes(ranges in prop::collection::vec((0..60i64, 0..12i64, 1..5usize), 1..5)) {
        let entries: Vec<_> = ranges.iter().map(|(start, span, step)| format!("{start}-{}:{step}", start + span)).collect();
        let task = honoured(&format!("--array={}", entries.join(","))).task(0);
        let indexes: BTreeSet<_> = ranges.iter().flat_map(|&(start, span, step)| (start..=start + span).step_by(step)).collect();
        prop_assert!((1..=task.subtasks()).map(|subtask| task.value(subtask).unwrap()).eq(indexes));
    }
}
