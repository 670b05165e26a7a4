//! Checking, changing and resetting passwords; unlocking and disabling.

use ldap3::LdapResult;
use ldap3::asn1::{StructureTag, TagClass, parse_tag};
use ldap3::controls::{Control, RawControl};
use ldap3::exop::PasswordModify;

use super::connection::{Connection, code, done, insert, remove, replace};
use super::profile::{DAY_SECONDS, LOCKED_FOR_GOOD, LONG_AGO, Profile};
use super::{Fault, Result, ad};
use crate::model::Invalid;

/// The control of draft-behera-ldap-password-policy. Without it, a password that must be changed looks like any other.
const PASSWORD_POLICY: &str = "1.3.6.1.4.1.42.2.27.8.5.1";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Accepted,
    Wrong,
    Locked,
    Disabled,
    AccountExpired,
    /// Right, and too old.
    Expired,
    /// Right, and set by someone else.
    MustChange,
}

impl Verdict {
    /// A sentence for the person.
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Accepted => "The password is right.",
            Self::Wrong => "The name or the password is wrong.",
            Self::Locked => "Your account is locked in the directory. Ask the help desk to unlock it.",
            Self::Disabled => "Your account is disabled in the directory. Ask an administrator.",
            Self::AccountExpired => "Your account has expired in the directory. Ask an administrator.",
            Self::Expired => "Your password has expired.",
            Self::MustChange => "Your password must be changed before you can sign in.",
        }
    }
}

