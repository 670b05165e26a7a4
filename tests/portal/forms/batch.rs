use serde_json::json;

use super::*;

#[tokio::test]
async fn a_batch_form_runs_its_script_with_every_value_as_it_was_typed_and_remembers_them() {
    let mut portal = Portal::up().cores(2).start().await;
    publish_solver(&portal).await;
    let (user1, user2) = tokio::join!(portal.user("user1"), portal.user("user2"));
    let input = "it's $(touch made) `id` \"한\" * ; #";
    let values =
        json!({"input": input, "method": "multigrid", "levels": 9, "verbose": true, "cores": "2", "licence_key": "k"});
    let accepted = user1.post("/api/v1/apps/solver/jobs", json!({"values": values})).await.ok();
    assert_eq!(json!([accepted["time_limit_seconds"], accepted["name"]]), json!([3600, "multigrid"]));
    assert_eq!(output_of(&user1, accepted).await, format!("[{input}][9][-v]"));

    let edited = json!({"script": "echo own $NODEHOUSE_CORES\r\n", "values": {"cores": 2}});
    assert_eq!(output_of(&user2, user2.post("/api/v1/apps/solver/jobs", edited).await.ok()).await, "own 2\n");
    let home = portal.sandbox.path("home");
    assert_contains(
        &portal.cli(&["app", "submit", "solver", "input=~/a b", "--dry-run"]).await.ok(),
        "\"$HOME\"'/a b'\n",
    );
    let accepted = portal.cli(&["app", "submit", "solver", "input=~/a b", "--json"]).await.ok();
    assert_eq!(output_of(&portal.admin, accepted.parse().unwrap()).await, format!("[{}/a b]", home.display()));

    for (values, field, why) in [
        (json!({}), "input", "Fill this in"),
        (json!({"input": "a", "time_limit": "3h"}), "time_limit", "at most 2 h"),
        (json!({"input": "a", "method": "guess"}), "method", "direct, multigrid"),
        (json!({"input": "a", "inptu": 1}), "inptu", "no such field"),
        (json!({"input": "a", "cores": 0}), "cores", "at least one core"),
        (json!({"input": "a", "software.environment": "env"}), "software.environment", "whole path"),
    ] {
        let refusal = user1.post("/api/v1/apps/solver/jobs", json!({"values": values})).await.expect(422);
        assert_contains(&refusal, &format!("\"values.{field}\""));
        assert_contains(&refusal, why);
    }

    portal.restart().await;
    let last =
        |form: Value| json!(["input", "levels", "verbose", "licence_key"].map(|name| form["values"][name].clone()));
    assert_eq!(last(user1.get("/api/v1/apps/solver").await.ok()), json!([input, "9", "true", ""]));
    assert_eq!(last(user2.get("/api/v1/apps/solver").await.ok()), json!(["", "4", "false", ""]));
}

#[tokio::test]
async fn check_and_publish_name_each_mistake_and_change_nothing() {
    let portal = Portal::up().start().await;
    publish_solver(&portal).await;
    assert_eq!(
        portal.cli(&["app", "check", "solver"]).await.ok(),
        "solver is a batch form: Solver.\nIt has no mistakes.\n"
    );
    let broken = [
        ("app.toml", &*SOLVER.replace("default = 4", "default = 40")),
        ("script.sh", "true\necho \"{{ input }}\" {{ inptu }}"),
    ];
    write_folder(&portal.sandbox, "solver", &broken);
    let checked = run(portal.sandbox.nodehouse(&["app", "check", "solver"]), "").await;
    for expected in [
        "app.toml, line 20: The default of levels",
        "script.sh, line 2: No field is named inptu",
        "cannot stand inside quotes",
    ] {
        assert_contains(&checked.stdout, expected);
    }
    assert_contains(&checked.refused(), "solver has 3 mistakes");
    assert_contains(&portal.cli(&["app", "publish", "solver"]).await.refused(), "app.toml, line 20");
    portal.cli(&["app", "copy", "solver", "again"]).await.ok();
    assert_eq!(std::fs::read_to_string(portal.sandbox.path("again/app.toml")).unwrap(), SOLVER);

    write_folder(&portal.sandbox, "again", &[("script.sh", "#SBATCH --time=soon\nif true; then\n")]);
    let checked = portal.cli(&["app", "check", "again"]).await.stdout;
    assert!(checked.contains("--time: \"soon\"") && checked.contains("syntax error"), "{checked}");
    let in_branch = "{{# why #}}\n{% if verbose %}\necho {{ input }} )\n{% endif %}\ntrue\n";
    write_folder(&portal.sandbox, "again", &[("script.sh", in_branch)]);
    assert_contains(&portal.cli(&["app", "check", "again"]).await.stdout, "script.sh, line 3: Bash says: syntax error");
}

