use std::os::unix::fs::{PermissionsExt, chown};

use serde_json::json;

use super::*;
use crate::slurm::lab::{Slurm, connect};

const FORM: &str = r#"<%-
  sizes = File.read(File.join(__dir__, "sizes.txt")).split
  puts "noise"
-%>
cluster: "hpc"
form: [bc_num_hours, bc_num_slots, size, threads, greeting, tier, debug, licence, auto_primary_group]
attributes:
  bc_num_slots: 1
  size:
    widget: select
    options:
      <%- sizes.each_with_index do |size, index| -%>
      - ["<%= size.titleize %>", <%= size %>, data-max-threads: <%= index + 1 %>, data-hide-debug: <%= index.zero? %>, data-set-tier: t<%= index %>]
      <%- end -%>
  threads: { widget: number_field, value: 1, min: 1, help: "For **each** job." }
  greeting: { value: "<%= Site.greeting %> <%= `id -un`.strip %>", required: true }
  tier: { widget: hidden_field }
  debug: { widget: check_box, label: Debug, value: 1 }
"#;
const SUBMIT: &str = r#"batch_connect:
  template: basic
  conn_params: [extra]
  min_port: 33000
script:
  job_environment: { STAGED: "<%= staged_root %>" }
  native:
    - "-c"
    - <%= threads.blank? ? 1 : threads.to_i %>
    <%- if unknown.present? -%>
    - "--hold"
    <%- end -%>
    - "--job-name=a b"
"#;
const SCRIPT: &str = r#"#!/bin/bash
echo "<%= context.greeting %>|<%= context.tier %>|<%= context.debug %>|<%= context.licence %>|<%= context.cluster %>|$WRAPPED|$SLURM_CPUS_PER_TASK"
[[ $STAGED == <%= session.staged_root %> && $(id -gn) == <%= context.auto_primary_group %> ]] && cat etc/site.conf
exec ruby -rsocket -e 'server = TCPServer.new("127.0.0.1", ARGV[0])
Thread.new { loop { Thread.new(server.accept) { |it| it.write("HTTP/1.0 200 OK\r\n\r\n") if it.gets("\r\n\r\n"); it.close } } }
sleep 0.05 until File.exist?("stop")' "$port"
"#;

/// The app `lab`, and the settings for it.
fn write_site(sandbox: &Sandbox) -> String {
    let app = [
        (
            "manifest.yml",
            "name: Lab\ncategory: Interactive Apps\nsubcategory: Servers\nrole: batch_connect\ndescription: |\n  A [lab](https://example.org).\n",
        ),
        ("form.yml.erb", &format!("\u{feff}{}", FORM.replace('\n', "\r\n"))),
        ("sizes.txt", "small large"),
        ("submit.yml.erb", SUBMIT),
        ("view.html.erb", "<a href=\"/node/<%= host %>/<%= port %>/\"><%= extra %> <%= password.size %></a>"),
        ("template/before.sh", "port=$(find_port localhost); password=$(create_passwd 12); extra=more"),
        ("template/script.sh.erb", SCRIPT),
        ("template/after.sh", "wait_until_port_used \"$host:$port\" 100 || clean_up 1"),
        ("template/clean.sh", "echo cleaned"),
        ("template/etc/site.conf.erb", "in <%= OodSupport::User.new.name %>'s <%= session.title %>\n"),
    ];
    write_folder(sandbox, "sys/bc_lab", &app);
    let cluster = "v2:\n  batch_connect:\n    basic:\n      set_host: host=localhost\n      script_wrapper: |\n        export WRAPPED=100%%\n        %s\n";
    let config = [
        ("clusters.d/hpc.yml", cluster),
        ("ondemand.d/site.yml", "global_bc_form_items:\n  licence: { value: site }"),
        ("site.rb", "module Site\n  def self.greeting() 'Hello' end\nend"),
    ];
    let (config, apps) = (write_folder(sandbox, "config", &config), sandbox.path("sys"));
    format!("[ondemand]\napp_folders = [{apps:?}]\nconfig_folder = {config:?}\nprelude = {:?}", config.join("site.rb"))
}

