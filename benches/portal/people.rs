//! The help desk's search in a large directory.

use std::process::Command;
use std::time::Instant;

use crate::harness::{Portal, assert_contains, run};
use crate::measure::{Target, median, report};

const LAB: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/ldap-lab");
const ROUNDS: usize = 9;

/// From the request to the whole page, among 100,000 people in OpenLDAP.
pub async fn search() {
    let setup = Portal::serve();
    let (folder, ports) =
        (setup.sandbox.path("ldap"), [(); 2].map(|()| setup.sandbox.free_address().port().to_string()));
    let mut up = Command::new(LAB);
    up.arg("up").arg(&folder).args(&ports).env("FILLERS", "100000");
    run(up, "").await.ok();
    setup.sandbox.write("password", "Lab-Service-Pass-1");
    let settings = format!(
        "[directory]\nurl = 'ldaps://127.0.0.1:{}'\nca_file = 'ldap/ca.pem'\nbase_dn = 'dc=example,dc=test'
        bind_dn = 'cn=portal,ou=services,dc=example,dc=test'\nbind_password_file = 'password'",
        ports[1]
    );
    let portal = setup.config(&settings).start().await;
    let searches = [
        ("a login", "q=filler77777", "filler77777"),
        ("a name", "q=user+two", "user2"),
        ("a mail address", "q=filler4242@", "filler4242"),
        ("one letter", "q=f", "More people match"),
        ("two letters that nobody has", "q=zz", "Nobody matches"),
        ("the locked", "only=locked", "Nobody is on this list"),
        ("the expiring", "only=expiring", "Nobody is on this list"),
    ];
    for (what, query, expected) in searches {
        let mut times = Vec::new();
        for _ in 0..ROUNDS {
            let began = Instant::now();
            assert_contains(&portal.admin.get(&format!("/users?{query}")).await.expect(200), expected);
            times.push(began.elapsed().as_secs_f64() * 1000.0);
        }
        report(&format!("ms to find {what}"), median(&times), Target::AtMost(500.0));
    }
    assert!(Command::new(LAB).arg("down").arg(folder).status().unwrap().success());
}
