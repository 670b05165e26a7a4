//! What people do for themselves: change their password, reset it by mail, and keep their SSH keys.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use super::*;

crate::on_directories! {
    people_change_their_password_under_the_directorys_rules: openldap OpenLdap, ad Ad;
}

async fn people_change_their_password_under_the_directorys_rules(directory: Directory) {
    let portal = Portal::serve().directory(directory).start().await;
    portal.add_to_directory("changer1").await;
    let user = portal.anonymous.sign_in("changer1", PASSWORD).await.with("accept", "application/json");
    let change =
        async |current, new| user.form("/password", &[("current", current), ("password", new), ("again", new)]).await;
    let [too_short, used] =
        if directory == Directory::Ad { ["at least 12", "your last 3"] } else { ["too short", "used before"] };
    assert_contains(&change("mistaken", NEW_PASSWORD).await.expect(422), "not your current password");
    assert_contains(&change(PASSWORD, "Short-pw-1").await.expect(422), too_short);
    assert_contains(&change(PASSWORD, PASSWORD).await.expect(422), used);
    change(PASSWORD, NEW_PASSWORD).await.expect(200);
    portal.anonymous.sign_in("changer1", NEW_PASSWORD).await;

    let old = lab("LDAP_USER_PASSWORD");
    assert_contains(&portal.anonymous.try_sign_in("expired2", &old).await.expect(403), "Your password has expired");
    replace_password(&portal, "expired2", "mistaken", NEW_PASSWORD).await.expect(401);
    replace_password(&portal, "expired2", &old, NEW_PASSWORD).await.expect(303);
    portal.anonymous.sign_in("expired2", NEW_PASSWORD).await;
}

#[tokio::test]
async fn a_forgotten_password_is_reset_by_mail_and_the_reply_tells_nothing() {
    let setup = Portal::serve().ldap();
    let (smtp, inbox) = (setup.sandbox.free_address(), setup.sandbox.path("inbox"));
    let certificate = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let mut server = Command::new("/usr/bin/python3");
    server.args(["-m", "aiosmtpd", "-n", "-d", "-l", &smtp.to_string(), "-c", "aiosmtpd.handlers.Mailbox"]);
    server.arg("--tlscert").arg(setup.sandbox.write("smtp.pem", certificate.cert.pem()));
    server.arg("--tlskey").arg(setup.sandbox.write("smtp.key", certificate.signing_key.serialize_pem())).arg(&inbox);
    let mut server = setup.sandbox.start("smtp", server);
    let settings = format!(
        "web.public_url = 'http://{}'\n[mail]\nhost = '127.0.0.1'\nport = {}\nca_file = 'smtp.pem'\nfrom = 'HPC <hpc@example.test>'",
        setup.web_address,
        smtp.port()
    );
    let portal = setup.config(&settings).start().await;
    portal.add_to_directory("forgetful1").await;
    portal.user("local1").await;
    change(&portal, "local1", json!({"mail": "local1@example.test"})).await.ok();
    server.wait_for_log("is listening").await;

    let stranger = portal.anonymous.with("x-forwarded-host", "elsewhere.example.test");
    let ask = async |name| stranger.form("/login/forgot", &[("username", name)]).await.expect(200);
    let reply = ask("nobody1").await;
    for name in ["admin1", "outsider1", "forgetful1", "local1", "local1", "local1", "local1"] {
        assert_eq!(ask(name).await, reply);
    }
    for cause in
        ["nobody has the name", "admin1 holds the admin role", "outsider1 has no role", "local1 was sent several"]
    {
        portal.head.wait_for_log(cause).await;
    }
    let mails = eventually("four mails have come", async || {
        let files = std::fs::read_dir(inbox.join("new"))
            .unwrap()
            .map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap());
        Some(files.collect::<Vec<_>>()).filter(|mails| mails.len() == 4).ok_or_else(|| portal.head.log())
    });
    let mail = mails.await.into_iter().find(|mail| mail.contains("To: forgetful1@example.test")).unwrap();
    // Quoted-printable.
    let mail = mail.replace("=\r\n", "").replace("=\n", "").replace("=3D", "=");
    let link = mail.lines().find(|line| line.starts_with(&format!("{}/login/reset?", portal.admin.url))).expect(&mail);
    use_link(&portal, link, NEW_PASSWORD).await.expect(200);
    use_link(&portal, link, PASSWORD).await.expect(404);
    portal.anonymous.sign_in("forgetful1", NEW_PASSWORD).await;

    server.kill();
    assert_eq!(ask("forgetful1").await, reply);
    portal.head.wait_for_log("Connection error").await;
}

#[tokio::test]
async fn ssh_keys_are_added_and_removed_and_other_lines_stay_as_they_are() {
    let portal = Portal::up().cores(1).start().await;
    let keygen = async |args: &[&str]| {
        let mut command = Command::new("ssh-keygen");
        command.args(args).current_dir(portal.sandbox.path(""));
        run(command, "").await.ok()
    };
    keygen(&["-t", "ed25519", "-N", "", "-C", "laptop <1>", "-f", "key"]).await;
    let read = |name| std::fs::read_to_string(portal.sandbox.path(name)).unwrap();
    let (user1, keys, file) = (portal.user("user1").await, cluster("/ssh-keys"), "home/.ssh/authorized_keys");
    assert_contains(&user1.post(&keys, json!({"key": read("key")})).await.expect(422), "private key");
    let key = user1.post(&keys, json!({"key": read("key.pub")})).await.ok();
    assert_contains(&keygen(&["-l", "-f", file]).await, key["fingerprint"].as_str().unwrap());
    assert_eq!(
        ["home/.ssh", file].map(|it| portal.sandbox.path(it).metadata().unwrap().mode() & 0o777),
        [0o700, 0o600]
    );

    portal.sandbox.write(file, read(file) + "# kept by hand\r\n\n");
    user1.post(&keys, json!({"key": read("key.pub")})).await.ok();
    assert_eq!(each(&user1.list(&keys).await, "comment"), ["laptop <1>"]);
    user1.delete(&format!("{keys}/{}", key["id"].as_str().unwrap())).await.expect(204);
    assert_eq!(read(file), "# kept by hand\r\n\n");
}
