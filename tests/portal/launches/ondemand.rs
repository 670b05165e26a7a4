//! Open OnDemand's apps behind the proxy.

use serde_json::json;

use super::proxy::sharing_a_host;
use crate::harness::*;

/// Its one app, `site`, has these files.
async fn start(setup: Setup, template: &str, script: &str) -> Portal {
    std::fs::create_dir_all(setup.sandbox.path("sys/site/template")).unwrap();
    let files = [
        ("manifest.yml", "name: Site app\nrole: batch_connect\n"),
        ("form.yml", "cluster: main\nform: [bc_num_hours]\n"),
        ("submit.yml.erb", &format!("batch_connect:\n  template: {template}\n")),
        ("view.html.erb", r#"<a href="/rnode/<%= host %>/<%= port %>/seen">Open</a>"#),
        ("template/script.sh", script),
    ];
    for (name, text) in files {
        let file = setup.sandbox.write(&format!("sys/site/{name}"), text);
        std::fs::set_permissions(file, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    }
    if template == "basic" {
        setup.sandbox.write("sys/site/template/before.sh", "port=$(find_port)\n");
        setup.sandbox.write("sys/site/template/after.sh", "wait_until_port_used $port 100\n");
    }
    let settings = format!("ondemand.app_folders = ['{}']", setup.sandbox.path("sys").display());
    setup.sandbox.offer_programs(&lab("NODEHOUSE_TEST_APPS"));
    setup.config(&settings).start().await
}

#[tokio::test]
async fn node_and_rnode_lead_only_to_the_launchs_own_host_and_port() {
    for setup in [Portal::up(), sharing_a_host(Portal::up())] {
        let script = format!("#!/bin/bash\n{} $port\n", setup.sandbox.web_app());
        let portal = start(setup, "basic", &script).await;
        let launch = portal.user("user1").await.launch("site", json!({})).await;
        launch.wait_for("ready").await;
        let app = launch.connect(&portal).await;
        let view = app.get(&launch.base).await.expect(200);
        let place = view.split_once("/rnode/").unwrap().1.split_once("/seen").unwrap().0;
        let (host, port) = place.split_once('/').unwrap();

        assert_eq!(app.get(&format!("/rnode/{place}/seen?a")).await.ok()["url"], "/seen?a");
        assert_eq!(app.get(&format!("/node/{place}/seen")).await.ok()["url"], format!("/node/{place}/seen"));
        let answer = app.get(&format!("/rnode/{place}/answer?location=/in")).await;
        assert_eq!(answer.header("location"), format!("/rnode/{place}/in"));
        for other in [format!("{host}/{}", portal.web_address.port()), format!("cn99/{port}")] {
            app.get(&format!("/rnode/{other}/healthz")).await.expect(404);
        }
        portal.admin.with("host", &launch.host).get(&format!("/rnode/{place}/seen")).await.expect(404);
    }
}

#[tokio::test]
async fn a_vnc_app_opens_in_the_portals_viewer_with_its_password() {
    let setup = Portal::up();
    let folder = setup.sandbox.shared_folder("work");
    let script = format!("#!/bin/bash\ncd {}\nopenbox --startup xterm\n", folder.display());
    let portal = start(setup, "vnc", &script).await;
    portal.user("user1").await.launch("site", json!({"bc_num_hours": 4})).await;
    portal.browse("desktop", json!({"password": PASSWORD, "folder": folder, "account": me()})).await;
}
