//! Making, changing and deleting people, and making groups. A new entry is shaped like those that are there.

use ldap3::dn_escape;

use super::connection::{Connection, Record, done, replace};
use super::dn::{Dn, parent};
use super::profile::{Profile, is_copy};
use super::{Fault, Result, ad};
use crate::model::Invalid;

const NUMBERS_PER_SEARCH: usize = 10_000;
const SAMPLES: usize = 20;
/// Linux takes these for "nobody" and for an error.
const RESERVED_IDS: std::ops::RangeInclusive<u32> = 65_534..=65_535;
const MAX_AD_LOGIN_CHARS: usize = 20;

#[derive(Clone, Copy)]
pub struct Newcomer<'a> {
    pub name: &'a str,
    pub display_name: &'a str,
    pub mail: &'a str,
    /// Their uid and, unless the site has a primary group for all, their gid.
    pub number: u32,
    pub password: &'a str,
    pub is_temporary: bool,
}

/// What is none stays as it is.
pub struct Details<'a> {
    pub display_name: Option<&'a str>,
    pub mail: Option<&'a str>,
    pub shell: Option<&'a str>,
}

/// Where new entries go, and what they are made of.
pub(super) struct Layout {
    pub people_dn: String,
    pub naming_attribute: String,
    pub groups_dn: String,
    pub group_classes: Vec<&'static str>,
}