#[tokio::test]
async fn an_app_is_offered_only_to_those_who_have_its_program() {
    let portal = Portal::up().start().await;
    for (name, requires) in [("found", "'no-such|sh'"), ("lacking", "'sh', 'no-such'"), ("within", "'mesher'")] {
        let definition = format!("title = 'A'\nrequires = [{requires}]\n[[field]]\nname = 'software'");
        write_folder(&portal.sandbox, name, &[("app.toml", &definition), ("script.sh", "true")]);
        portal.cli(&["app", "publish", name]).await.ok();
    }
    let venv = write_folder(
        &portal.sandbox,
        "home/env",
        &[("pyvenv.cfg", ""), ("bin/activate", ""), ("bin/mesher", "#!/bin/sh")],
    );
    let names = Vec::from_iter(portal.admin.list("/api/v1/apps").await.into_iter().filter(|it| it["title"] == "A"));
    assert_eq!(json!(Vec::from_iter(names.iter().map(|it| &it["name"]))), json!(["found", "within"]));
    assert_eq!(portal.admin.get("/api/v1/apps/within").await.ok()["values"]["software.environment"], json!(venv));
}

#[tokio::test]
async fn a_shipped_app_is_hidden_replaced_and_restored() {
    let portal = Portal::up().start().await;
    let title = async || portal.admin.get("/api/v1/apps/web-server").await.ok()["title"].clone();
    let shipped = title().await;
    assert_contains(&portal.admin.get("/apps/web-server").await.expect(200), "Open port.");
    portal.cli(&["app", "publish", "web-server", "--hide"]).await.ok();
    assert!(!is_offered(&portal.admin, "web-server").await);
    write_folder(&portal.sandbox, "web-server", &[("app.toml", SOLVER), ("script.sh", SOLVE)]);
    assert_contains(&portal.cli(&["app", "publish", "./web-server"]).await.ok(), "to nobody");
    portal.cli(&["app", "publish", "./web-server", "--everyone"]).await.ok();
    assert_eq!(title().await, "Solver");
    portal.cli(&["app", "withdraw", "web-server"]).await.ok();
    assert_eq!(title().await, shipped);
}

#[cfg(feature = "lab")]
#[tokio::test]
async fn an_app_is_published_to_a_group_of_the_directory_or_of_the_os() {
    let portal = Portal::up().start().await;
    publish_solver(&portal).await;
    assert_contains(
        &portal.cli(&["app", "publish", "solver", "--group", "porject1"]).await.refused(),
        "no group \"porject1\"",
    );

    let portal = Portal::serve().ldap().postgres().await.start().await;
    let _agent = add_login_node(&portal).await;
    publish_solver(&portal).await;
    let helpdesk1 = portal.anonymous.sign_in("helpdesk1", "Lab-User-Pass-1").await;
    let [local1, local2] = [1, 2].map(|n| (format!("local{n}"), format!("user{n}")));
    let (local1, local2) = tokio::join!(
        portal.add_user(&local1.0, &[], Some(&local1.1)),
        portal.add_user(&local2.0, &[], Some(&local2.1))
    );
    let published = portal.cli(&["app", "publish", "solver", "--group", "hpc-helpdesk,project1"]).await.ok();
    assert_contains(&published, "to the group hpc-helpdesk, the group project1");
    assert!(is_offered(&helpdesk1, "solver").await && is_offered(&local1, "solver").await);
    assert!(!is_offered(&local2, "solver").await);
    let request = json!({"values": {"input": "a"}});
    local2.post("/api/v1/apps/solver/jobs", request.clone()).await.expect(404);
    assert_eq!(output_of(&local1, local1.post("/api/v1/apps/solver/jobs", request).await.ok()).await, "[a]");
    assert_eq!(local1.get("/api/v1/apps/solver").await.ok()["values"]["input"], "a");
    local1.post("/api/v1/templates", json!({"name": "a", "job": {"script": "true"}})).await.ok();
    assert_eq!(local1.list("/api/v1/templates").await.len(), 1);
}
