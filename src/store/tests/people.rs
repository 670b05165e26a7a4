use super::*;
use crate::model::person::CredentialKind::{Link, SignIn, Token};

on_each_database! {
    people_are_found_whatever_the_letter_case,
    a_shared_account_belongs_to_the_one_who_bears_its_name,
    a_credential_serves_only_its_own_kind_and_person,
    old_sign_ins_are_cleared_away,
    particulars_are_kept_and_searched_and_go_with_their_person,
}

async fn people_are_found_whatever_the_letter_case(lab: Lab) -> Result<()> {
    for name in ["user3", "Юзер", "User2", "user1", "a_b"] {
        lab.user(name).await?;
    }
    assert_eq!(lab.add(&person("ЮЗЕР")).await?, None);
    assert_eq!(lab.person("user1\0").await?, None);
    let all = ["a_b", "user1", "User2", "user3", "Юзер"];
    for (search, expected) in [(None, &all[..]), (Some("USER"), &all[1..4]), (Some("_"), &all[..1])] {
        let found = walk(async |page| lab.people(search, page).await).await?;
        assert_eq!(Vec::from_iter(found.iter().map(|person| &person.name)), expected);
    }

    let key = lab.person("юзер").await?.unwrap().key;
    assert_eq!(lab.password_hash(key).await?, None);
    let changed = Person {
        key,
        display_name: "Ю".into(),
        roles: vec![],
        account: Some("u".into()),
        disabled: true,
        ..person("Юзер")
    };
    let mut write = lab.write().await?;
    write.change_person(key, |it| *it = changed.clone()).await?;
    write.set_password_hash(key, "hash").await?;
    write.commit().await?;
    assert_eq!((lab.person("ЮЗЕР").await?, lab.password_hash(key).await?), (Some(changed), Some("hash".into())));
    Ok(())
}

async fn a_shared_account_belongs_to_the_one_who_bears_its_name(lab: Lab) -> Result<()> {
    for (name, owner) in [("admin", "admin"), ("user2", "admin"), ("user1", "user1")] {
        lab.add(&Person { account: Some("user1".into()), ..person(name) }).await?;
        assert_eq!(lab.person_with_account("user1").await?.unwrap().name, owner);
    }
    assert_eq!(lab.person_with_account("USER1").await?, None);
    Ok(())
}

async fn a_credential_serves_only_its_own_kind_and_person(lab: Lab) -> Result<()> {
    let (user1, user2) = (lab.user("user1").await?, lab.user("user2").await?);
    let mut write = lab.write().await?;
    let token = write.add_credential(Token, user2.key, "script", "secret", Some(at(5))).await?;
    write.add_credential(Link, user2.key, "", "link", None).await?;
    write.mark_credential_used(token.id).await?;
    assert_eq!(write.count_credentials(Token, user2.key).await?, 1);
    assert!(write.remove_credential(Token, user1.key, token.id).await?.is_none());
    assert!(write.remove_credential(SignIn, user2.key, token.id).await?.is_none());
    write.commit().await?;

    let found = lab.credential(Token, "secret").await?.unwrap();
    assert_eq!((found.key, &found.person, found.expires_at), (token.id, &user2, Some(at(5))));
    assert!(found.created_at == token.created_at && found.used_at.is_some());
    assert!(lab.credential(SignIn, "secret").await?.is_none());
    assert_eq!(lab.credentials(Token, user2.key, &Paging::default()).await?.map(|token| token.name).items, ["script"]);

    let mut write = lab.write().await?;
    assert_eq!(write.remove_credential(Token, user2.key, token.id).await?.unwrap().name, "script");
    write.commit().await?;
    assert!(lab.credential(Token, "secret").await?.is_none());
    Ok(())
}

async fn old_sign_ins_are_cleared_away(lab: Lab) -> Result<()> {
    let user1 = lab.user("user1").await?.key;
    let (past, future) = (at(0), Timestamp::MAX);
    let mut write = lab.write().await?;
    write.add_credential(Token, user1, "", "token", Some(past)).await?;
    for (begun_before, used_before, left) in [(past, past, 2), (future, past, 0), (past, future, 0)] {
        for number in 0..3 {
            write.add_credential(SignIn, user1, "", &format!("{begun_before} {used_before} {number}"), None).await?;
        }
        write.trim_credentials(SignIn, user1, 2).await?;
        write.remove_expired_sign_ins(begun_before, used_before).await?;
        assert_eq!(write.count_credentials(SignIn, user1).await?, left);
    }
    assert_eq!(write.count_credentials(Token, user1).await?, 1);
    Ok(())
}

async fn particulars_are_kept_and_searched_and_go_with_their_person(lab: Lab) -> Result<()> {
    let key = lab.add(&Person { display_name: "Юзер One".into(), ..person("user1") }).await?.unwrap().key;
    let text = |it: &str| Some(it.to_owned());
    let stated = crate::store::people::Particulars {
        mail: text("First@example.test"),
        entry_id: text("id"),
        sso_subject: text("subject"),
        sso_grant: text("{}"),
        must_change_password: true,
        is_suspension: true,
        totp_key: text("KEY"),
        totp_step: Some(7),
    };
    let mut write = lab.write().await?;
    write.change_particulars(key, |it| *it = stated.clone()).await?;
    write.add_credential(Token, key, "", "token", Some(at(0))).await?;
    write.add_favourite(key, "main", "/data").await?;
    write.remove_expired_one_offs().await?;
    write.commit().await?;
    assert!(lab.people_with_particulars("юзер first@", &Paging::default()).await?.items[0].1 == stated);
    assert_eq!(lab.person_with_subject("subject").await?.unwrap().key, key);
    assert!(lab.credential(Token, "token").await?.is_some() && lab.failed_sign_ins("user1", 1).await?.is_empty());

    let mut write = lab.write().await?;
    write.remove_person(key).await?;
    write.commit().await?;
    assert!(lab.people(None, &Paging::default()).await?.items.is_empty());
    assert!(lab.person_with_subject("subject").await?.is_none() && lab.credential(Token, "token").await?.is_none());
    assert!(lab.favourites(key, "main").await?.is_empty());
    assert_ne!(lab.user("user1").await?.key, key);
    Ok(())
}