impl Connection<'_> {
    pub async fn check_password(&self, person: &Profile, password: &str) -> Result<Verdict> {
        self.bind_as(person, password).await.map(|(verdict, _)| verdict)
    }

    /// Also gives their own connection, if the server let them in.
    async fn bind_as(&self, person: &Profile, password: &str) -> Result<(Verdict, Option<Self>)> {
        // LDAP lets a server take a name with no password for an anonymous bind, and call it a success.
        if password.is_empty() {
            return Ok((Verdict::Wrong, None));
        }
        let (own, dn) = (self.beside().await?, person.record.dn());
        let answer = own.in_time(own.ldap.clone().with_controls(policy_control()).simple_bind(dn, password)).await?;
        let said_by_ad = answer.text.split_once(", data ").and_then(|(_, rest)| rest.get(..3));
        let said = match (policy_error(&answer), said_by_ad, answer.rc) {
            (Some(0), ..) | (_, Some("532"), _) => Verdict::Expired,
            (Some(1), ..) | (_, Some("775"), _) => Verdict::Locked,
            (Some(2), ..) | (_, Some("773"), _) => Verdict::MustChange,
            (_, Some("533"), _) => Verdict::Disabled,
            (_, Some("701"), _) => Verdict::AccountExpired,
            (.., code::SUCCESS) if is_grace_login(&answer) => Verdict::Expired,
            (.., code::SUCCESS) => Verdict::Accepted,
            (None, None | Some("52e" | "525"), code::INVALID_CREDENTIALS | code::INAPPROPRIATE_AUTHENTICATION) => {
                Verdict::Wrong
            }
            (_, Some(rule), code::INVALID_CREDENTIALS) => {
                let cause = format!("The directory does not let you sign in from here, or at this time (code {rule}).");
                return Err(Fault::Refused(cause));
            }
            // As 389 Directory Server, and so FreeIPA, says it.
            (.., code::UNWILLING | code::CONSTRAINT_VIOLATION) => Verdict::Locked,
            _ => return Err(self.refusal(&format!("to check the password of {dn}"), &answer)),
        };
        let standing = &person.standing;
        let verdict = match said {
            Verdict::Wrong => said,
            _ if standing.disabled => Verdict::Disabled,
            _ if standing.account_has_expired() => Verdict::AccountExpired,
            Verdict::Accepted if standing.must_change_password => Verdict::MustChange,
            _ => said,
        };
        Ok((verdict, Some(own).filter(|_| answer.rc == code::SUCCESS)))
    }

    /// The person's own change, under all of the directory's rules. Any verdict but `Accepted` is on `old`.
    pub async fn change_password(&self, person: &Profile, old: &str, new: &str) -> Result<Verdict> {
        self.writer()?;
        let (verdict, own) = self.bind_as(person, old).await?;
        if !matches!(verdict, Verdict::Accepted | Verdict::Expired | Verdict::MustChange) {
            return Ok(verdict);
        }
        let dn = person.record.dn();
        if self.directory.is_ad() {
            // This form is a change, whoever sends it. Someone whose password must be changed cannot bind.
            let change = vec![remove("unicodePwd", ad::password(old)), insert("unicodePwd", ad::password(new))];
            return self.judged(self.modify(dn, change).await?).await.map(|()| Verdict::Accepted);
        }
        let by_themselves = match own {
            Some(own) => Some(own.modify_password(None, Some(old), new).await?),
            None => None,
        };
        match by_themselves.filter(|it| it.rc != code::INSUFFICIENT_ACCESS || policy_error(it).is_some()) {
            Some(answer) => {
                self.judged(answer).await?;
                // A server with no policy for them may leave the mark, and the portal would go on asking.
                if person.record.has("pwdReset", "TRUE") {
                    self.modify(dn, vec![replace("pwdReset", "")]).await?;
                }
                self.note_change(person).await?;
            }
            // An expired password cannot bind, and OpenLDAP's default rules let nobody write their own.
            None => _ = self.set_password(person, new, false).await?,
        }
        Ok(Verdict::Accepted)
    }

    /// Also unlocks. Gives false if the password is `temporary` and the directory has no way to demand a change.
    pub async fn set_password(&self, person: &Profile, new: &str, temporary: bool) -> Result<bool> {
        // In OpenLDAP, a new password would lift the lock that disables.
        refuse_disabled(person)?;
        self.refuse_service_account(person)?;
        let dn = person.record.dn();
        if self.directory.is_ad() {
            let mut changes = vec![replace("unicodePwd", ad::password(new)), replace("lockoutTime", "0")];
            changes.extend(temporary.then(|| replace("pwdLastSet", "0")));
            return self.judged(self.modify(dn, changes).await?).await.map(|()| true);
        }
        let is_demanded = self.set_ldap_password(dn, new, temporary).await?;
        self.note_change(person).await.map(|()| is_demanded)
    }

    /// The server leaves this date to whoever changes the password.
    async fn note_change(&self, person: &Profile) -> Result<()> {
        if person.record.text("shadowLastChange").is_some() {
            let today = jiff::Timestamp::now().as_second() / DAY_SECONDS;
            self.modify(person.record.dn(), vec![replace("shadowLastChange", today.to_string())]).await?;
        }
        Ok(())
    }

    pub(super) async fn set_ldap_password(&self, dn: &str, new: &str, temporary: bool) -> Result<bool> {
        self.judged(self.modify_password(Some(dn), None, new).await?).await?;
        // Whether the server sets this by itself depends on who reset the password.
        match self.modify(dn, vec![replace("pwdReset", if temporary { "TRUE" } else { "" })]).await? {
            answer if answer.rc == code::SUCCESS => Ok(true),
            _ => Ok(!temporary),
        }
    }

    /// By this operation the server hashes the password, which it may not do for a plain write.
    async fn modify_password(&self, user_id: Option<&str>, old_pass: Option<&str>, new: &str) -> Result<LdapResult> {
        let (mut ldap, request) = (self.writer()?, PasswordModify { user_id, old_pass, new_pass: Some(new) });
        Ok(self.in_time(ldap.with_controls(policy_control()).extended(request)).await?.1)
    }

    pub async fn unlock(&self, person: &Profile) -> Result<()> {
        refuse_disabled(person)?;
        let change =
            if self.directory.is_ad() { replace("lockoutTime", "0") } else { replace("pwdAccountLockedTime", "") };
        done(&format!("unlock {}", person.name), self.modify(person.record.dn(), vec![change]).await?)
    }

    pub async fn set_disabled(&self, person: &Profile, disabled: bool) -> Result<()> {
        let (record, what) =
            (&person.record, format!("{} {}", if disabled { "disable" } else { "enable" }, person.name));
        if person.standing.disabled == disabled {
            return Ok(());
        }
        self.refuse_service_account(person)?;
        if self.directory.is_ad() {
            let unreadable = || Fault::Refused("The directory does not let the portal read userAccountControl.".into());
            let bits = record.number::<u32>("userAccountControl").ok_or_else(unreadable)? ^ ad::DISABLED;
            return done(&what, self.modify(record.dn(), vec![replace("userAccountControl", bits.to_string())]).await?);
        }
        let mut changes = Vec::new();
        if disabled {
            changes
                .extend((!record.has("objectClass", "shadowAccount")).then(|| insert("objectClass", "shadowAccount")));
            // The account's own end waits in a field that nothing else uses.
            changes.extend(record.text("shadowExpire").map(|end| replace("shadowFlag", end)));
            changes.extend([replace("shadowExpire", LONG_AGO), replace("pwdAccountLockedTime", LOCKED_FOR_GOOD)]);
        } else {
            let marks =
                [("shadowExpire", LONG_AGO), ("pwdAccountLockedTime", LOCKED_FOR_GOOD), ("nsAccountLock", "TRUE")];
            changes.extend(
                marks.iter().filter(|(name, value)| record.has(name, value)).map(|(name, _)| replace(name, "")),
            );
            let own_end = record.text("shadowFlag").filter(|end| *end != "0" && record.has("shadowExpire", LONG_AGO));
            changes
                .extend(own_end.into_iter().flat_map(|end| [replace("shadowExpire", end), replace("shadowFlag", "")]));
        }
        let mut answer = self.modify(record.dn(), changes.clone()).await?;
        // A server without password policies knows no lock.
        if disabled && answer.rc == code::UNDEFINED_ATTRIBUTE {
            changes.pop();
            answer = self.modify(record.dn(), changes).await?;
        }
        done(&what, answer)
    }

    pub(super) fn refuse_service_account(&self, person: &Profile) -> Result<()> {
        match self.is_service_account(person) {
            true => Err(Fault::Refused(format!("{} is the account that the portal itself uses.", person.name))),
            false => Ok(()),
        }
    }

    /// Puts the refusal of a new password into plain words.
    pub(super) async fn judged(&self, answer: LdapResult) -> Result<()> {
        let why = match (policy_error(&answer), answer.rc) {
            (_, code::SUCCESS) => return Ok(()),
            (Some(3), _) => "The directory does not let you change your own password. Ask the help desk.".into(),
            (Some(5), _) => {
                "The directory finds this password too easy to guess. Choose a longer, more varied one.".into()
            }
            (Some(6), _) => "This password is too short for the directory. Choose a longer one.".into(),
            (Some(7), _) => "The password was changed a short time ago, and cannot be changed again yet.".into(),
            (Some(8), _) => "This password was used before. Choose a new one.".into(),
            (Some(9), _) => "This password is too long for the directory.".into(),
            _ if answer.text.starts_with("0000052D") => self.rules_of_ad().await?,
            (_, code::CONSTRAINT_VIOLATION) => format!("The directory refuses this password: {}.", answer.text.trim()),
            _ => return done("set the password", answer),
        };
        Err(Invalid::new("password", why).into())
    }

    /// Active Directory does not say which of its rules was broken.
    async fn rules_of_ad(&self) -> Result<String> {
        let wanted = ["minPwdLength", "pwdProperties", "pwdHistoryLength", "minPwdAge"];
        let domain = self.read(&self.directory.root_dn, &wanted).await?;
        let [length, properties, history, age] =
            wanted.map(|rule| domain.as_ref().and_then(|it| it.number::<i64>(rule)).unwrap_or(0));
        let mut rules = vec![format!("have at least {length} characters")];
        if properties & 1 != 0 {
            rules.push("mix three of capitals, small letters, digits and signs, and not hold your name".into());
        }
        if history > 0 {
            rules.push(format!("differ from your last {history}"));
        }
        let wait = crate::model::units::duration((age / ad::TICKS_PER_SECOND).unsigned_abs());
        rules.extend((age != 0).then(|| format!("come at least {wait} after the last change")));
        Ok(format!("The directory refuses this password. It must {}.", rules.join("; ")))
    }
}

