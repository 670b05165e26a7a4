//! Active Directory's own encodings: flags, times, SIDs and passwords.

use jiff::Timestamp;

/// Without computers and trusts, which are of the class `user` too.
pub const PEOPLE: &str = "(sAMAccountType=805306368)";

// Bits of userAccountControl, and of msDS-User-Account-Control-Computed.
pub const DISABLED: u32 = 0x2;
pub const LOCKED: u32 = 0x10;
pub const NORMAL_ACCOUNT: u32 = 0x200;

/// Times are counted in tenths of a microsecond, from 1601.
pub const TICKS_PER_SECOND: i64 = 10_000_000;
const SECONDS_BEFORE_1970: i64 = 11_644_473_600;

/// Zero and the largest number both stand for never.
pub fn time(ticks: i64) -> Option<Timestamp> {
    Timestamp::from_second(ticks / TICKS_PER_SECOND - SECONDS_BEFORE_1970).ok().filter(|_| ticks > 0)
}

pub fn ticks(time: Timestamp) -> i64 {
    (time.as_second() + SECONDS_BEFORE_1970) * TICKS_PER_SECOND
}

/// The value of unicodePwd.
pub fn password(plain: &str) -> Vec<u8> {
    format!("\"{plain}\"").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

/// A filter for the entry of the same domain whose SID ends in `rid`.
pub fn sibling(sid: &[u8], rid: u32) -> Option<String> {
    let (domain, _) = sid.split_last_chunk::<4>()?;
    let escaped: String = domain.iter().chain(&rid.to_le_bytes()).map(|byte| format!("\\{byte:02x}")).collect();
    Some(format!("(objectSid={escaped})"))
}

/// By number, because their names are in the language of the first domain controller: Domain, Schema, Enterprise and
/// Key Admins, Group Policy Creator Owners, Administrators, and Account, Server, Print and Backup Operators.
pub fn administers(group_sid: &[u8]) -> bool {
    let rid = group_sid.last_chunk().map(|rid| u32::from_le_bytes(*rid));
    matches!(rid, Some(512 | 518..=520 | 526 | 527 | 544 | 548..=551))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_and_never_is_none() {
        let new_year: Timestamp = "2020-01-01T00:00:00Z".parse().unwrap();
        assert_eq!((time(132_223_104_000_000_000), ticks(new_year)), (Some(new_year), 132_223_104_000_000_000));
        assert_eq!([time(0), time(i64::MAX), time(i64::MIN)], [None; 3]);
    }
}
