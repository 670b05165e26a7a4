use serde_json::json;

use super::*;

#[tokio::test]
async fn a_job_is_kept_as_a_template_and_passed_on_as_a_file() {
    let portal = Portal::up().cores(2).start().await;
    let first = portal.admin.run("true").await;
    let task =
        json!({"script": "#!/bin/sh\n#SBATCH -t 5\necho \"$GIVEN\" $NODEHOUSE_VALUE", "sweep": {"start": 7, "end": 7}});
    let spec = json!({"tasks": [task], "env": {"GIVEN": "'''"}, "base_env": {"SECRET": "s"}, "depends_on": [{"job": first.id}]});
    let id = portal.admin.submit(spec).await.id.to_string();
    portal.cli(&["template", "save", &id, "--name", "날개 / 1"]).await.ok();
    assert_contains(&portal.cli(&["template", "save", &id, "--name", "날개 / 1"]).await.refused(), "already");
    let file = portal.cli(&["template", "export", "날개 / 1"]).await.ok();
    assert!(!file.contains("SECRET") && !file.contains("depends_on") && !file.contains("time_limit"), "{file}");

    let user2 = portal.user("user2").await;
    assert!(user2.list("/api/v1/templates").await.is_empty());
    let token = user2.new_token("tests").await;
    let as_user2 = async |args: &[&str]| run(portal.cli_command(&token, args), "").await;
    portal.sandbox.write("wing.toml", format!("\u{feff}{}", file.replace('\n', "\r\n")));
    as_user2(&["template", "import", "wing.toml"]).await.ok();
    let accepted: Value = as_user2(&["template", "submit", "날개 / 1", "--json"]).await.ok().parse().unwrap();
    assert_eq!(accepted["owner"], "user2");
    assert_eq!(output_of(&user2, accepted).await, "''' 7\n");

    portal.sandbox.write("wing.toml", "name = 'a'\n[job]\ncors = 2");
    assert_contains(&as_user2(&["template", "import", "wing.toml"]).await.refused(), "wing.toml, line 3");
    as_user2(&["template", "remove", "날개 / 1"]).await.ok();
    assert_eq!(portal.admin.list("/api/v1/templates").await.len(), 1);
}

#[tokio::test]
async fn a_template_of_the_job_composer_runs_in_a_new_copy_of_its_folder() {
    let setup = Portal::up();
    let site = [
        ("wing case/manifest.yml", "name: Wing\nhost: elsewhere\nnotes: <p>A <b>wing</b>.</p>\n"),
        (
            "wing case/run.sh",
            "#!/bin/bash\n#SBATCH -J wing\necho ${PWD#$HOME} * $(cat data/mesh); echo spoilt >data/mesh",
        ),
        ("wing case/data/mesh", "fine"),
        ("broken/manifest.yml", "name: Broken\nscript: gone.sh"),
    ];
    let folder = write_folder(&setup.sandbox, "site", &site);
    write_folder(
        &setup.sandbox,
        "home/ondemand/data/sys/myjobs/templates/own",
        &[("manifest.yml", "host: main"), ("a.pbs", "true")],
    );
    let portal = setup.config(&format!("ondemand.template_folders = [{folder:?}]")).start().await;
    let all = portal.admin.get("/api/v1/templates").await.ok();
    let found = Vec::from_iter(all["composer"].as_array().unwrap().iter().map(|it| [&it["name"], &it["notes"]]));
    assert_eq!(json!(found), json!([["own", ""], ["Wing", "A wing."]]));
    assert_contains(all["problems"][0].as_str().unwrap(), "gone.sh is missing");

    assert_contains(&portal.cli(&["app", "check", "site/wing case"]).await.ok(), "Job Composer: Wing.");
    portal.cli(&["template", "import", "site/wing case", "--name", "Mine"]).await.ok();
    for (name, copy) in [("wing", 1), ("Mine", 2)] {
        let accepted: Value = portal.cli(&["template", "submit", name, "--json"]).await.ok().parse().unwrap();
        assert_eq!(accepted["name"], "wing");
        assert_eq!(output_of(&portal.admin, accepted).await, format!("/jobs/wing case-{copy} data run.sh fine\n"));
    }
}

#[cfg(feature = "lab")]
#[tokio::test]
async fn on_slurm_a_job_of_sbatch_becomes_a_template_and_a_batch_form_offers_partitions() {
    let slurm = crate::slurm::lab::Slurm::start("").await;
    let (portal, _agent) = slurm.portal().await;
    let user = portal.add_user("user1", &[], Some("user1")).await;
    slurm.shell("user1", "printf '#!/bin/sh\\n#SBATCH -J outside\\necho again\\n' >job.sh").await;
    let outside = user.job(slurm.sbatch("user1", "--hold job.sh").await);
    user.wait_until(&outside.path(""), |_| true).await;
    user.post("/api/v1/templates", user.get(&outside.path("/template")).await.ok()).await.ok();
    let template = user.post("/api/v1/templates/outside/use", json!({})).await.ok();
    assert_eq!(output_of(&user, user.post(&cluster("/jobs"), template["job"].clone()).await.ok()).await, "again\n");

    let definition = format!("{SOLVER}[[field]]\nname = 'partition'\n[[field]]\nname = 'work_dir'");
    write_folder(&portal.sandbox, "solver", &[("app.toml", &definition), ("script.sh", SOLVE)]);
    portal.cli(&["app", "publish", "solver"]).await.ok();
    let form = user.get("/api/v1/apps/solver").await.ok();
    let partition =
        &form["fields"].as_array().unwrap().iter().find(|it| it["name"] == "partition").unwrap()["choices"][1]["value"];
    let submit = async |partition: &Value| {
        let values = json!({"input": "it's $x", "partition": partition, "work_dir": slurm.work()});
        user.post("/api/v1/apps/solver/jobs", json!({"values": values})).await
    };
    assert_contains(&submit(&json!("nowhere")).await.expect(422), "values.partition");
    let accepted = submit(partition).await.ok();
    assert_eq!(&accepted["partition"], partition);
    assert_eq!(output_of(&user, accepted).await, "[it's $x]");
}
