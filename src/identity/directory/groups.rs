//! Groups and their members. RFC 2307 lets no entry be both a POSIX group and a group of DNs, so many sites keep two
//! of one name. Here they are one group, and a change is made to both.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use ldap3::ldap_escape;

use super::connection::{Connection, Found, Record, code, done, insert, remove, replace};
use super::dn::Dn;
use super::membership::{group_name, lists};
use super::profile::{Profile, is_copy};
use super::{Directory, Fault, Result};
use crate::model::person::{Group, Member, Role};

const MAX_FOUND: usize = 1000;
const MAX_MEMBERS: usize = 1000;
const MAX_TWINS: usize = 10;
const DESCRIBING: [&str; 5] = ["objectClass", "cn", "sAMAccountName", "gidNumber", "description"];

impl Directory {
    fn group_filter(&self) -> (&'static str, &'static str) {
        let of_ldap = "(|(objectClass=posixGroup)(objectClass=groupOfNames)(objectClass=groupOfUniqueNames)(objectClass=groupOfMembers))";
        if self.is_ad() { ("(objectClass=group)", "sAMAccountName") } else { (of_ldap, "cn") }
    }

    /// The roles that the settings give to a group of this name.
    pub fn roles_of_group(&self, name: &str) -> Vec<Role> {
        let names_it = |stated: &String| {
            Dn::parse(stated)
                .map_or(stated.trim().to_lowercase() == name.to_lowercase(), |dn| dn.begins_with("cn", name))
        };
        Role::ALL.iter().copied().filter(|role| self.roles.groups(*role).iter().any(names_it)).collect()
    }

    fn described(&self, twins: &[Record]) -> Option<Group> {
        let name = group_name(twins.first()?).to_owned();
        Some(Group {
            gid: twins.iter().find_map(|it| it.number("gidNumber")),
            description: twins.iter().find_map(|it| it.text("description")).unwrap_or_default().into(),
            roles: self.roles_of_group(&name),
            name,
        })
    }
}

