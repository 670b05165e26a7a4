//! The pages for people, in Chromium. The steps are in `tests/browser/`.

use super::*;

crate::on_directories! {
    someone_locks_themself_out_is_helped_back_in_and_runs_a_job: openldap OpenLdap, ad Ad;
}

async fn someone_locks_themself_out_is_helped_back_in_and_runs_a_job(directory: Directory) {
    let portal = Portal::serve().directory(directory).start().await;
    let _agent = portal.add_node_with_nss(directory).await;
    let new = json!({"name": "locked1", "display_name": "Verrouillé, Un (*)", "mail": "locked1@example.test", "password": PASSWORD});
    let uid = portal.admin.post("/api/v1/users", new).await.ok()["uid"].clone();
    // The pages are the same on both, so they are looked at closely once.
    let given = json!({"password": PASSWORD, "labPassword": lab("LDAP_USER_PASSWORD"), "uid": uid, "checks": directory == Directory::OpenLdap});
    portal.browse("help-desk", given).await;
}

#[tokio::test]
async fn an_administrator_adds_imports_and_deletes_people_and_a_group() {
    let portal = Portal::serve().ldap().start().await;
    let list =
        b"Class of 2027\r\nLogin;Name;Room\r\npupil1;=\xc9l\xe8ve, Un;7\r\npupil2;Pupil Two\r\nuser1\r\npupil 4\r\n";
    portal
        .browse("people", json!({"link": portal.admin_link().await, "list": portal.sandbox.write("class.csv", list)}))
        .await;
}

#[tokio::test]
async fn someone_signs_on_sets_up_a_second_factor_adds_a_key_and_signs_out_at_the_provider() {
    let (portal, _provider) = single_sign_on::start(Portal::up().cores(1), "label = 'Example University'").await;
    single_sign_on::set_accounts(&portal, &[("1", "user1", &["hpc-users"])]);
    portal.browse("account", json!({"token": portal.admin_token, "account": me()})).await;
}
