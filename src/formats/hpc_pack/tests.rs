use jiff::tz::TimeZone;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::model::rulebook::JobTemplate;
use crate::model::spec::{JobSpec, TaskKind};

const WING: &str = r#"<?xml version="1.0" encoding="utf-8"?>
<Job Version="3.000" Id="7" State="Finished" CreateTime="3/14/2021 9:05:00 PM" Name="wing test 결과" Priority="Normal+500"
     ExpandedPriority="200" AutoCalculateMax="true" MinCores="4" MaxCores="1" RuntimeSeconds="5400" NodeGroups="fast,big"
     HoldUntil="1/31/2027 6:00:00 PM" ParentJobIds="" xmlns="http://schemas.microsoft.com/HPCS2008R2/scheduler/">
  <EnvironmentVariables><Variable><Name> MODE </Name><Value>a &amp; b</Value></Variable><Variable><Name>X</Name></Variable></EnvironmentVariables>
  <ExtendedTerms><Term><Name>ticket</Name><Value>42</Value></Term></ExtendedTerms>
  <Dependencies>
    <Parent GroupId="17"><Child GroupId="16" /></Parent>
    <Parent GroupId="16"><Child GroupId="18" /></Parent>
  </Dependencies>
  <Tasks>
    <Task GroupId="18" CommandLine="merge *.out" StartValue="0" EndValue="0" IncrementValue="1" MinCores="4" MaxCores="4" />
    <Task GroupId="99" Type="ParametricSweep" StartValue="0" EndValue="20" IncrementValue="5" CommandLine="solve in***.dat" />
  </Tasks>
</Job>"#;

fn read(text: &str) -> JobFile {
    JobFile::read(text.as_bytes()).unwrap()
}

fn refusal(text: &str) -> String {
    JobFile::read(text.as_bytes()).err().expect(text).message
}

#[track_caller]
fn assert_has(whole: Value, part: Value) {
    part.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(whole[name], *value, "{name}"));
}

#[test]
fn a_job_file_gives_its_settings_and_drops_its_history() {
    let JobFile { spec, warnings, .. } = read(WING);
    assert_eq!(warnings, [""; 0]);
    let job = json!({
        "name": "wing test 결과", "priority": "2500", "min_units": 4, "max_units": null, "time_limit_seconds": 5400,
        "node_groups": ["fast", "big"], "hold_until": "2027-01-31T18:00:00Z", "run_dependents_anyway": true,
        "env": {"MODE": "a & b"}, "properties": {"ticket": "42"},
    });
    assert_has(json!(spec), job);
    assert_has(json!(spec.tasks[0]), json!({"min_units": 4, "sweep": null, "asterisk": false}));
    assert_eq!(spec.tasks[1].run("1", 2, 2).command, "solve in005.dat");
    assert_eq!((spec.subtasks(), spec.dependencies()), (6, vec![vec![1], vec![]]));
    assert!(!write_job(&spec).contains("Nodehouse"));
}

#[test]
fn a_file_as_windows_tools_save_it_equals_a_clean_one() {
    let utf16 = |to_bytes: fn(u16) -> [u8; 2]| format!("\u{feff}{WING}").encode_utf16().flat_map(to_bytes).collect();
    let dates = ["31.01.2027 18:00:00", "31/01/2027 6:00:00 PM", "2027/1/31 18:00:00", "2027-01-31 오후 6:00:00"];
    let texts = [
        format!("\u{feff}{}", WING.replace('\n', "\r\n")),
        WING.replace("utf-8", "utf-16").replace(" xmlns=", " xmlns:unused="),
        WING.replace("wing test", "wing\r\n        test")
            .replace("fast,", "fast,\n\t")
            .replace("solve in", "solve \n  in"),
        WING.replace("MinCores", "mincores").replace("\"true\"", "\"True\"").replace("fast,", "fast;"),
    ];
    let texts = texts.into_iter().chain(dates.map(|date| WING.replace("1/31/2027 6:00:00 PM", date)));
    for bytes in texts.map(String::into_bytes).chain([utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]) {
        assert!(is_xml(&bytes));
        assert_eq!(JobFile::read(&bytes).unwrap().spec, read(WING).spec);
    }
}