async fn the_app_runs_unchanged(portal: &Portal) {
    let user = portal.add_user("user1", &[], Some("user1")).await;
    let app = user.list("/api/v1/apps").await.into_iter().find(|it| it["name"] == "bc_lab").unwrap();
    assert_eq!(json!([app["title"], app["description"], app["category"]]), json!(["Lab", "A lab.", "Servers"]));
    let refusal = user.post("/api/v1/apps/bc_lab/launches", json!({"values": {"threads": 2}})).await.expect(422);
    assert_contains(&refusal, "from 1 to 1");

    let launch = user.launch("bc_lab", json!({"size": "large", "threads": 2, "bc_num_hours": 2})).await;
    launch.wait_for("ready").await;
    let job = launch.job.get().await;
    assert_eq!(json!([job["name"], job["time_limit_seconds"], job["cores"]]), json!(["a b", 7200, 2]));
    assert_contains(&launch.connect(portal).await.get(&launch.base).await.expect(200), "more 12</a>");
    let folder = PathBuf::from(user.get(&launch.job.path("/spec")).await.ok()["work_dir"].as_str().unwrap());
    let mode = |path: PathBuf| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!([mode(folder.clone()), mode(folder.join("connection.yml"))], [0o700, 0o600]);

    let connection = std::fs::read_to_string(folder.join("connection.yml")).unwrap();
    let port: u16 = connection.lines().find_map(|line| line.strip_prefix("port: ")).unwrap().parse().unwrap();
    assert!(port >= 33000);
    std::fs::write(folder.join("stop"), "").unwrap();
    launch.job.wait_for("finished").await;
    let log = std::fs::read_to_string(folder.join("output.log")).unwrap();
    assert_contains(&log, "Hello user1|t1|1|site|hpc|100%|2\nin user1's Lab\ncleaned\n");
    assert_eq!(user.get("/api/v1/apps/bc_lab").await.ok()["values"]["size"], "large");
}

#[tokio::test]
async fn a_batch_connect_app_runs_unchanged_on_the_built_in_scheduler() {
    let setup = Portal::serve();
    let settings = write_site(&setup.sandbox);
    let portal = setup.config(&settings).start().await;
    let _agent = add_login_node(&portal).await;
    the_app_runs_unchanged(&portal).await;
}

#[tokio::test]
async fn a_batch_connect_app_runs_unchanged_on_slurm() {
    let (slurm, setup) = (Slurm::start("").await, Portal::serve());
    let settings = write_site(&setup.sandbox);
    let (portal, _agent) = connect(setup.config(&settings).config(&slurm.entry("200ms"))).await;
    the_app_runs_unchanged(&portal).await;
}

#[tokio::test]
async fn apps_appear_by_their_folders_permissions_and_none_runs_that_a_user_could_change() {
    let setup = Portal::serve();
    let (settings, ran) = (write_site(&setup.sandbox), setup.sandbox.shared_folder("work").join("ran"));
    let portal = setup.config(&settings).start().await;
    let _agent = add_login_node(&portal).await;
    let (user1, user2) =
        tokio::join!(portal.add_user("user1", &[], Some("user1")), portal.add_user("user2", &[], Some("user2")));
    let desk = [
        ("manifest.yml", "name: Desk\nrole: batch_connect"),
        (
            "form.yml.erb",
            &format!(
                "<% File.write({ran:?}, '') %>\nform: [kind, size]\nattributes: {{ kind: {{ value: plain }}, size: {{ value: 1 }} }}"
            ),
        ),
        ("local/big.yml", "title: Big desk\nattributes: { size: { value: 9 } }"),
    ];
    let folder = write_folder(&portal.sandbox, "sys/desk", &desk);
    chown(&folder, None, Some(nix::unistd::Group::from_name("project1").unwrap().unwrap().gid.into())).unwrap();
    std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o750)).unwrap();
    let form = user1.get("/api/v1/apps/desk.big").await.ok();
    assert_eq!(
        json!([form["title"], form["values"]["kind"], form["values"]["size"]]),
        json!(["Big desk", "plain", "9"])
    );
    user2.get("/api/v1/apps/desk.big").await.expect(404);

    std::fs::remove_file(&ran).unwrap();
    let (form, local) = (folder.join("form.yml.erb"), folder.join("local"));
    chown(&form, Some(nix::unistd::User::from_name("user2").unwrap().unwrap().uid.into()), None).unwrap();
    assert_contains(&user1.get("/api/v1/apps/desk.big").await.expect(409), "form.yml.erb belongs to an account");
    assert!(!ran.exists());
    chown(&form, Some(0), None).unwrap();
    std::fs::set_permissions(&local, PermissionsExt::from_mode(0o777)).unwrap();
    assert_contains(&user1.get("/api/v1/apps/desk.big").await.expect(409), "local can be changed by people");
}

