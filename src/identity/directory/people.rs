//! Finding people: one by their login, or many for the help desk.

use jiff::{SignedDuration, Timestamp};
use ldap3::ldap_escape;

use super::connection::{Connection, Found};
use super::dn::Dn;
use super::profile::{DAY_SECONDS, LOCKED_FOR_GOOD, Policies, Profile, is_copy, write_time};
use super::{Result, ad};
use crate::model::person::{EXPIRING_SOON, Role, bare_login};

const MAX_LOGIN_BYTES: usize = 256;
const MAX_FOUND: usize = 1000;
const MAX_SEARCH_WORDS: usize = 5;
/// OpenLDAP's index finds nothing shorter than this in the middle of a value.
const SHORTEST_INNER_TEXT: usize = 4;

/// A person, with all that follows from their groups.
#[derive(Clone, Debug)]
pub struct Entry {
    pub profile: Profile,
    /// Also through other groups, and their primary one.
    pub groups: Vec<String>,
    /// Empty if they are in no group that may use the portal.
    pub roles: Vec<Role>,
    /// Why the help desk may not act on them, such as `is in Domain Admins`.
    pub protection: Option<String>,
}

impl Connection<'_> {
    /// `user`, `DOMAIN\user` or `user@realm`, in any letter case.
    pub async fn find(&self, typed: &str) -> Result<Option<Entry>> {
        match self.find_profile(typed).await? {
            Some(profile) => self.with_groups(profile).await.map(Some),
            None => Ok(None),
        }
    }

    pub async fn find_profile(&self, typed: &str) -> Result<Option<Profile>> {
        let (directory, typed) = (self.directory, typed.trim());
        let (attribute, bare) = (directory.login_attribute.as_str(), bare_login(typed));
        if bare.is_empty() || typed.len() > MAX_LOGIN_BYTES {
            return Ok(None);
        }
        let mut spellings = vec![(attribute, typed)];
        if bare != typed && self.is_in_our_domain(typed).await? {
            spellings.push((attribute, bare));
        }
        if directory.is_ad() && typed.contains('@') {
            spellings.push(("userPrincipalName", typed));
        }
        let any: String = spellings.iter().map(|(name, value)| format!("({name}={})", ldap_escape(*value))).collect();
        let filter = format!("(&{}(|{any}))", directory.user_filter);
        let found = self.search(&directory.config.base_dn, &filter, &directory.profile_attributes(), 4).await?;
        let mut found: Vec<_> = found.items.into_iter().filter(|record| !is_copy(record)).collect();
        if let [one, other, ..] = &found[..] {
            let (one, other) = (one.dn(), other.dn());
            tracing::error!(
                "two entries have the login {typed:?}: {one} and {other}; narrow directory.base_dn or directory.user_filter"
            );
            let why = format!("Two entries of the directory have the login {typed}. The head's log names them.");
            return Err(super::Fault::Refused(why));
        }
        let Some(record) = found.pop() else { return Ok(None) };
        let unreadable = self.unavailable(&format!("it does not let the portal read {attribute} of {}", record.dn()));
        let profile = directory.profile(record, &self.policies().await?).ok_or(unreadable)?;
        // Servers match look-alikes too, such as full-width letters. Each would bring its own allowance of tries.
        let is_spelled = |(name, value): &(&str, &str)| {
            profile.record.all(name).iter().any(|it| it.to_lowercase() == value.to_lowercase())
        };
        Ok(spellings.iter().any(is_spelled).then_some(profile))
    }

    async fn is_in_our_domain(&self, typed: &str) -> Result<bool> {
        let directory = self.directory;
        let Some((domain, _)) = typed.split_once('\\') else {
            return Ok(typed.rsplit_once('@').is_some_and(|(_, realm)| realm.eq_ignore_ascii_case(&directory.realm)));
        };
        let first_label = directory.realm.split('.').next().unwrap_or_default();
        if domain.eq_ignore_ascii_case(&directory.realm) || domain.eq_ignore_ascii_case(first_label) {
            return Ok(true);
        }
        // A domain's short name need not follow from its long one.
        let server = self.read("", &["configurationNamingContext"]).await?;
        let Some(settings) = server.as_ref().and_then(|it| it.text("configurationNamingContext")) else {
            return Ok(false);
        };
        let listed =
            self.read(&format!("CN={},CN=Partitions,{settings}", ldap3::dn_escape(domain)), &["nCName"]).await?;
        let root = listed.and_then(|it| Dn::parse(it.text("nCName")?));
        Ok(root.is_some() && root == Dn::parse(&directory.root_dn))
    }

    /// Those whose login, name or mail holds each word, and whoever has the whole text as a login.
    pub async fn search_people(&self, text: &str) -> Result<Found<Profile>> {
        let directory = self.directory;
        let login = &directory.login_attribute;
        let holds = |word: &str| {
            let (letters, word) = (word.chars().count(), ldap_escape(word));
            let within = |before| format!("(cn=*{before}{word}*)(displayName=*{before}{word}*)");
            let beginning = format!("({login}={word}*)(mail={word}*)(displayName={word}*)");
            // Only what an index serves. Active Directory's has only beginnings, where `anr` covers each part of a name.
            match letters {
                _ if directory.is_ad() => format!("(|{beginning}(anr={word}))"),
                SHORTEST_INNER_TEXT.. => format!("(|({login}=*{word}*)(mail=*{word}*){})", within("")),
                _ if letters + 1 == SHORTEST_INNER_TEXT => format!("(|{beginning}(cn={word}*){})", within(" ")),
                _ => format!("(|{beginning}(cn={word}*)(sn={word}*))"),
            }
        };
        let words: String = text.split_whitespace().take(MAX_SEARCH_WORDS).map(holds).collect();
        let whole = ldap_escape(text.trim());
        let filter = match directory.is_ad() && !whole.is_empty() {
            true => format!("(|(displayName={whole}*)(&{words}))"),
            false => words,
        };
        let mut found = self.profiles(&filter, &self.policies().await?).await?;
        if found.is_partial || bare_login(text) != text {
            let exact = self.find_profile(text).await?;
            found.items.extend(exact.filter(|exact| found.items.iter().all(|it| it.name != exact.name)));
        }
        Ok(found)
    }

    pub async fn locked_people(&self) -> Result<Found<Profile>> {
        let filter = match self.directory.is_ad() {
            true => "(lockoutTime>=1)".into(),
            false => format!("(pwdAccountLockedTime=*)(!(pwdAccountLockedTime={LOCKED_FOR_GOOD}))"),
        };
        let mut found = self.profiles(&filter, &self.policies().await?).await?;
        found.items.retain(|it| it.standing.locked);
        Ok(found)
    }

    /// Those whose password or account ends within [`EXPIRING_SOON`].
    pub async fn expiring_people(&self) -> Result<Found<Profile>> {
        let (now, policies) = (Timestamp::now(), self.policies().await?);
        let is_ad = self.directory.is_ad();
        let written = |time| if is_ad { ad::ticks(time).to_string() } else { write_time(time) };
        let soon = |attribute: &str, age_seconds: i64| {
            let start = now.checked_sub(SignedDuration::from_secs(age_seconds)).ok()?;
            Some(format!("(&({attribute}>={})({attribute}<={}))", written(start), written(start + EXPIRING_SOON)))
        };
        let mut any = Vec::new();
        if is_ad {
            let domain = self.read(&self.directory.root_dn, &["maxPwdAge"]).await?;
            let age = domain.and_then(|it| it.number::<i64>("maxPwdAge")).map(|ticks| ticks / -ad::TICKS_PER_SECOND);
            any.extend([soon("accountExpires", 0), age.and_then(|age| soon("pwdLastSet", age))]);
        } else {
            let ages = policies.all.iter().filter_map(|it| it.number("pwdMaxAge")).filter(|age| *age > 0);
            any.extend(ages.map(|age| soon("pwdChangedTime", age)));
            any.extend([soon("krbPasswordExpiration", 0), soon("krbPrincipalExpiration", 0)]);
            // The schema gives shadowExpire no order.
            let days = now.as_second() / DAY_SECONDS..=(now + EXPIRING_SOON).as_second() / DAY_SECONDS;
            let days: String = days.map(|day| format!("(shadowExpire={day})")).collect();
            any.push(Some(format!("(&(shadowExpire=*)(|{days}))")));
        }
        let filter = format!("(|{})", any.into_iter().flatten().collect::<String>());
        let mut found = self.profiles(&filter, &policies).await?;
        found.items.retain(|it| !it.standing.disabled && it.standing.expires_soon(now).is_some());
        Ok(found)
    }

    async fn profiles(&self, conditions: &str, policies: &Policies) -> Result<Found<Profile>> {
        let directory = self.directory;
        let filter = format!("(&{}{conditions})", directory.user_filter);
        let mut wanted = directory.profile_attributes();
        wanted.retain(|attribute| *attribute != "memberOf");
        let Found { items, is_partial } = self.search(&directory.config.base_dn, &filter, &wanted, MAX_FOUND).await?;
        let items = items.into_iter().filter(|it| !is_copy(it)).filter_map(|it| directory.profile(it, policies));
        Ok(Found { items: items.collect(), is_partial })
    }
}
