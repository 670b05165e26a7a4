//! Distinguished names (RFC 4514), read so that two spellings of one name compare equal.

/// Attributes and values from the entry up to the root, unescaped and in lower case.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Dn(Vec<(String, String)>);

impl Dn {
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = vec![Vec::new()];
        let mut bytes = text.bytes();
        while let Some(byte) = bytes.next() {
            let literal = match byte {
                b',' => {
                    parts.push(Vec::new());
                    continue;
                }
                b'\\' => match bytes.next()? {
                    high if high.is_ascii_hexdigit() => {
                        u8::from_str_radix(str::from_utf8(&[high, bytes.next()?]).ok()?, 16).ok()?
                    }
                    escaped => escaped,
                },
                plain => plain,
            };
            parts.last_mut()?.push(literal);
        }
        let pair = |part: &Vec<u8>| {
            let (attribute, value) = str::from_utf8(part).ok()?.split_once('=')?;
            Some((attribute.trim().to_lowercase(), value.trim().to_lowercase()))
        };
        parts.iter().map(pair).collect::<Option<_>>().map(Self)
    }

    /// Whether the entry's own part of the name is `attribute=value`.
    pub fn begins_with(&self, attribute: &str, value: &str) -> bool {
        self.0[0] == (attribute.to_lowercase(), value.trim().to_lowercase())
    }

    /// The value of the entry's own part, if that is `attribute`.
    pub fn own(&self, attribute: &str) -> Option<&str> {
        self.0[0].0.eq_ignore_ascii_case(attribute).then_some(&self.0[0].1)
    }

    /// Whether the entry is somewhere below a container `cn=name`.
    pub fn is_below(&self, name: &str) -> bool {
        self.0[1..].iter().any(|(attribute, value)| attribute == "cn" && value == name)
    }

    /// `["example", "org"]` for a name that ends in `dc=example,dc=org`.
    pub fn domain(&self) -> Vec<&str> {
        let first = self.0.iter().rposition(|(attribute, _)| attribute != "dc").map_or(0, |other| other + 1);
        self.0[first..].iter().map(|(_, value)| value.as_str()).collect()
    }
}

/// The name of the entry above, as it is spelled.
pub fn parent(dn: &str) -> Option<&str> {
    let mut letters = dn.char_indices();
    while let Some((at, letter)) = letters.next() {
        match letter {
            ',' => return Some(&dn[at + 1..]),
            '\\' => _ = letters.next(),
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn spellings_of_one_name_are_equal() {
        let dn = Dn::parse(r"cn=Thrée\, Usér,ou=people,dc=test").unwrap();
        assert_eq!(Dn::parse(r"CN=THR\C3\A9E\2C USÉR, OU = People, DC=test").unwrap(), dn);
        assert_ne!(Dn::parse(r"cn=Thrée\, Usér\,ou=people,dc=test").unwrap(), dn);
        assert!(dn.begins_with("CN", "thrée, usér"));
        assert!(!dn.begins_with("ou", "people"));
    }

    #[test]
    fn what_is_not_a_name_is_refused() {
        for text in ["", "hpc-users", "cn=a,,dc=test", r"cn=a\", r"cn=a\2", r"cn=\ff"] {
            assert_eq!(Dn::parse(text), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_escaped_value_stays_one_value(value in r#"[ ,+=\\"<>;#*()a-fA-F0-9é한]{0,12}"#) {
            let text = format!("cn={},dc=test", ldap3::dn_escape(&value));
            prop_assert_eq!(parent(&text), Some("dc=test"));
            let dn = Dn::parse(&text).unwrap();
            prop_assert!(dn.begins_with("cn", &value));
            prop_assert_eq!(dn.0.len(), 2);
        }
    }
}