#[tokio::test]
async fn check_names_the_line_of_an_error_and_all_that_has_no_effect() {
    let sandbox = Sandbox::new();
    sandbox.write("head.toml", write_site(&sandbox));
    let check = async || run(sandbox.nodehouse(&["app", "check", "sys/bc_lab", "--config", "head.toml"]), "").await;
    assert_eq!(check().await.ok(), "bc_lab is a Batch Connect app: Lab.\nIt has no mistakes.\n");

    let form = FORM.replace("min: 1,", "min: 1, display: true,");
    let submit = format!("{SUBMIT}  start_time: 5\n");
    write_folder(&sandbox, "sys/bc_lab", &[("form.js", ""), ("form.yml.erb", &form), ("submit.yml.erb", &submit)]);
    let warnings = check().await.ok();
    for expected in [
        "form.js: This file is not used",
        "form.yml.erb: threads has display",
        "submit.yml.erb: start_time has no effect",
    ] {
        assert_contains(&warnings, &format!("warning: {expected}"));
    }
    write_folder(&sandbox, "sys/bc_lab", &[("template/before.sh.erb", "<%- a = 1 -%>\ntrue\nport=<%= a %> )\n")]);
    assert_contains(&check().await.stdout, "template/before.sh.erb, line 3: Bash says: syntax error");
    std::fs::remove_file(sandbox.path("sys/bc_lab/template/before.sh.erb")).unwrap();
    for (file, text, expected) in [
        ("view.html.erb", "a\n<% if host %>", "view.html.erb, line "),
        (
            "template/script.sh.erb",
            "#!/bin/bash\n<%= context.thraeds %>",
            "template/script.sh.erb, line 2: thraeds is not known",
        ),
        ("submit.yml.erb", "script:\n  native: [\n  qos: : a", "submit.yml.erb, line "),
        ("form.yml.erb", "\n\n<%= OodCore::Clusters %>", "form.yml.erb, line 3: uninitialized constant"),
    ] {
        write_folder(&sandbox, "sys/bc_lab", &[(file, text)]);
        let checked = check().await;
        assert_contains(&checked.stdout, expected);
        assert_contains(&checked.refused(), "1 mistake");
    }
}

#[tokio::test]
async fn forms_follow_what_is_typed_and_jobs_become_templates_in_chromium() {
    let setup = Portal::up().cores(2);
    let settings = write_site(&setup.sandbox);
    let home =
        [(".profile", "module use ~/modules"), ("modules/mesher/2.0.lua", "setenv('MESHER', 'two')"), ("wing.msh", "")];
    write_folder(&setup.sandbox, "home", &home);
    write_folder(&setup.sandbox, "home/envs/flow", &[("pyvenv.cfg", ""), ("bin/activate", "")]);
    let portal = setup.config(&settings).start().await;
    portal.user("user1").await;
    let (link, folder) = (link_in(&portal.head.log()), portal.sandbox.shared_folder("work"));
    portal
        .browse(
            "forms",
            json!({"link": link, "password": PASSWORD, "definition": SOLVER, "script": SOLVE, "folder": folder}),
        )
        .await;
}
