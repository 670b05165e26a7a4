use proptest::prelude::*;

use super::*;
use crate::formats::sbatch::Script;
use crate::model::app::{checked, settle};

fn form(written: Value) -> Form {
    let entry = json!({"folder": "/apps/a", "variant": "", "title": "A", "description": "", "category": ""});
    let rendered = json!({"entry": entry, "file": "form.yml", "written": written, "globals": {}, "groups": ["lab"],
        "unused": [], "has_password": true});
    let mut form = Form::read(serde_json::from_value(rendered).unwrap()).unwrap();
    form.complete(&["east".into(), "west-2".into()]);
    form
}

fn values(pairs: &[(&str, &str)]) -> Values {
    pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
}

fn job(submit: Value, context: &[(&str, &str)]) -> Result<Job, Mistake> {
    let staged = json!({"folder": "/s", "file": "submit.yml", "cluster": "east", "submit": submit, "defaults": null});
    Job::of(&serde_json::from_value(staged).unwrap(), "A", &values(context))
}

#[test]
fn directives_hide_limit_and_set_other_fields() {
    let any = json!(["any", "any", {"data-hide-num-gpus": true, "data-max-num-cores": 8}, {"data-colour": "red"}]);
    let gpu = json!(["GPU", "gpu", {"data-option-for-cluster-west-2": false, "data-set-queue": "fast",
        "data-max-num-cores-for-cluster-east": 4, "data-max-num-cores": 2}]);
    let form = form(json!({"form": ["node_type", "num_cores", "num_gpus", "queue", "debug", "size"], "attributes": {
        "node_type": {"widget": "select", "options": [any, gpu]}, "num_cores": {"widget": "number_field", "value": 1},
        "num_gpus": {"required": true}, "queue": {"widget": "hidden_field", "value": "slow"},
        "debug": {"widget": "check_box", "checked_value": "yes"}, "size": 3}}));
    let context =
        |given: &[(&str, &str)]| checked(&settle(&form.fields, &values(given), None)).map(|it| form.context(it));
    let gpu = |more| context(&[("node_type", "gpu"), ("num_gpus", "1"), more]);

    let usual = [("cluster", "east"), ("node_type", "any"), ("num_cores", "1"), ("num_gpus", ""), ("queue", "slow")];
    assert_eq!(context(&[("size", "9")]).unwrap(), values(&[&usual[..], &[("debug", "0"), ("size", "3")]].concat()));
    assert_eq!(gpu(("debug", "true")).map(|it| it["queue"].clone() + &it["debug"]).unwrap(), "fastyes");
    assert_eq!(gpu(("num_cores", "5")).unwrap_err().message, "Choose at most 4.");
    assert_eq!(gpu(("num_gpus", "")).unwrap_err().field, "values.num_gpus");
    assert_eq!(gpu(("cluster", "west-2")).unwrap_err().field, "values.node_type");
    let on_page = settle(&form.fields, &values(&[("node_type", "gpu"), ("cluster", "west-2")]), Some("cluster"));
    assert_eq!((on_page[1].value.as_str(), on_page[3].is_shown), ("any", false));
    assert_eq!(form.warnings.len(), 1);
    assert_eq!(form.warnings[0].message, "data-colour, on an option of node_type, has no effect.");
}

#[test]
fn submit_wins_over_the_built_in_attributes_and_its_native_replaces_theirs() {
    let context = [("bc_num_hours", "2"), ("bc_num_slots", "3"), ("bc_account", "a b"), ("bc_queue", "")];
    let header = |submit| bash_header(&job(submit, &context).unwrap().spec.script);
    assert_eq!(header(json!({})), "--job-name=A \"--account=a b\" --time=120 -N 3");
    let submit = json!({"script": {"wall_time": 61, "accounting_id": null, "native": ["--mem", "", "-c", 2, ""]}});
    assert_eq!(header(submit), "--job-name=A --time=2 -c 2");
    let refusal = job(json!({"batch_connect": {"template": "wayvnc"}}), &[]).unwrap_err();
    assert_eq!(refusal.to_string(), "submit.yml: The template wayvnc is not supported; basic and vnc are.");
}

fn bash_header(script: &str) -> String {
    Vec::from_iter(script.lines().filter_map(|line| line.strip_prefix("#SBATCH "))).join(" ")
}

#[test]
fn an_empty_line_does_not_end_a_views_form() {
    let view = "Go **on**\n\n<form method=\"post\">\n\n    <input name=\"a\">\n</form>\n\n*end*\n";
    let page =
        "<p>Go <strong>on</strong></p>\n<form method=\"post\">\n    <input name=\"a\">\n</form>\n<p><em>end</em></p>\n";
    assert_eq!(view_html(view), page);
}

proptest! {
    #![proptest_config(crate::seeded())]
    #[test]
    fn sbatch_reads_a_native_argument_as_it_was_written(word in "[a \"'\\\\#$=한]{1,8}") {
        let script = job(json!({"script": {"native": ["--comment", word, "-N", 1]}}), &[]).unwrap().spec.script;
        let header = Script::read(&script);
        prop_assert_eq!((header.value("comment"), header.value("nodes")), (Some(&*word), Some("1")));
    }
}

#[test]
fn find_port_passes_over_the_near_end_of_a_connection() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let connection = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let port = connection.local_addr().unwrap().port();
    let script = format!("{}\nfind_port localhost {port} {port}", include_str!("helpers.sh"));
    let ran = std::process::Command::new("bash").args(["-c", &script]).output().unwrap();
    assert!(String::from_utf8_lossy(&ran.stderr).ends_with(&format!("No port from {port} to {port} is free.\n")));
}
