//! From a rendered `submit.yml` to a job: its `script:` becomes `#SBATCH` lines, and its `batch_connect:` the rest.

use serde_json::{Value, json};

use super::{Staged, is_true, items, merge, text};
use crate::model::app::{Mistake, Values};
use crate::model::bash;
use crate::model::spec::JobSpec;

/// Each built-in attribute, and where in `submit.yml` its value goes.
const BUILT_IN: [(&str, &str, &str); 12] = [
    ("bc_account", "script", "accounting_id"),
    ("auto_accounts", "script", "accounting_id"),
    ("auto_groups", "script", "accounting_id"),
    ("auto_primary_group", "script", "accounting_id"),
    ("bc_queue", "script", "queue_name"),
    ("auto_queues", "script", "queue_name"),
    ("auto_qos", "script", "qos"),
    ("auto_cores", "script", "cores"),
    ("auto_job_name", "script", "job_name"),
    ("auto_log_location", "script", "output_path"),
    ("bc_vnc_idle", "batch_connect", "idle"),
    ("bc_vnc_resolution", "batch_connect", "geometry"),
];
/// Keys of `script:`, and sbatch's options for them.
const OPTIONS: [(&str, &str); 9] = [
    ("job_name", "job-name"),
    ("accounting_id", "account"),
    ("queue_name", "partition"),
    ("qos", "qos"),
    ("reservation_id", "reservation"),
    ("priority", "priority"),
    ("cores", "ntasks"),
    ("error_path", "error"),
    ("input_path", "input"),
];
const SCRIPT_KEYS: &str = "native wall_time gpus_per_node email email_on_started email_on_terminated submit_as_hold \
    job_environment output_path workdir copy_environment";
const WRAPPER_KEYS: &str = "template conn_params script_wrapper set_host header footer min_port max_port password_size \
    passwd_size bash_helpers before_script before_file run_script script_file timeout after_script after_file \
    clean_script clean_file name geometry dpi fonts idle extra_args vnc_args";

#[derive(Debug)]
pub struct Job {
    pub spec: JobSpec,
    pub is_vnc: bool,
    pub warnings: Vec<Mistake>,
}

impl Job {
    pub fn of(staged: &Staged, title: &str, context: &Values) -> Result<Self, Mistake> {
        let mistake = |message: String| Mistake::new(&staged.file, None, message);
        let mut submit = built_in(context);
        submit["script"]["job_name"] = submit["script"].get("job_name").cloned().unwrap_or(title.into());
        for part in ["script", "batch_connect"].into_iter().filter(|part| !staged.submit[part].is_null()) {
            merge(&mut submit[part], &staged.submit[part]);
        }
        let (script, own) = (&submit["script"], &submit["batch_connect"]);
        if !script.is_object() || !own.is_object() {
            return Err(mistake("script and batch_connect each hold names with values.".into()));
        }
        let template = own.get("template").map_or("basic".into(), text);
        if !["basic", "vnc"].contains(&template.as_str()) {
            return Err(mistake(format!("The template {template} is not supported; basic and vnc are.")));
        }
        let mut wrapper = staged.defaults[&template].clone();
        merge(&mut wrapper, own);

        let is_known = |key: &str, all: &str| all.split_whitespace().any(|it| it == key);
        let keys = |table: &Value| Vec::from_iter(table.as_object().into_iter().flat_map(|it| it.keys().cloned()));
        let idle =
            keys(script).into_iter().filter(|key| !is_known(key, SCRIPT_KEYS) && OPTIONS.iter().all(|it| it.0 != key));
        let idle = idle.chain(keys(own).into_iter().filter(|key| !is_known(key, WRAPPER_KEYS)));
        let warnings = idle.map(|key| mistake(format!("{key} has no effect."))).collect();

        let or = |key: &str, usual: String| Some(text(&script[key])).filter(|it| !it.is_empty()).unwrap_or(usual);
        let variables = script["job_environment"].as_object().into_iter().flatten();
        let is_vnc = template == "vnc";
        let spec = JobSpec {
            script: format!(
                "#!/bin/bash\n{}{}",
                header(script).map_err(mistake)?,
                body(&wrapper, &staged.folder, is_vnc)
            ),
            work_dir: or("workdir", staged.folder.clone()),
            stdout: or("output_path", format!("{}/output.log", staged.folder)),
            env: variables.map(|(name, value)| (name.clone(), text(value))).collect(),
            ..JobSpec::default()
        };
        Ok(Self { spec, is_vnc, warnings })
    }
}

fn built_in(context: &Values) -> Value {
    let value = |id: &str| context.get(id).map(|it| it.trim()).filter(|it| !it.is_empty());
    let mut submit = json!({"script": {}, "batch_connect": {}});
    for (id, part, key) in BUILT_IN {
        value(id).into_iter().for_each(|value| submit[part][key] = value.into());
    }
    let script = &mut submit["script"];
    if let Some(hours) = value("bc_num_hours").and_then(|it| it.parse::<f64>().ok()) {
        script["wall_time"] = ((hours * 3600.0) as u64).into();
    }
    if let Some(nodes) = value("bc_num_slots").or(value("bc_num_nodes")) {
        script["native"] = json!(["-N", nodes]);
    }
    script["email_on_started"] = (value("bc_email_on_started") == Some("1")).into();
    submit
}