impl Connection<'_> {
    /// A number above `last_used`, and above every uid and gid in the site's range.
    pub async fn free_number(&self, last_used: u32) -> Result<u32> {
        let (first, last) = (self.directory.config.new.first_id, self.directory.config.new.last_id);
        let mut next = first.max(last_used + 1);
        loop {
            next = if RESERVED_IDS.contains(&next) { RESERVED_IDS.end() + 1 } else { next };
            if next > last {
                return Err(Fault::Refused(format!(
                    "All numbers up to directory.new.last_id ({last}) have been used."
                )));
            }
            // Equality too, for a schema that gives these numbers no order.
            let from = |it| format!("({it}={next})(&({it}>={next})({it}<={last}))");
            let taken = self.numbered(&format!("(|{}{})", from("uidNumber"), from("gidNumber"))).await?;
            let numbers = taken.iter().flat_map(|it| [it.number::<u32>("uidNumber"), it.number("gidNumber")]).flatten();
            match numbers.filter(|number| (next..=last).contains(number)).max() {
                Some(highest) => next = highest + 1,
                None => return Ok(next),
            }
        }
    }

    async fn numbered(&self, filter: &str) -> Result<Vec<Record>> {
        let (wanted, people, groups) =
            (["uidNumber", "gidNumber"], &self.directory.config.base_dn, self.directory.group_base());
        let mut found = self.search(groups, filter, &wanted, NUMBERS_PER_SEARCH).await?.items;
        if people != groups {
            found.extend(self.search(people, filter, &wanted, NUMBERS_PER_SEARCH).await?.items);
        }
        Ok(found)
    }

    /// Another tool may have taken the same number in the same moment.
    async fn check_alone(&self, dn: &str, filter: &str) -> Result<()> {
        match self.numbered(filter).await?.iter().find(|it| !is_copy(it) && Dn::parse(it.dn()) != Dn::parse(dn)) {
            Some(other) => Err(Fault::Refused(format!("{} took the same number just now. Try again.", other.dn()))),
            None => Ok(()),
        }
    }

    /// What can be known before anything is written.
    pub async fn check_new_login(&self, name: &str) -> Result<()> {
        let directory = self.directory;
        let why = if directory.is_ad() && name.len() > MAX_AD_LOGIN_CHARS {
            format!("A login in Active Directory has at most {MAX_AD_LOGIN_CHARS} characters.")
        } else if !directory.roles_of_group(name).is_empty() || !self.twins(name).await?.is_empty() {
            format!("A group is named {name} already.")
        } else {
            return Ok(());
        };
        Err(Invalid::new("name", why).into())
    }

    /// All or nothing. Gives false if the password is temporary and the directory has no way to demand a change.
    pub async fn add_person(&self, new: &Newcomer<'_>) -> Result<bool> {
        let mut made = Vec::new();
        let outcome = self.add_entries(new, &mut made).await;
        if outcome.is_err() {
            self.take_back(&made).await;
        }
        outcome
    }

    async fn take_back(&self, made: &[String]) {
        for dn in made {
            if let Err(fault) = self.delete(dn).await {
                tracing::error!("{dn} is left half made: {fault}");
            }
        }
    }

    async fn add_entries(&self, new: &Newcomer<'_>, made: &mut Vec<String>) -> Result<bool> {
        let (directory, layout) = (self.directory, self.layout().await?);
        let (site, Newcomer { name, number, .. }) = (&directory.config.new, *new);
        let gid = match &site.primary_group {
            Some(group) => self.group(group).await?.and_then(|it| it.gid).ok_or_else(|| {
                Fault::Refused(format!("directory.new.primary_group names {group:?}, which is no group with a gid."))
            })?,
            None => number,
        };
        let dn = format!("{}={},{}", layout.naming_attribute, dn_escape(name), layout.people_dn);
        let (uid, gid, home) =
            (number.to_string(), gid.to_string(), format!("{}/{name}", site.home_base.trim_end_matches('/')));
        let full_name = if new.display_name.is_empty() { name } else { new.display_name };
        let is_named_by_cn = layout.naming_attribute.eq_ignore_ascii_case("cn");
        let (principal, control) = (format!("{name}@{}", directory.realm), ad::NORMAL_ACCOUNT.to_string());
        let mut values = vec![
            ("uid", name),
            ("cn", if is_named_by_cn { name } else { full_name }),
            ("sn", full_name.rsplit(' ').next().unwrap_or(name)),
            ("displayName", full_name),
            ("gecos", gecos(full_name)),
            ("mail", new.mail),
            ("uidNumber", &uid),
            ("gidNumber", &gid),
            ("loginShell", &site.shell),
        ];
        let classes: &[_] = if directory.is_ad() {
            values.extend([("sAMAccountName", name), ("userPrincipalName", &principal), ("unixHomeDirectory", &home)]);
            values.extend([("userAccountControl", &*control), ("pwdLastSet", if new.is_temporary { "0" } else { "" })]);
            &["user"]
        } else {
            values.push(("homeDirectory", &home));
            &["inetOrgPerson", "posixAccount", "shadowAccount"]
        };
        if values.iter().all(|(attribute, _)| !attribute.eq_ignore_ascii_case(&directory.login_attribute)) {
            values.push((&directory.login_attribute, name));
        }
        let password = if directory.is_ad() { ad::password(new.password) } else { Vec::new() };
        let values: Vec<_> =
            values.iter().map(|(name, it)| (*name, it.as_bytes())).chain([("unicodePwd", &*password)]).collect();
        match self.add(&dn, classes, &values).await? {
            answer if answer.text.starts_with("0000052D") => self.judged(answer).await?,
            answer => done(&format!("add {dn}"), answer)?,
        }
        made.push(dn.clone());
        self.check_alone(&dn, &format!("(uidNumber={number})")).await?;
        // There a group cannot have a person's name.
        if directory.is_ad() {
            return Ok(true);
        }
        if site.primary_group.is_none() {
            self.add_group_entry(&layout, name, "", number, made).await?;
        }
        self.set_ldap_password(&dn, new.password, new.is_temporary).await
    }

    pub async fn add_group(&self, name: &str, description: &str, gid: u32) -> Result<()> {
        let mut made = Vec::new();
        let outcome = self.add_group_entry(&self.layout().await?, name, description, gid, &mut made).await;
        if outcome.is_err() {
            self.take_back(&made).await;
        }
        outcome
    }

    async fn add_group_entry(
        &self,
        layout: &Layout,
        name: &str,
        about: &str,
        gid: u32,
        made: &mut Vec<String>,
    ) -> Result<()> {
        let (dn, number) = (format!("cn={},{}", dn_escape(name), layout.groups_dn), gid.to_string());
        // A groupOfNames must have a member, so it begins with itself.
        let member = if layout.group_classes.contains(&"groupOfNames") { dn.as_str() } else { "" };
        let account = if self.directory.is_ad() { name } else { "" };
        let values = [
            ("cn", name),
            ("gidNumber", &number),
            ("description", about),
            ("member", member),
            ("sAMAccountName", account),
        ];
        let values = values.map(|(name, value)| (name, value.as_bytes()));
        done(&format!("add {dn}"), self.add(&dn, &layout.group_classes, &values).await?)?;
        made.push(dn.clone());
        if !member.is_empty() {
            let none = ldap3::Mod::Replace(b"member".to_vec(), [Vec::new()].into());
            done(&format!("add {dn}"), self.modify(&dn, vec![none]).await?)?;
        }
        self.check_alone(&dn, &format!("(&(gidNumber={gid})(!(uidNumber=*)))")).await
    }

    pub async fn change_details(&self, person: &Profile, details: &Details<'_>) -> Result<()> {
        let mut changes = Vec::new();
        if let Some(name) = details.display_name.filter(|name| *name != person.display_name) {
            changes.push(replace("displayName", name));
            let has_gecos = self.directory.is_ad() || person.record.has("objectClass", "posixAccount");
            changes.extend(has_gecos.then(|| replace("gecos", gecos(name))));
        }
        for (attribute, new, old) in
            [("mail", details.mail, &person.mail), ("loginShell", details.shell, &person.shell)]
        {
            changes.extend(
                new.filter(|new| *new != old.as_deref().unwrap_or_default()).map(|new| replace(attribute, new)),
            );
        }
        if changes.is_empty() {
            return Ok(());
        }
        done(&format!("change {}", person.name), self.modify(person.record.dn(), changes).await?)
    }

    /// With their memberships, and the group that was theirs alone.
    pub async fn delete_person(&self, person: &Profile) -> Result<()> {
        self.refuse_service_account(person)?;
        if self.directory.is_ad() {
            return self.delete(person.record.dn()).await;
        }
        self.leave_all_groups(person).await?;
        self.delete(person.record.dn()).await?;
        if let Some(own) = self.group(&person.name).await?.filter(|it| it.gid.is_some() && it.gid == person.gid)
            && self.members(&own.name).await?.items.is_empty()
            && self.holder_of_primary(&own).await?.is_none()
        {
            self.delete_group(&own).await?;
        }
        Ok(())
    }

    pub(super) async fn layout(&self) -> Result<Layout> {
        let (directory, site) = (self.directory, &self.directory.config.new);
        let (base, group_base) = (directory.config.base_dn.as_str(), directory.group_base());
        let (mut people, mut groups) = (Vec::new(), Vec::new());
        if !directory.is_ad() {
            people = self.search(base, "(objectClass=posixAccount)", &["uid", "objectClass"], SAMPLES).await?.items;
            groups = self.search(group_base, "(objectClass=posixGroup)", &["1.1"], SAMPLES).await?.items;
        }
        if people.iter().any(|it| it.has("objectClass", "ipaObject")) {
            return Err(Fault::Refused("People and groups of FreeIPA are made with its own tools.".into()));
        }
        let is_named_by_cn =
            |it: &Record| Dn::parse(it.dn()).zip(it.text("uid")).is_some_and(|(dn, uid)| dn.begins_with("cn", uid));
        let group_classes = self.group_classes().await?;
        // Oracle's stack, which has this class, names people by cn, and its own tools find them no other way.
        let by_cn = if people.is_empty() {
            group_classes.contains(&"groupOfMembers")
        } else {
            people.iter().any(is_named_by_cn)
        };
        let naming = if by_cn || directory.is_ad() { "cn" } else { "uid" };
        Ok(Layout {
            people_dn: self.place(&site.people_dn, &people, &["ou=People", "ou=Users", "cn=Users"], base).await?,
            naming_attribute: site.naming_attribute.as_deref().unwrap_or(naming).into(),
            groups_dn: self.place(&site.groups_dn, &groups, &["ou=Groups", "ou=Group", "cn=Users"], group_base).await?,
            group_classes,
        })
    }

    /// The stated container, or that of most samples, or the first usual one that exists, or the base itself.
    async fn place(&self, stated: &Option<String>, samples: &[Record], usual: &[&str], base: &str) -> Result<String> {
        let parents: Vec<_> = samples.iter().filter(|it| !is_copy(it)).filter_map(|it| parent(it.dn())).collect();
        let commonest = parents.iter().copied().max_by_key(|one| parents.iter().filter(|other| *other == one).count());
        if let Some(dn) = stated.as_deref().or(commonest) {
            return Ok(dn.into());
        }
        for container in usual {
            if let Some(found) = self.read(&format!("{container},{base}"), &["1.1"]).await? {
                return Ok(found.dn().into());
            }
        }
        Ok(base.into())
    }

    /// In RFC 2307bis, posixGroup is only added to a group of DNs.
    async fn group_classes(&self) -> Result<Vec<&'static str>> {
        if self.directory.is_ad() {
            return Ok(vec!["group"]);
        }
        let server = self.read("", &["subschemaSubentry"]).await?;
        let schema = server.as_ref().and_then(|it| it.text("subschemaSubentry")).unwrap_or("cn=Subschema");
        let schema = self.read(schema, &["objectClasses"]).await?;
        let class = |name| {
            schema.iter().flat_map(|it| it.all("objectClasses")).find(|it| it.contains(&format!("NAME '{name}'")))
        };
        Ok(match (class("posixGroup").is_some_and(|it| it.contains("AUXILIARY")), class("groupOfMembers")) {
            (false, _) => vec!["posixGroup"],
            (true, Some(_)) => vec!["groupOfMembers", "posixGroup"],
            (true, None) => vec!["groupOfNames", "posixGroup"],
        })
    }
}

/// The attribute takes only ASCII, and becomes a field of a line that colons divide. Without it, systems show `cn`.
fn gecos(name: &str) -> &str {
    if name.is_ascii() && !name.contains(':') { name } else { "" }
}