impl Connection<'_> {
    pub async fn search_groups(&self, text: &str) -> Result<Found<Group>> {
        let (groups, naming) = self.directory.group_filter();
        let holding = if text.is_empty() { String::new() } else { format!("({naming}=*{}*)", ldap_escape(text)) };
        let filter = format!("(&{groups}{holding})");
        let found = self.search(self.directory.group_base(), &filter, &DESCRIBING, MAX_FOUND).await?;
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for group in found.items.into_iter().filter(|it| !is_copy(it)) {
            by_name.entry(group_name(&group).to_lowercase()).or_default().push(group);
        }
        let items = by_name.values().filter_map(|twins| self.directory.described(twins)).collect();
        Ok(Found { items, is_partial: found.is_partial })
    }

    /// By name or by DN.
    pub async fn group(&self, name: &str) -> Result<Option<Group>> {
        Ok(self.directory.described(&self.twins(name).await?))
    }

    pub(super) async fn twins(&self, name: &str) -> Result<Vec<Record>> {
        if Dn::parse(name).is_some() {
            return Ok(Vec::from_iter(self.read(name, &DESCRIBING).await?));
        }
        let (groups, naming) = self.directory.group_filter();
        let filter = format!("(&{groups}({naming}={}))", ldap_escape(name));
        let found = self.search(self.directory.group_base(), &filter, &DESCRIBING, MAX_TWINS).await?;
        Ok(found.items.into_iter().filter(|it| !is_copy(it)).collect())
    }

    /// Those that the group lists itself, sorted.
    pub async fn members(&self, name: &str) -> Result<Found<Member>> {
        let directory = self.directory;
        let (mut members, mut is_partial) = (BTreeSet::new(), false);
        let wanted = ["objectClass", "cn", "sAMAccountName", &directory.login_attribute];
        let member = |record: &Record| match directory.name_of(record).filter(|_| !record.has("objectClass", "group")) {
            Some(login) => Member { is_group: false, name: login.clone() },
            None => Member { is_group: true, name: group_name(record).into() },
        };
        for group in self.twins(name).await? {
            // One search names most, where the server keeps memberOf. Active Directory shows long lists no other way.
            let pointing = format!("(memberOf={})", ldap_escape(group.dn()));
            let base = if directory.is_ad() { directory.group_base() } else { &directory.config.base_dn };
            let known = self.search(base, &pointing, &wanted, MAX_MEMBERS).await?;
            is_partial |= known.is_partial;
            if directory.is_ad() {
                members.extend(known.items.iter().map(member));
                continue;
            }
            let Some(group) = self.read(group.dn(), &["member", "uniqueMember", "memberUid"]).await? else { continue };
            members.extend(group.all("memberUid").iter().map(|name| Member { is_group: false, name: name.clone() }));
            let listed = [group.all("member"), group.all("uniqueMember")].concat();
            let mut unnamed: HashSet<_> = listed.iter().filter_map(|dn| Dn::parse(dn)).collect();
            // In FreeIPA, memberOf also points from the members of members.
            members.extend(
                known.items.iter().filter(|it| Dn::parse(it.dn()).is_some_and(|dn| unnamed.remove(&dn))).map(member),
            );
            let rest: Vec<_> =
                listed.iter().filter(|dn| Dn::parse(dn).is_some_and(|dn| unnamed.contains(&dn))).collect();
            is_partial |= rest.len() > MAX_MEMBERS;
            for dn in rest.into_iter().take(MAX_MEMBERS) {
                members.extend(self.read(dn, &wanted).await?.as_ref().map(member));
            }
        }
        is_partial |= members.len() > MAX_MEMBERS;
        Ok(Found { items: members.into_iter().take(MAX_MEMBERS).collect(), is_partial })
    }

    /// It is no fault if that is so already.
    pub async fn set_member(&self, group: &str, person: &Profile, is_member: bool) -> Result<()> {
        for group in self.existing(group).await? {
            self.set_member_of(&group, person, is_member).await?;
        }
        Ok(())
    }

    async fn set_member_of(&self, group: &Record, person: &Profile, is_member: bool) -> Result<()> {
        let (class, dn) = (|class| group.has("objectClass", class), person.record.dn());
        let mut ways = Vec::new();
        ways.extend((class("group") || class("groupOfNames") || class("groupOfMembers")).then_some(("member", dn)));
        ways.extend(class("groupOfUniqueNames").then_some(("uniqueMember", dn)));
        if class("posixGroup") && (ways.is_empty() || !is_member) {
            ways.push(("memberUid", &person.name));
        }
        let what = format!("change the members of {}", group_name(group));
        for (attribute, value) in ways {
            let change = if is_member { insert(attribute, value) } else { remove(attribute, value) };
            let answer = self.modify(group.dn(), vec![change.clone()]).await?;
            match answer.rc {
                code::VALUE_EXISTS | code::ALREADY_EXISTS | code::NO_SUCH_ATTRIBUTE => {}
                // Active Directory's ERROR_MEMBER_NOT_IN_ALIAS, and Samba's words for a member who has left before.
                code::UNWILLING if answer.text.starts_with("00000561") || answer.text.contains("already deleted") => {}
                // The class demands a member. By custom, the empty DN stands for none.
                code::CLASS_VIOLATION if !is_member => {
                    done(&what, self.modify(group.dn(), vec![insert(attribute, ""), change]).await?)?;
                }
                _ => done(&what, answer)?,
            }
        }
        Ok(())
    }

    /// Or the next person of that name would be in them.
    pub(super) async fn leave_all_groups(&self, person: &Profile) -> Result<()> {
        let filter = format!("(|{}(memberUid={}))", lists(person.record.dn()), ldap_escape(&person.name));
        for group in self.search(self.directory.group_base(), &filter, &DESCRIBING, MAX_FOUND).await?.items {
            self.set_member_of(&group, person, false).await?;
        }
        Ok(())
    }

    pub async fn describe_group(&self, name: &str, description: &str) -> Result<()> {
        for group in self.existing(name).await? {
            done(&format!("change {name}"), self.modify(group.dn(), vec![replace("description", description)]).await?)?;
        }
        Ok(())
    }

    pub async fn delete_group(&self, group: &Group) -> Result<()> {
        if let Some(holder) = self.holder_of_primary(group).await? {
            return Err(Fault::Refused(format!("{} is the primary group of {holder}, so it stays.", group.name)));
        }
        for group in self.existing(&group.name).await? {
            self.delete(group.dn()).await?;
        }
        Ok(())
    }

    pub(super) async fn holder_of_primary(&self, group: &Group) -> Result<Option<String>> {
        let (directory, Some(gid)) = (self.directory, group.gid) else { return Ok(None) };
        let filter = format!("(&{}(gidNumber={gid}))", directory.user_filter);
        let holders = self.search(&directory.config.base_dn, &filter, &[&directory.login_attribute], 1).await?.items;
        Ok(holders.first().and_then(|holder| directory.name_of(holder)).cloned())
    }

    async fn existing(&self, name: &str) -> Result<Vec<Record>> {
        let twins = Some(self.twins(name).await?).filter(|twins| !twins.is_empty());
        twins.ok_or_else(|| Fault::Refused(format!("The directory has no group {name:?}.")))
    }
}
