//! The shipped apps, for real. The steps are in `tests/browser/`.

use serde_json::json;

use super::proxy::sharing_a_host;
use super::start;
use crate::harness::*;
use crate::slurm::lab::{Slurm, connect};

#[tokio::test]
async fn cards_show_waiting_failing_and_ending_and_any_web_server_opens_at_the_root() {
    let (portal, server) = start(Portal::up().cores(1)).await;
    portal.user("user1").await;
    portal.browse("launches", json!({"password": PASSWORD, "server": server})).await;
}

#[tokio::test]
async fn jupyterlab_runs_a_cell_in_the_chosen_environment() {
    let (portal, _) = start(Portal::up().cores(2)).await;
    let (apps, own) = (lab("NODEHOUSE_TEST_APPS"), portal.sandbox.path("home/own"));
    let mut make = std::process::Command::new("/usr/bin/python3");
    make.args(["-m", "venv", "--without-pip"]).arg(&own);
    run(make, "").await.ok();
    let (user, values) = (portal.user("user1").await, json!({"software.environment": own}));
    let without_kernel = user.launch("jupyterlab", values.clone()).await.wait_for("failed").await;
    assert_contains(without_kernel["last_lines"].as_str().unwrap(), "pip install ipykernel");

    // It borrows the kernel's packages, but JupyterLab's program is not in it.
    let python = own.join("lib").read_dir().unwrap().next().unwrap().unwrap().file_name().into_string().unwrap();
    let packages = format!("lib/{python}/site-packages");
    std::fs::write(own.join(&packages).join("kernel.pth"), format!("{apps}/jupyter/{packages}")).unwrap();
    let launch = user.launch("jupyterlab", values).await;
    let given = json!({"password": PASSWORD, "cell": "import sys; print('in', sys.prefix)", "output": format!("in {}", own.display())});
    portal.browse("jupyterlab", given).await;

    let place = std::fs::read_to_string(portal.sandbox.path(&format!("home/.nodehouse/launches/{}/place", launch.id)));
    let secret = place.unwrap().split_once("secret: ").unwrap().1.trim().to_owned();
    assert!(!launch.job.wait_for_output("is running at").await.contains(&secret));
}

#[tokio::test]
async fn jupyterlab_runs_a_cell_on_slurm_under_a_path() {
    let slurm = Slurm::start("").await;
    let setup = sharing_a_host(Portal::serve().config(&slurm.entry("200ms")));
    setup.sandbox.offer_programs(&lab("NODEHOUSE_TEST_APPS"));
    let (portal, _agent) = connect(setup).await;
    let job = portal.user("user1").await.launch("jupyterlab", json!({})).await.job.id;
    let cell = "import os; print('in job', os.environ['SLURM_JOB_ID'])";
    portal.browse("jupyterlab", json!({"password": PASSWORD, "cell": cell, "output": format!("in job {job}")})).await;
}

#[tokio::test]
async fn code_server_opens_a_file() {
    let (portal, _) = start(sharing_a_host(Portal::up().cores(2))).await;
    let folder = portal.sandbox.shared_folder("work");
    portal.sandbox.write("work/notes.txt", "The solver converged.\n");
    portal.user("user1").await.launch("code-server", json!({"work_dir": folder})).await;
    portal.browse("code-server", json!({"password": PASSWORD})).await;
}

#[tokio::test]
async fn a_desktop_takes_keys_and_the_clipboard_and_follows_the_window() {
    let portal = Portal::serve().start().await;
    let _agent = portal.add_node("cn01", 2).await;
    let folder = portal.sandbox.shared_folder("work");
    portal.add_user("user1", &["user"], Some("user1")).await.launch("desktop", json!({})).await;
    portal.browse("desktop", json!({"password": PASSWORD, "folder": folder, "account": "user1"})).await;

    let mut look = std::process::Command::new("xclip");
    look.args(["-o", "-display", std::fs::read_to_string(folder.join("display")).unwrap().trim()]).env_clear();
    assert_contains(&run(as_account(look, "user2"), "").await.refused(), "Authorization required");
}
