//! An XML file as a tree. Namespaces are dropped, and names are looked up whatever their case.

use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, escape};

use crate::model::{Invalid, shorten};

const MAX_DEPTH: usize = 32;
/// Each takes over 100 bytes, however short it is. A list of 20,000 nodes may have ten for each.
const MAX_ELEMENTS: usize = 250_000;

#[derive(Clone, Debug, Default)]
pub struct Element {
    pub name: String,
    pub line: u64,
    pub attributes: Vec<(String, String)>,
    pub children: Vec<Element>,
    pub text: String,
}

impl Element {
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    pub fn text(name: &str, text: String) -> Self {
        Self { text, ..Self::new(name) }
    }

    pub fn with(mut self, attribute: &str, value: impl ToString) -> Self {
        self.attributes.push((attribute.into(), value.to_string()));
        self
    }

    pub fn holding(mut self, children: impl IntoIterator<Item = Self>) -> Self {
        self.children.extend(children);
        self
    }

    pub fn is(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name)
    }

    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.iter().find(|(it, _)| it.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }

    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Element> {
        self.children.iter().filter(move |child| child.is(name))
    }

    fn open(tag: &BytesStart, line: u64) -> quick_xml::Result<Self> {
        let mut attributes = Vec::new();
        for attribute in tag.attributes() {
            let attribute = attribute?;
            if attribute.key.as_namespace_binding().is_none() {
                // A value that is wrapped over lines is indented too.
                let lines = attribute.value.split(['\r', '\n']).map(str::trim).filter(|line| !line.is_empty());
                let value = escape::unescape(&Vec::from_iter(lines).join(" "))?.into_owned();
                attributes.push((attribute.key.local_name().as_ref().to_owned(), value));
            }
        }
        Ok(Self { name: tag.local_name().as_ref().to_owned(), line, attributes, ..Self::default() })
    }

    fn write(&self, depth: usize, into: &mut String) {
        let (name, indent) = (&self.name, "  ".repeat(depth));
        let escaped = |text: &str| escape::partial_escape(text).replace('\r', "&#13;");
        *into += &format!("{indent}<{name}");
        for (name, value) in &self.attributes {
            let value = escaped(value).replace('"', "&quot;").replace('\n', "&#10;").replace('\t', "&#9;");
            *into += &format!(" {name}=\"{value}\"");
        }
        match (&self.children[..], &*self.text) {
            ([], "") => *into += " />\n",
            ([], text) => *into += &format!(">{}</{name}>\n", escaped(text)),
            (children, _) => {
                *into += ">\n";
                children.iter().for_each(|child| child.write(depth + 1, into));
                *into += &format!("{indent}</{name}>\n");
            }
        }
    }
}

/// An element has either text or children.
pub fn write(root: &Element) -> String {
    let mut text = "<?xml version=\"1.0\" encoding=\"utf-8\"?>\n".into();
    root.write(0, &mut text);
    text
}

/// Gives the root. Entities that the file defines for itself are refused.
pub fn read(text: &str) -> Result<Element, Invalid> {
    let mut reader = Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    // The first stands for the document.
    let (mut open, mut line, mut counted) = (vec![Element::default()], 1, 0);
    let mut elements = 0;
    loop {
        let position = (reader.buffer_position() as usize).clamp(counted, text.len());
        line += text.as_bytes()[counted..position].iter().filter(|byte| **byte == b'\n').count() as u64;
        counted = position;
        let wrong = |why: &dyn ToString| {
            Invalid::new("file", format!("Line {line} is not well-formed XML: {}.", shorten(&why.to_string(), 200)))
        };
        let (depth, current) = (open.len(), open.last_mut().expect("the reader refuses an end without a start"));
        match reader.read_event().map_err(|error| wrong(&error))? {
            Event::Start(_) if depth > MAX_DEPTH => {
                return Err(wrong(&format!("it is over {MAX_DEPTH} elements deep")));
            }
            Event::Start(_) if elements == MAX_ELEMENTS => {
                return Err(Invalid::new("file", format!("An XML file has at most {MAX_ELEMENTS} elements.")));
            }
            Event::Start(tag) => {
                elements += 1;
                open.push(Element::open(&tag, line).map_err(|error| wrong(&error))?);
            }
            Event::End(_) => {
                let whole = open.pop();
                open.last_mut().ok_or_else(|| wrong(&"this tag ends nothing"))?.children.extend(whole);
            }
            Event::Text(text) => current.text += &text.xml10_content(),
            Event::CData(text) => current.text += &text.xml10_content(),
            Event::GeneralRef(name) => {
                current.text += &escape::unescape(&format!("&{};", &*name)).map_err(|error| wrong(&error))?;
            }
            Event::Eof if depth > 1 => return Err(wrong(&format!("<{}> is not closed", current.name))),
            Event::Eof if current.children.len() == 1 => return Ok(current.children.remove(0)),
            Event::Eof => return Err(wrong(&"one element must hold all others")),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entities_are_resolved_and_faults_have_a_line() {
        let root =
            read("<?xml version='1.0'?>\n<h:A xmlns:h='x'>\n<b k='1&amp;2'>x&lt;&#65;<![CDATA[&]]></b><B/></h:A>");
        let root = root.unwrap();
        let found = Vec::from_iter(root.all("b").map(|it| (it.line, it.attribute("K"), it.text.as_str())));
        assert_eq!(found, [(3, Some("1&2"), "x<A&"), (3, None, "")]);
        assert!(root.is("a") && root.attributes.is_empty());
        for (text, cause) in [
            ("<a>\n<b></a>", "Line 2"),
            ("<a><b/>", "<a> is not closed"),
            ("<a/><a/>", "one element"),
            ("<!DOCTYPE a [<!ENTITY e 'x'>]><a>&e;</a>", "entity"),
            (&"<a>".repeat(99), "deep"),
        ] {
            assert!(read(text).unwrap_err().message.contains(cause), "{text}");
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn no_text_makes_it_panic(text in "(<a>|</a>|<a k='|<!--|-->|&amp;|\u{feff}|[<>/'&;é\n]){0,12}") {
            _ = read(&text);
        }
    }
}
