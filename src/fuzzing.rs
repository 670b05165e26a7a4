//! Gives each parser good input with a few seeded edits. It may refuse that, and must not panic.
//! `PROPTEST_CASES` makes it a long campaign.

use jiff::Timestamp;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::json;

use crate::formats::{app, hpc_pack, markdown, node_list, ondemand, personal_template, roster, sbatch, swf};
use crate::model::app::{AppFiles, AppSource, checked, settle};
use crate::model::settings::Settings;
use crate::model::spec::JobSpec;
use crate::model::{exit_codes, hostlist, mode, priority, ranges, timetable, typed, units};

/// Separated by `|`.
const ODD: &str = "|0|1|-1|255|65536|2147483647|2147483648|4294967295|4294967296|9223372036854775807|\
    -9223372036854775808|18446744073709551615|99999999999999999999999|1e308|0.0000001|nan|inf|null|true|é|İ|한|\u{1f600}|\
    \u{feff}|\u{202e}|\u{a0}|\0|\n|\r|\t| |\\|\"|'|`|%|$|*|,|;|:|=|-|+|.|/|#|&|<|>|[|]|{|}|(|)|{{|}}|{%|[]|{}";

/// Whole words and single signs are replaced, added, copied or dropped.
fn edited(good: &'static str) -> impl Strategy<Value = String> {
    let characters = Vec::from_iter(good.chars());
    let words = characters.chunk_by(|a, b| a.is_alphanumeric() && b.is_alphanumeric()).map(String::from_iter);
    let words = Vec::from_iter(words);
    let new = prop_oneof![3 => select(Vec::from_iter(ODD.split('|').map(String::from))), 1 => select(words.clone())];
    prop::collection::vec((any::<Index>(), new, prop::bool::weighted(0.7)), 1..4).prop_map(move |edits| {
        let mut words = words.clone();
        for (place, new, replaces) in edits {
            let word = place.get_mut(&mut words);
            *word = if replaces { new } else { new + word };
        }
        words.concat()
    })
}

/// As far as a submission goes before it meets a cluster.
fn submit(job: JobSpec) -> Option<()> {
    let (mut headers, site) = (sbatch::Headers::of(&job), Settings::default());
    let mut job = job.normalized().ok()?;
    headers.honour(&mut job, "user1", &site).ok()?;
    site.apply_defaults(&mut job);
    let job = job.normalized().ok()?;
    hpc_pack::JobFile::read(hpc_pack::write_job(&job).as_bytes()).ok().map(drop)
}

fn read_app(definition: &str, script: &str) -> Option<()> {
    let files = AppFiles { definition: definition.into(), script: script.into() };
    let app = app::Definition::read("solver", AppSource::Published, &files).ok()?;
    app.script(&checked(&settle(&app.fields, &Default::default(), None)).ok()?).ok().map(drop)
}

fn read_ondemand_form(text: &str) -> Option<()> {
    let entry = json!({"folder": "/a", "variant": "", "title": "A", "description": "", "category": ""});
    let written: serde_json::Value = serde_json::from_str(text).ok()?;
    let rendered = json!({"entry": entry, "file": "form.yml", "written": written, "globals": {}, "groups": ["lab"],
        "unused": [], "has_password": true});
    let mut form = ondemand::Form::read(serde_json::from_value(rendered).ok()?).ok()?;
    form.complete(&["east".into()]);
    checked(&settle(&form.fields, &Default::default(), None)).ok().map(|values| drop(form.context(values)))
}

fn read_ondemand_job(text: &str) -> Option<()> {
    let written: serde_json::Value = serde_json::from_str(text).ok()?;
    let staged = json!({"folder": "/s", "file": "submit.yml", "cluster": "east", "submit": written, "defaults": null});
    ondemand::Job::of(&serde_json::from_value(staged).ok()?, "A", &Default::default()).ok().map(drop)
}

const APP: &str = "title = 'Solver'\nrequires = ['a']\n[[field]]\nname = 'method'\n\
    choices = ['direct', { value = 'grid', label = 'Grid' }]\n[[field]]\nname = 'levels'\ntype = 'number'\nmin = 2\nmax = 9\n\
    default = 4\nwhen = { method = 'direct' }\n[[field]]\nname = 'memory'\nchoices = ['1 GB', '4 GB']";
const APP_SCRIPT: &str = "{{# why #}}\necho ${#PATH} \"$(basename {{ method }})\" $((1 + 2))\ncat <<END\n$x\nEND\n\
    solve {{ method | words }}{% if levels %} -l {{ levels }}{% endif %} -m {{ memory // 1024 }}\n";

/// Each row is a test: its name, good input, and a reader that gives something for it.
macro_rules! fuzz {
    ($($name:ident: $good:expr => $read:expr;)*) => {$(
        #[test]
        fn $name() {
            let read: fn(&str) -> Option<_> = $read;
            assert!(read($good).is_some(), "the good input is refused");
            proptest!(crate::seeded(), |(text in edited($good))| { read(&text); });
        }
    )*};
}

