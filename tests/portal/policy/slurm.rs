use serde_json::json;

use super::*;
use crate::slurm::lab::Slurm;

#[tokio::test]
async fn templates_projects_and_notices_hold_on_slurm_and_heed_a_scripts_header() {
    let slurm = Slurm::start("").await;
    let setup = Portal::serve().postgres().await.config(&slurm.entry("200ms"));
    let (portal, _agent) = crate::slurm::lab::connect(setup).await;
    let user = portal.add_user("user1", &["user"], Some("user1")).await;
    let (url, heard) = notifications::receiver(&portal).await;
    let fields = json!({"time_limit_seconds": {"default": 600, "max": 3600}});
    put(&portal, "/job-templates/default", json!({"fields": fields})).await.ok();
    put(&portal, "/projects/closed", json!({"budget": {"core_hours": 5}})).await.ok();
    assert_eq!(refusal(put(&portal, "/projects/shared", json!({"shares": 2})).await).0, "shares");
    put(&portal, "/policy", json!({})).await.expect(409);

    let folder = portal.sandbox.shared_folder("work");
    let spec = |header| {
        let script = format!("#!/bin/sh\n#SBATCH {header}\ntrue");
        json!({"script": script, "work_dir": folder, "notify": {"on_end": true, "webhook": url}})
    };
    assert_contains(&refused(&user, spec("-t 90")).await.1, "allows at most 1 h");
    assert_contains(&refused(&user, spec("-A closed")).await.1, "user1 may not use the project closed");
    let mut wanted = Vec::new();
    for (header, limit) in [("-t 5", 300), ("-c 1", 600)] {
        let job = user.submit(spec(header)).await;
        assert_eq!(job.wait_for("finished").await["time_limit_seconds"], limit);
        wanted.push(json!([job.id, "ended", "finished"]));
        until("the webhook is called", async || *heard.lock().unwrap() == wanted).await;
    }
    assert_eq!(portal.admin.get(&cluster("/projects/closed/use")).await.ok()["total"]["core_hours"], 0.0);
}
