//! What a person's entry says of them, in each server's dialect.

use jiff::{SignedDuration, Timestamp};

use super::connection::{Connection, Record};
use super::dn::Dn;
use super::{Directory, Result, ad};
use crate::model::person::Standing;
use crate::model::shorten;

const MAX_DISPLAY_NAME_CHARS: usize = 200;
const MAX_POLICIES: usize = 100;
pub(super) const DAY_SECONDS: i64 = 86_400;
/// As pwdAccountLockedTime, this disables an account.
pub(super) const LOCKED_FOR_GOOD: &str = "000001010000Z";
/// As shadowExpire, this keeps an account out of SSH too, where a key needs no password.
pub(super) const LONG_AGO: &str = "1";

const COMMON: &str = "objectClass cn displayName mail uidNumber gidNumber loginShell memberOf";
const OF_LDAP: &str = "entryUUID nsUniqueId homeDirectory pwdAccountLockedTime pwdChangedTime pwdReset \
    pwdPolicySubentry shadowExpire shadowFlag shadowLastChange shadowMax nsAccountLock krbPasswordExpiration krbPrincipalExpiration";
const OF_AD: &str = "objectGUID objectSid primaryGroupID adminCount userPrincipalName unixHomeDirectory pwdLastSet \
    userAccountControl accountExpires msDS-User-Account-Control-Computed msDS-UserPasswordExpiryTimeComputed";

#[derive(Clone, Debug)]
pub struct Profile {
    /// As the directory spells it, whatever was typed.
    pub name: String,
    pub display_name: String,
    pub mail: Option<String>,
    /// Differs for a new entry that has an old one's name.
    pub id: Option<String>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub home: Option<String>,
    pub shell: Option<String>,
    pub standing: Standing,
    pub(super) record: Record,
}

/// OpenLDAP's password policies, which say when a lock ends and when a password does.
#[derive(Default)]
pub(super) struct Policies {
    pub all: Vec<Record>,
    default: Option<Dn>,
}

impl Policies {
    /// A span that is zero has no end.
    fn span(&self, person: &Record, attribute: &str) -> Option<SignedDuration> {
        let wanted = person.text("pwdPolicySubentry").and_then(Dn::parse).or(self.default.clone())?;
        let policy = self.all.iter().find(|policy| Dn::parse(policy.dn()).as_ref() == Some(&wanted))?;
        policy.number(attribute).filter(|seconds| *seconds > 0).map(SignedDuration::from_secs)
    }
}

impl Connection<'_> {
    pub(super) async fn policies(&self) -> Result<Policies> {
        let config = &self.directory.config;
        if self.directory.is_ad() {
            return Ok(Policies::default());
        }
        let wanted = ["cn", "pwdMaxAge", "pwdLockoutDuration"];
        let mut all = self.search(&config.base_dn, "(objectClass=pwdPolicy)", &wanted, MAX_POLICIES).await?.items;
        let default = match &config.password_policy_dn {
            Some(dn) => {
                all.extend(self.read(dn, &wanted).await?);
                Dn::parse(dn)
            }
            None => all.iter().find(|it| all.len() == 1 || it.has("cn", "default")).and_then(|it| Dn::parse(it.dn())),
        };
        Ok(Policies { all, default })
    }
}

impl Directory {
    pub(super) fn profile_attributes(&self) -> Vec<&str> {
        let own = if self.is_ad() { OF_AD } else { OF_LDAP };
        COMMON.split(' ').chain(own.split(' ')).chain([self.login_attribute.as_str()]).collect()
    }