fuzz! {
    batch_script: "#!/bin/bash\n#SBATCH -J \"a b\" -t 1-02:03:04 --mem-per-cpu=2G -c 2 -n 4 -N 1-2 --gres=gpu:2 # why\n\
        #SBATCH --array=0-20:5,30%2 -o %x-%5j.%a.out --begin=now+2hours -d afterok:1:2 --signal=B:USR1@60\n\
        #SBATCH --export=ALL,A=1 --nice=10 -w cn[01-02] -L solver:2 --ntasks-per-node=2\ntrue\n"
        => |text| submit(serde_json::from_value(json!({"script": text})).ok()?);
    job_json: r#"{"name": "a", "min_units": 1, "max_units": 8, "time_limit_seconds": 60, "priority": 2000, "tasks": [
        {"name": "b", "command": "c", "cores": 2, "memory_mb": 64, "sweep": {"start": 1, "end": 9, "step": 2}},
        {"command": "d", "depends_on": ["b"], "stdout": "{value}.out"}]}"#
        => |text| submit(serde_json::from_str(text).ok()?);
    job_xml: r#"<Job Name="a" Priority="Normal+500" MinCores="1" MaxCores="4" RuntimeSeconds="5400" NodeGroups="fast,big"
        HoldUntil="1/31/2027 6:00:00 PM" SoftwareLicense="solver:2" ValidExitCodes="0..3,9" MinMemory="64">
        <Dependencies><Parent GroupId="17"><Child GroupId="16"/></Parent></Dependencies><Tasks>
        <Task GroupId="16" CommandLine="a &amp; b" MinCores="1" MaxCores="4" RuntimeSeconds="60"/>
        <Task GroupId="17" Type="ParametricSweep" StartValue="0" EndValue="20" IncrementValue="5" CommandLine="c ***"/>
        </Tasks></Job>"#
        => |text| submit(hpc_pack::JobFile::read(text.as_bytes()).ok()?.spec);
    job_template_xml: r#"<JobTemplate Name="a"><TemplateItem PropertyName="MaxCores" Default="4" MinVal="1" MaxVal="32"/>
        <TemplateItem PropertyName="ExpandedPriority" Default="1000" MinVal="0" MaxVal="2000"/>
        <TemplateItem PropertyName="RuntimeSeconds" Default="60" MinVal="1" MaxVal="90"/>
        <TemplateItem PropertyName="UnitType" Default="Core" ValueRange="Core,Node"/></JobTemplate>"#
        => |text| hpc_pack::template::read(text.as_bytes()).ok().map(|it| hpc_pack::template::write(&it.0));
    node_xml: r#"<Nodes><Node Name="CN01"><Location Rack="R&amp;D"/><MacAddress>02005E0000A1</MacAddress><Tag>a</Tag></Node></Nodes>"#
        => |text| node_list::read(text.as_bytes(), None).ok();
    node_table: "Nodes\n\nname;mac;groups\ncn01;02:00:5e:00:00:a1;\"a,b\"\ncn[02-04];;\n"
        => |text| node_list::read(text.as_bytes(), None).ok();
    people_table: "login,name,mail,groups\nuser1,\"One, User\",user1@example.test,a;b\nuser2,User Two,,\n"
        => |text| roster::read(text.as_bytes(), None).ok();
    trace: "; MaxProcs: 8\n1 5 0 90 2 -1 -1 4 60 -1 1 7 1 1 1 1 -1 -1\n2 9 0 10 8 -1 -1 8 20 -1 1 7 1 1 1 1 -1 -1\n"
        => |text| swf::read(text, None).ok();
    app_definition: APP => |text| read_app(text, APP_SCRIPT);
    app_script: APP_SCRIPT => |text| read_app(APP, text);
    ondemand_form: r#"{"cluster": "e*", "form": ["kind", "cores", "bc_num_hours"], "attributes": {"kind": {"widget": "select",
        "options": [["Any", "any", {"data-max-cores": 8, "data-min-cores-for-cluster-east": 1, "data-set-cores": 2}]]},
        "cores": {"widget": "number_field", "value": 2, "min": 1, "max": 4, "step": 1}}}"#
        => read_ondemand_form;
    ondemand_job: r#"{"batch_connect": {"template": "basic", "conn_params": ["a"], "min_port": 2000},
        "script": {"wall_time": 61, "gpus_per_node": 1, "native": ["--mem", "2G", "-c", 2]}}"#
        => read_ondemand_job;
    composer_manifest: "name: 'A job'\nhost: east\nnotes: |\n  <b>Run</b> it\nscript: job.sh\n"
        => |text| personal_template::Manifest::read("/a", text).ok()?.template("true".into()).ok();
    template_file: "name = 'a'\n[job]\ncores = 2\n[[job.tasks]]\nscript = 'true'\nsweep = { start = 0, end = 3 }\n"
        => |text| personal_template::read("a", text).ok();
    description: "# A\nUse *one* <b x=\"y\">core</b>, [a](https://example.org) ![c](/c.png)\n\n<form>\n\n- `b`\n</form>"
        => |text| Some((markdown::harmless_html(text), markdown::summary(text), ondemand::view_html(text)));
    host_list: "cn[01-04,7]-ib[1-2],login1" => |text| hostlist::parse(text).ok();
    memory: "1.5 GB" => |text| units::parse_memory(text).ok().map(units::memory);
    duration: "1h 30m" => |text| units::parse_duration(text).ok().map(units::duration);
    rate: "0.25" => |text| units::parse_rate(text).ok().map(units::rate);
    moment: "2027-01-31 18:00" => |text| typed::parse_moment(text).ok().map(|at| at.duration_since(Timestamp::UNIX_EPOCH));
    licences: "solver:2, mesher" => |text| typed::parse_licenses(text).ok();
    dependencies: "12, 14" => |text| typed::parse_dependencies(text).ok();
    subtasks: "1-5,9" => |text| text.parse::<ranges::RangeSet>().ok();
    file_mode: "u+rwX,go-w" => |text| text.parse::<mode::ModeChange>().ok();
    hours: "Mon-Fri 18:00-08:00; Sat" => |text| text.parse::<timetable::Timetable>().ok();
    job_priority: "2500" => |text| text.parse::<priority::Priority>().ok();
    valid_exit_codes: "0..3,9" => |text| text.parse::<exit_codes::ExitCodes>().ok();
}