fn refuse_disabled(person: &Profile) -> Result<()> {
    match person.standing.disabled {
        true => Err(Fault::Refused(format!("{} is disabled. Only an administrator can enable them.", person.name))),
        false => Ok(()),
    }
}

fn policy_control() -> RawControl {
    RawControl { ctype: PASSWORD_POLICY.into(), crit: false, val: None }
}

/// A field of `SEQUENCE { warning [0] CHOICE OPTIONAL, error [1] ENUMERATED OPTIONAL }`.
fn policy_field(answer: &LdapResult, number: u64) -> Option<StructureTag> {
    let Control(_, control) = answer.ctrls.iter().find(|Control(_, control)| control.ctype == PASSWORD_POLICY)?;
    let fields = parse_tag(control.val.as_ref()?).ok()?.1.expect_constructed()?;
    fields.into_iter().find_map(|field| field.match_class(TagClass::Context)?.match_id(number))
}

fn policy_error(answer: &LdapResult) -> Option<u8> {
    policy_field(answer, 1)?.expect_primitive()?.first().copied()
}

/// The warning `graceAuthNsRemaining [1]`: the password has expired, and works a few more times.
fn is_grace_login(answer: &LdapResult) -> bool {
    let warning = policy_field(answer, 0).and_then(StructureTag::expect_constructed);
    warning.is_some_and(|choice| choice.iter().any(|it| it.id == 1))
}