#[test]
fn old_names_and_gpus_are_understood() {
    let old = read(
        r#"<Job MaximumNumberOfProcessors="8" Runtime="1:10:30"><Tasks><Task Stdout="o*" IsParametric="1" EndValue="3"/></Tasks></Job>"#,
    );
    assert_has(json!(old.spec), json!({"max_units": 8, "min_units": null, "time_limit_seconds": 124_200}));
    assert_eq!(old.spec.tasks[0].run("1", 1, 3).stdout, "o3");
    let term = "<CustomProperties><Term><Name>GPUJob</Name><Value>true</Value></Term></CustomProperties>";
    let stored = read(&format!(r#"<Job UnitType="Socket" MinSockets="2">{term}</Job>"#));
    assert_eq!(stored.spec, read(r#"<Job UnitType="Gpu" MinGpus="2"/>"#).spec);
    assert_has(json!(read(r#"<Task MinNodes="2" CommandLine="x"/>"#).spec), json!({"unit": "node"}));
}

#[test]
fn what_has_no_effect_or_needs_windows_gets_a_warning() {
    for (job, task, warning) in [
        ("EstimatedProcessMemory='512'", "", "Line 1: EstimatedProcessMemory has no effect"),
        ("Colour='red'", "", "Colour is unknown"),
        ("MinNodes='2'", "", "MinNodes has no effect, since the job's UnitType is Core"),
        ("MaxCores='4' SoftwareLicense='a:*'", "", "* counts as 4"),
        ("HoldUntil='01/02/2027'", "", "as 2 January 2027"),
        ("", r"WorkDirectory='\\files\share'", "Line 2: WorkDirectory has a Windows path"),
        ("", r"CommandLine='solve -i=C:\in.dat'", "a Windows path"),
        ("", "CommandLine='echo %CCP_JOBID%'", "a Windows variable"),
        ("", "CommandLine='mpiexec Solve.EXE'", "a Windows program"),
    ] {
        let warnings = read(&format!("<Job {job}><Tasks>\n<Task {task}/></Tasks></Job>")).warnings;
        assert!(matches!(&warnings[..], [only] if only.contains(warning)), "{warning}: {warnings:?}");
    }
    assert_eq!(read(r"<Task CommandLine='date +%Y%m%d &amp;&amp; printf a\\n'/>").warnings, [""; 0]);
}

#[test]
fn a_refusal_names_its_line() {
    for (text, cause) in [
        ("<Job>\n<Tasks>\n<Task MinCores=''/></Tasks></Job>", "Line 3: MinCores: \"\" is not a whole number."),
        ("<Job\nIsExclusive='yes'/>", "IsExclusive: \"yes\" is not true or false"),
        ("<Job>\n<Tasks>\n</Job>", "Line 3 is not well-formed"),
        ("<!DOCTYPE Job [<!ENTITY e 'x'>]>\n<Job Name='&e;'/>", "Line 2"),
        ("<Task Type='Basic' IsParametric='true'/>", "contradict"),
        ("<Nodes/>", "holds a <Nodes>"),
        (&format!("<Job><Tasks>{}</Tasks></Job>", "<Task/>\n".repeat(1001)), "Line 1001: A job has at most"),
    ] {
        assert!(refusal(text).contains(cause), "{}", refusal(text));
    }
    assert!(JobFile::read(b"<Job\nName='\xe9'/>").err().unwrap().message.starts_with("Line 2 is in neither"));
    let file = read("<Job><Tasks>\n<Task CommandLine='a'/>\n<Task CommandLine='b' DependsOn='c'/></Tasks></Job>");
    assert!(file.blame(file.spec.clone().normalized().unwrap_err()).message.starts_with("Line 3: "));
}

#[test]
fn priorities_and_dates_are_written_as_hpc_pack_writes_them() {
    for (number, name) in [("0", "Lowest"), ("2500", "Normal+500"), ("2501", "AboveNormal-499"), ("4000", "Highest")] {
        assert_eq!(values::write_priority(values::priority(number).unwrap()), name);
        assert_eq!(values::priority(&name.to_uppercase()), values::priority(number));
    }
    assert!(values::priority("Highest+1").is_err());
    let midnight = values::date("7/6/2018 12:03:04 AM", TimeZone::UTC).unwrap();
    assert_eq!(midnight.to_string(), "2018-07-06T00:03:04Z");
    assert_eq!(values::write_date(midnight, TimeZone::UTC), "7/6/2018 12:03:04 AM");
}

#[test]
fn an_attribute_that_is_changed_in_an_export_wins() {
    let spec =
        json!({"cores": 4, "memory_mb": 512, "tasks": [{"command": "cp *.dat x", "sweep": {"start": 1, "end": 2}}]});
    let export = write_job(&serde_json::from_value(spec).unwrap());
    let changed = read(&export.replace("Cores=\"4\"", "Cores=\"8\"").replace(".dat x\"", ".dat y*\"")).spec;
    assert_eq!((changed.needs(0), changed.tasks[0].units()), ((4, Some(512)), (2, 2)));
    assert_eq!(changed.tasks[0].run("1", 1, 2).command, "cp *.dat y2");
}

#[test]
fn a_template_gives_its_limits_and_reads_back() {
    let file = r#"<JobTemplate Name="short" Description="Quick">
        <TemplateItem PropertyName="MaxCores" Default="4" MinVal="1" MaxVal="32" />
        <TemplateItem PropertyName="MinCores" Default="1" MinVal="1" MaxVal="2147483647" />
        <TemplateItem PropertyName="MaxNodes" Default="1" MinVal="1" MaxVal="2" />
        <TemplateItem PropertyName="RuntimeSeconds" Default="60" MinVal="1" MaxVal="2147483647" />
        <TemplateItem PropertyName="ExpandedPriority" Default="1000" MinVal="0" MaxVal="2000" />
        <TemplateItem PropertyName="IsExclusive" Default="False" ValueRange="True,False" />
        <TemplateItem PropertyName="UnitType" Default="Core" ValueRange="Core,Node" />
        <TemplateItem PropertyName="NodeGroups" Default="fast" ValueRange="" RequiredValues="fast" />
    </JobTemplate>"#;
    let (mut short, warnings) = template::read(file.as_bytes()).unwrap();
    assert_eq!(warnings, ["Line 4: MaxNodes has no effect here."]);
    let fields = json!({
        "max_cores": {"default": 4, "max": 32}, "time_limit_seconds": {"default": 60}, "unit": {"allowed": ["core", "node"]},
        "priority": {"default": "below_normal", "max": "normal"}, "node_groups": {"default": ["fast"], "required": ["fast"]},
    });
    assert_eq!(json!(short.fields), fields);
    assert!(!template::write(&short).contains("Nodehouse"));
    let more =
        json!({"members": {"people": ["user1"]}, "fields": {"memory_mb": {"max": 512}, "max_cores": {"default": 1}}});
    let more: JobTemplate = serde_json::from_value(more).unwrap();
    short.fields.extend(more.fields);
    short.members = more.members;
    assert_eq!(template::read(template::write(&short).as_bytes()).unwrap(), (short, vec![]));
}

/// Some of these fields, each with one of its values.
fn some_of(choices: Value) -> impl Strategy<Value = Value> {
    let Value::Object(choices) = choices else { unreachable!() };
    let field = |(name, values): (String, Value)| {
        let values = prop::sample::select(values.as_array().unwrap().clone());
        prop::option::weighted(0.3, values.prop_map(move |value| (name.clone(), value)))
    };
    Vec::from_iter(choices.into_iter().map(field))
        .prop_map(|fields| Value::Object(fields.into_iter().flatten().collect()))
}

fn any_job() -> impl Strategy<Value = JobSpec> {
    let (texts, pairs) = (json!(["a*^", " <&\"\t\r\n\u{1}é ", "True"]), json!([{"A": "1"}, {"B": " x\r\n", "C": ""}]));
    let task = some_of(json!({
        "name": texts, "command": texts, "script": texts, "stdout": texts, "env": pairs, "properties": pairs, "cores": [3],
        "kind": ["service"], "sweep": [{"start": 0, "end": 0}], "asterisk": [true], "min_units": [1, 2], "max_units": [4],
        "group": ["a", "2"], "depends_on_groups": [["a"], ["2", "a"]], "depends_on": [["x,y"]], "fail_job_after": [1, 3],
        "required_nodes": ["n[1-2]"], "rerunnable": [false], "retries": [2], "time_limit_seconds": [61],
    }));
    let job = some_of(json!({
        "name": texts, "work_dir": texts, "env": pairs, "properties": pairs, "cores": [1, 4], "template": ["default"],
        "priority": ["normal", 2501], "unit": ["node", "gpu"], "min_units": [1, 2], "max_units": [1, 8], "nodes": ["n[1-3]"],
        "depends_on": [[{"job": 1, "until": "ended"}]], "hold_until": ["2027-01-02T03:04:05.678Z"], "preemptable": [true],
        "licenses": [{"a": 2}], "node_order": ["least_memory"], "valid_exit_codes": ["0"], "partition": ["short"],
        "notify": [{"on_end": true, "webhook": "https://example.org"}], "run_dependents_anyway": [true],
    }));
    (job, prop::collection::vec(task, 0..4)).prop_map(|(mut job, tasks)| {
        job["tasks"] = tasks.into();
        let mut job: JobSpec = serde_json::from_value(job).unwrap();
        // Not even a job that is configuring has such a task.
        job.tasks.iter_mut().filter(|task| task.sweep.is_some()).for_each(|task| task.kind = TaskKind::Basic);
        job
    })
}

proptest! {
    #![proptest_config(crate::seeded())]
    #[test]
    fn any_job_reads_back_from_its_export(job in any_job()) {
        prop_assert_eq!(&read(&write_job(&job)).spec, &job);
        for (index, task) in job.tasks.iter().enumerate() {
            let read = read(&write_task(&job, index)).spec;
            prop_assert_eq!((read.tasks[0].run("1", 1, 1).command, read.tasks[0].units()), (task.run("1", 1, 1).command, task.units()));
        }
    }

    #[test]
    fn no_value_makes_it_panic(place in 0..60usize, value in "[-+0-9:/.,* é]{0,12}|(Normal|PM|[0-9]{1,11}|[-/: ]){0,8}") {
        let described = job::describe(&job::blank()).0.into_iter().chain(task::describe(&Default::default(), &job::blank()).0);
        let name = described.map(|(name, _)| name).nth(place).unwrap();
        let text = format!("<Job {name}='{value}'><Tasks><Task {name}='{value}'/></Tasks></Job>");
        JobFile::read(text.as_bytes()).iter().for_each(|file| _ = write_job(&file.spec));
    }
}
