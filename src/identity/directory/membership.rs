//! The groups that a person is in, at any depth, and what follows from them.

use std::collections::HashMap;

use ldap3::ldap_escape;

use super::connection::{Connection, Record};
use super::dn::Dn;
use super::profile::{Profile, is_copy};
use super::{Entry, Result, ad};
use crate::model::person::bare_login;

/// Beyond this the portal gives no answer, because a part of the list could hide a group that protects them.
const MAX_GROUPS: usize = 5000;
const GROUPS_PER_SEARCH: usize = 50;
/// Who administers FreeIPA, 389 Directory Server and, by custom, OpenLDAP.
const ADMINISTRATORS: [&str; 5] = ["admins", "trust admins", "Directory Administrators", "ldap-admins", "ldapadmins"];

struct Held {
    name: String,
    administers: bool,
}

/// Active Directory's `cn` is unique only within one container.
pub(super) fn group_name(group: &Record) -> &str {
    group.text("sAMAccountName").or(group.text("cn")).unwrap_or(group.dn())
}

/// Conditions, any of which says that a group lists the entry itself.
pub(super) fn lists(dn: &str) -> String {
    format!("(member={0})(uniqueMember={0})", ldap_escape(dn))
}

impl Connection<'_> {
    pub(super) async fn with_groups(&self, profile: Profile) -> Result<Entry> {
        let (directory, held) = (self.directory, self.groups_of(&profile).await?);
        let holds = |group: &str| match Dn::parse(group) {
            Some(dn) => held.contains_key(&dn),
            None => held.values().any(|it| it.name.to_lowercase() == group.trim().to_lowercase()),
        };
        let mut protected = directory.config.protected_groups.iter().map(String::as_str).chain(ADMINISTRATORS);
        let administered = held.values().filter(|it| it.administers).map(|it| it.name.as_str()).min();
        let protection = match administered.or_else(|| protected.find(|group| holds(group))) {
            Some(group) => Some(format!("is in the protected group {group}")),
            None if profile.record.has("adminCount", "1") => Some("is marked as an administrator of the domain".into()),
            None => self.is_service_account(&profile).then(|| "is the portal's own account".into()),
        };
        let mut groups: Vec<_> = held.values().map(|it| it.name.clone()).collect();
        groups.sort_by_key(|name| name.to_lowercase());
        groups.dedup();
        Ok(Entry { roles: directory.roles.of_member(holds), groups, protection, profile })
    }

    pub(super) fn is_service_account(&self, profile: &Profile) -> bool {
        self.directory.config.bind_dn.as_ref().is_some_and(|ours| match Dn::parse(ours) {
            Some(dn) => Some(dn) == Dn::parse(profile.record.dn()),
            None => {
                profile.record.has("userPrincipalName", ours) || bare_login(ours).eq_ignore_ascii_case(&profile.name)
            }
        })
    }

    /// One search for each level, so that every server is asked the same way, and groups that hold each other end it.
    async fn groups_of(&self, profile: &Profile) -> Result<HashMap<Dn, Held>> {
        let person = &profile.record;
        let mut conditions = vec![lists(person.dn()) + &self.lists_otherwise(profile)];
        let (mut held, mut only_named) = (HashMap::new(), person.all("memberOf").to_vec());
        while !conditions.is_empty() {
            let batch: String = conditions.drain(..conditions.len().min(GROUPS_PER_SEARCH)).collect();
            let wanted = ["cn", "sAMAccountName", "objectSid", "memberOf"];
            let found = self.search(self.directory.group_base(), &format!("(|{batch})"), &wanted, MAX_GROUPS).await?;
            if found.is_partial || held.len() > MAX_GROUPS {
                return Err(super::Fault::Refused(format!("{} is in more groups than can be listed.", profile.name)));
            }
            for group in found.items.iter().filter(|it| !is_copy(it)) {
                let Some(dn) = Dn::parse(group.dn()) else { continue };
                let administers = group.bytes("objectSid").is_some_and(ad::administers);
                if held.insert(dn, Held { name: group_name(group).into(), administers }).is_none() {
                    conditions.push(lists(group.dn()));
                    only_named.extend_from_slice(group.all("memberOf"));
                }
            }
        }
        // Groups that the portal may not read, or that are outside its search.
        for dn in only_named.iter().filter_map(|dn| Dn::parse(dn)) {
            // FreeIPA lists roles, privileges and rules here too, whose names are not those of groups.
            let is_other = ["pbac", "roles"].iter().any(|container| dn.is_below(container));
            if let Some(name) = dn.own("cn").filter(|_| !is_other).map(String::from) {
                held.entry(dn).or_insert(Held { name, administers: false });
            }
        }
        Ok(held)
    }

    /// By login, and as the primary group.
    fn lists_otherwise(&self, profile: &Profile) -> String {
        let person = &profile.record;
        if self.directory.is_ad() {
            let primary = person.bytes("objectSid").zip(person.number("primaryGroupID"));
            return primary.and_then(|(sid, rid)| ad::sibling(sid, rid)).unwrap_or_default();
        }
        let primary = profile.gid.map(|gid| format!("(gidNumber={gid})")).unwrap_or_default();
        format!("(&(objectClass=posixGroup)(|(memberUid={}){primary}))", ldap_escape(&profile.name))
    }
}