    /// An entry with several logins is still one person, known by the one in its DN or else by the first.
    pub(super) fn name_of<'a>(&self, person: &'a Record) -> Option<&'a String> {
        let (logins, dn) = (person.all(&self.login_attribute), Dn::parse(person.dn()));
        let is_in_dn = |login: &&String| dn.as_ref().is_some_and(|dn| dn.begins_with(&self.login_attribute, login));
        logins.iter().find(is_in_dn).or(logins.first())
    }

    /// None if the entry shows no login.
    pub(super) fn profile(&self, record: Record, policies: &Policies) -> Option<Profile> {
        let name = self.name_of(&record)?.clone();
        let text = |attribute| record.text(attribute).map(String::from);
        let guid = record.bytes("objectGUID").map(|guid| data_encoding::HEXLOWER.encode(guid));
        Some(Profile {
            display_name: shorten(
                record.text("displayName").or(record.text("cn")).unwrap_or(&name),
                MAX_DISPLAY_NAME_CHARS,
            ),
            name,
            mail: text("mail"),
            id: guid.or(text("entryUUID")).or(text("nsUniqueId")),
            uid: record.number("uidNumber"),
            gid: record.number("gidNumber"),
            home: text("homeDirectory").or(text("unixHomeDirectory")),
            shell: text("loginShell"),
            standing: if self.is_ad() { standing_in_ad(&record) } else { standing_in_ldap(&record, policies) },
            record,
        })
    }
}

/// FreeIPA shows everyone a second time for old clients, and keeps people who are not there yet, or no more.
pub(super) fn is_copy(record: &Record) -> bool {
    Dn::parse(record.dn()).is_some_and(|dn| dn.is_below("compat") || dn.is_below("provisioning"))
}

fn standing_in_ad(person: &Record) -> Standing {
    let has_bit = |attribute, bit: u32| person.number::<u32>(attribute).is_some_and(|bits| bits & bit != 0);
    let time = |attribute| person.number(attribute).and_then(ad::time);
    Standing {
        locked: has_bit("msDS-User-Account-Control-Computed", ad::LOCKED),
        disabled: has_bit("userAccountControl", ad::DISABLED),
        must_change_password: person.has("pwdLastSet", "0"),
        password_expires_at: time("msDS-UserPasswordExpiryTimeComputed"),
        account_expires_at: time("accountExpires"),
    }
}

fn standing_in_ldap(person: &Record, policies: &Policies) -> Standing {
    let now = Timestamp::now();
    let time = |attribute| person.text(attribute).and_then(read_time);
    let end_of = |start, span| time(start)?.checked_add(policies.span(person, span)?).ok();
    let is_locked_for_good = person.has("pwdAccountLockedTime", LOCKED_FOR_GOOD);
    let lock_has_ended = end_of("pwdAccountLockedTime", "pwdLockoutDuration").is_some_and(|end| end <= now);
    let days = |attribute, least| person.number::<i32>(attribute).filter(|days| *days >= least).map(i64::from);
    let date = |day| Timestamp::from_second(day * DAY_SECONDS).ok();
    let shadow_end = days("shadowExpire", 2).and_then(date);
    // 99999 is the customary "never".
    let longest = days("shadowMax", 1).filter(|days| *days < 99_999);
    let aged_at = days("shadowLastChange", 1).zip(longest).and_then(|(changed, longest)| date(changed + longest));
    let unenforced_end = time("krbPasswordExpiration").or(aged_at);
    Standing {
        locked: person.text("pwdAccountLockedTime").is_some() && !is_locked_for_good && !lock_has_ended,
        disabled: is_locked_for_good || person.has("shadowExpire", LONG_AGO) || person.has("nsAccountLock", "TRUE"),
        // The server itself heeds neither Kerberos's fields nor the shadow ones, and leaves them to its clients.
        must_change_password: person.has("pwdReset", "TRUE")
            || person.has("shadowLastChange", "0")
            || unenforced_end.is_some_and(|end| end <= now),
        password_expires_at: unenforced_end.or(end_of("pwdChangedTime", "pwdMaxAge")),
        account_expires_at: time("krbPrincipalExpiration").or(shadow_end),
    }
}

/// A GeneralizedTime, which servers write in UTC.
fn read_time(text: &str) -> Option<Timestamp> {
    let time = jiff::civil::DateTime::strptime("%Y%m%d%H%M%S", text.get(..14)?).ok()?;
    jiff::tz::Offset::UTC.to_timestamp(time).ok()
}

pub(super) fn write_time(time: Timestamp) -> String {
    time.strftime("%Y%m%d%H%M%SZ").to_string()
}
