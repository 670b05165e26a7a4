//! Passwords of local accounts, kept as argon2id hashes.
//! Checking takes as long for an unknown account as for a known one.

use std::ops::RangeInclusive;

use argon2::{Argon2, Params, PasswordHasher, PasswordVerifier};
use tokio::sync::Semaphore;

use crate::link::secret;
use crate::model::Invalid;

const PASSWORD_CHARS: RangeInclusive<usize> = 8..=1024;
const MAX_HASHES_AT_ONCE: usize = 2;

/// OWASP's setting for a single pass. Keep it above 32 MiB: glibc holds on to smaller blocks after they are freed,
/// one for each thread, which would leave the head several times its size after a few sign-ins.
const MEMORY_KIB: u32 = 46 * 1024;

/// Whether anyone could have it as a password. A server written in C may stop at a NUL, and see an empty one.
pub fn is_possible(password: &str) -> bool {
    !password.contains('\0') && password.chars().count() <= *PASSWORD_CHARS.end()
}

pub fn check_strength(password: &str) -> Result<(), Invalid> {
    if PASSWORD_CHARS.contains(&password.chars().count()) && is_possible(password) {
        return Ok(());
    }
    let (least, most) = PASSWORD_CHARS.into_inner();
    Err(Invalid::new("password", format!("The password must have {least} to {most} characters, and no NUL.")))
}

/// Easy to say on the phone, with about 70 bits, and of enough kinds of letter for any directory: `Kxmp-4rtw-hqzn-cbvd`.
pub fn one_time() -> String {
    let pick = |(at, byte): (usize, u8)| {
        let from: &[u8] = match at {
            0 => b"ABCDEFGHJKMNPQRSTUVWXYZ",
            5 => b"23456789",
            4 | 9 | 14 => b"-",
            _ => b"abcdefghjkmnpqrstuvwxyz",
        };
        char::from(from[usize::from(byte) % from.len()])
    };
    secret::random::<19>().into_iter().enumerate().map(pick).collect()
}

pub async fn hash(password: String) -> anyhow::Result<String> {
    in_turn(move || {
        let argon2 = Argon2::from(Params::new(MEMORY_KIB, 1, 1, None)?);
        Ok(argon2.hash_password(password.as_bytes())?.to_string())
    })
    .await
}

/// Without a hash, does the same work and says no.
pub async fn verify(password: String, hash: Option<String>) -> bool {
    match hash {
        Some(hash) => {
            in_turn(move || Ok(Argon2::default().verify_password(password.as_bytes(), hash.as_str())?)).await.is_ok()
        }
        None => {
            _ = self::hash(password).await;
            false
        }
    }
}

async fn in_turn<T: Send + 'static>(work: impl FnOnce() -> anyhow::Result<T> + Send + 'static) -> anyhow::Result<T> {
    static TURNS: Semaphore = Semaphore::const_new(MAX_HASHES_AT_ONCE);
    let turn = TURNS.acquire().await?;
    tokio::task::spawn_blocking(move || {
        // The thread holds the turn, because it works on even if the caller hangs up.
        let _turn = turn;
        work()
    })
    .await?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_the_right_password_matches_its_hash() {
        let stored = hash("пароль 비밀번호".into()).await.unwrap();
        assert!(stored.starts_with("$argon2id$v=19$m=47104,t=1,p=1$"), "{stored}");
        assert_ne!(stored, hash("пароль 비밀번호".into()).await.unwrap(), "each hash has its own salt");
        assert!(verify("пароль 비밀번호".into(), Some(stored.clone())).await);
        assert!(!verify("пароль".into(), Some(stored.clone())).await);
        assert!(!verify(String::new(), Some(stored)).await);
    }

    #[tokio::test]
    async fn nothing_matches_a_missing_or_damaged_hash() {
        for stored in [None, Some(""), Some("password"), Some("$argon2id$v=19$m=47104,t=1,p=1")] {
            assert!(!verify("password".into(), stored.map(String::from)).await, "{stored:?}");
        }
    }

    #[test]
    fn length_is_counted_in_characters() {
        for (chars, fits) in [(0, false), (7, false), (8, true), (1024, true), (1025, false)] {
            assert_eq!(check_strength(&"한".repeat(chars)).is_ok(), fits, "{chars}");
        }
    }
}