fn header(script: &Value) -> Result<String, String> {
    let value = |key: &str| Some(text(&script[key])).filter(|it| !it.trim().is_empty());
    let mut words =
        Vec::from_iter(OPTIONS.iter().filter_map(|(key, option)| Some(format!("--{option}={}", value(key)?))));
    if let Some(limit) = value("wall_time") {
        let seconds =
            limit.parse::<f64>().map_err(|_| format!("wall_time is {limit:?}, and not a number of seconds."))?;
        words.push(format!("--time={}", (seconds / 60.0).ceil()));
    }
    // The script runs on one node, so that is where its cores should be.
    words.extend(value("cores").map(|_| "--nodes=1".into()));
    words.extend(value("gpus_per_node").filter(|it| it != "0").map(|count| format!("--gpus-per-node={count}")));
    let mail = [("email_on_started", "BEGIN"), ("email_on_terminated", "END")];
    let mail = Vec::from_iter(mail.iter().filter(|it| is_true(&script[it.0])).map(|it| it.1));
    if !mail.is_empty() {
        words.push(format!("--mail-type={}", mail.join(",")));
        words.extend(items(&script["email"]).first().map(|address| format!("--mail-user={}", text(address))));
    }
    words.extend(is_true(&script["submit_as_hold"]).then(|| "--hold".into()));
    if !script["native"].is_array() && !script["native"].is_null() {
        return Err("native is not a list of sbatch's arguments. It may be meant for another scheduler.".into());
    }
    words.extend(items(&script["native"]).iter().map(text));
    let mut lines = String::new();
    for word in words {
        if word.contains(char::is_control) {
            return Err(format!("The argument {word:?} for sbatch holds a line break."));
        }
        // A header cannot hold an empty word, so an option whose value is empty is left out.
        if word.is_empty() {
            lines.truncate(
                lines.rfind("\n#SBATCH").filter(|at| !lines[at + 9..].contains([' ', '='])).unwrap_or(lines.len()),
            );
            continue;
        }
        lines.push_str(if word.starts_with('-') { "\n#SBATCH " } else { " " });
        let is_plain = !word.contains([' ', '"', '\'', '\\', '#']);
        lines += &if is_plain { word } else { format!("\"{}\"", word.replace('\\', "\\\\").replace('"', "\\\"")) };
    }
    Ok(format!("{}\n", lines.trim_start()))
}

fn body(wrapper: &Value, folder: &str, is_vnc: bool) -> String {
    let given = |key: &str| wrapper.get(key).filter(|it| !it.is_null()).map(text);
    let or = |key: &str, usual: &str| given(key).unwrap_or(usual.into());
    let hook = |name: &str| {
        let file = or(&format!("{name}_file"), &format!("{name}.sh"));
        or(&format!("{name}_script"), &format!("if [[ -e \"{file}\" ]]; then source \"{file}\"; fi"))
    };
    let size = given("password_size").or(given("passwd_size")).unwrap_or("32".into());
    let helpers = bash::split_header(include_str!("helpers.sh")).1.replace("PASSWORD_SIZE", &size);
    let helpers = helpers.replace("MIN_PORT", &or("min_port", "2000")).replace("MAX_PORT", &or("max_port", "65535"));
    let mut names =
        Vec::from_iter(["host", "port", "password"].into_iter().chain(is_vnc.then_some("display")).map(String::from));
    let more = Vec::from_iter(items(&wrapper["conn_params"]).iter().map(text).filter(|name| !names.contains(name)));
    names.extend(more);
    let connection: String = names.iter().map(|name| format!(" \"{name}: ${name}\"")).collect();
    let limit = given("timeout").filter(|it| !it.is_empty()).map(|it| format!("timeout {it} ")).unwrap_or_default();
    let run = or("run_script", &format!("{limit}\"{}\"", or("script_file", "./script.sh")));
    let (folder, file) = (bash::word(folder), bash::word(&format!("{folder}/connection.yml")));
    let parts = [
        format!("cd {folder} || exit\nexport host port"),
        format!("create_yml() (\n    umask 077\n    printf '%s\\n'{connection} >{file}.new && mv {file}.new {file}\n)"),
        format!("clean_up() {{\ncd {folder}\n{}\nkill $(jobs -p) 2>/dev/null\nexit \"${{1:-0}}\"\n}}", hook("clean")),
        given("bash_helpers").map_or(helpers, |own| format!("{own}\nsource_helpers")),
        or("set_host", "host=$(hostname)"),
        if is_vnc { desktop(wrapper) } else { String::new() },
        hook("before"),
        format!("{} &\nSCRIPT_PID=$!", run.trim_end()),
        hook("after"),
        "create_yml\nwait \"$SCRIPT_PID\" || clean_up $?\nclean_up".into(),
    ];
    let around = or("script_wrapper", "%s");
    let (before, after) = around.split_once("%s").unwrap_or((&around, ""));
    let (before, after) = (before.replace("%%", "%"), after.replace("%%", "%"));
    // The colon ends the #SBATCH lines, so that a header of the app's adds none by accident.
    format!(":\n{}\n{before}{}\n{after}\n{}\n", or("header", ""), parts.join("\n"), or("footer", ""))
}

fn desktop(wrapper: &Value) -> String {
    let options = [
        ("name", "-desktop"),
        ("geometry", "-geometry"),
        ("dpi", "-dpi"),
        ("fonts", "-fp"),
        ("idle", "-MaxDisconnectionTime"),
    ];
    let stated =
        options.iter().map(|(key, option)| (option, text(&wrapper[key]))).filter(|it| !["", "0"].contains(&&*it.1));
    let options: String = stated.map(|(option, value)| format!("{option} {} ", bash::word(&value))).collect();
    let options = wrapper.get("vnc_args").map_or(options + &text(&wrapper["extra_args"]), text);
    format!("{}start_vnc {} || clean_up 1", bash::split_header(include_str!("vnc.sh")).1, options.trim())
}
