//! A list of nodes: HPC Pack's node XML, or a table.

use std::collections::BTreeSet;

use super::sheet::{self, Layout, Record};
use super::xml::{self, Element};
use crate::model::{Invalid, hostlist, shorten};

const MAX_NODES: usize = 20_000;

#[derive(Clone, Copy, PartialEq)]
enum Column {
    Name,
    MacAddresses,
    Template,
    Groups,
    Location,
    Rack,
    Chassis,
}

const LAYOUT: Layout<Column> = Layout {
    headings: &[
        (Column::Name, "name node nodes nodename host hostname netbiosname computername"),
        (Column::MacAddresses, "mac macs macaddress macaddresses"),
        (Column::Template, "template nodetemplate"),
        (Column::Groups, "group groups nodegroup nodegroups tag tags"),
        (Column::Location, "location datacenter datacentre"),
        (Column::Rack, "rack"),
        (Column::Chassis, "chassis"),
    ],
    advice: "This is no node XML, and no column is headed name. The others may be MAC address, template, groups and location.",
    things: "nodes",
    max_rows: MAX_NODES,
};

pub struct NodeList {
    pub rows: Vec<Row>,
    /// The columns, elements and attributes that mean nothing here.
    pub ignored: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row {
    pub line: u64,
    pub name: String,
    /// Twelve hex digits each, in lower case.
    pub mac_addresses: Vec<String>,
    pub template: String,
    pub groups: Vec<String>,
    pub location: String,
    pub fault: Option<String>,
}

pub fn read(bytes: &[u8], encoding: Option<&str>) -> Result<NodeList, Invalid> {
    let text = sheet::decode(bytes, encoding)?;
    let mut list = if text.trim_start().starts_with('<') { from_xml(&xml::read(&text)?)? } else { from_table(&text)? };
    if !(1..=MAX_NODES).contains(&list.rows.len()) {
        return Err(Invalid::new("file", format!("The file must list from 1 to {MAX_NODES} nodes.")));
    }
    list.rows.iter_mut().for_each(tidy);
    Ok(list)
}

fn from_table(text: &str) -> Result<NodeList, Invalid> {
    let (sheet, mut rows) = (LAYOUT.read(text)?, Vec::new());
    for record in &sheet.records {
        let mut row = table_row(record);
        match row.name.contains('[').then(|| hostlist::parse(&row.name)) {
            Some(Ok(names)) if row.mac_addresses.is_empty() => {
                let room = (MAX_NODES + 1).saturating_sub(rows.len());
                rows.extend(names.into_iter().take(room).map(|name| Row { name, ..row.clone() }));
                continue;
            }
            Some(Ok(_)) => row.fault = Some("A MAC address belongs to one node, not to a host list.".into()),
            Some(Err(why)) => row.fault = row.fault.or(Some(why)),
            None => {}
        }
        rows.push(row);
    }
    Ok(NodeList { rows, ignored: sheet.ignored })
}

fn table_row(record: &Record<Column>) -> Row {
    Row {
        line: record.line,
        name: record.cell(Column::Name).into(),
        mac_addresses: record.list(Column::MacAddresses),
        template: record.cell(Column::Template).into(),
        groups: record.list(Column::Groups),
        location: place([Column::Location, Column::Rack, Column::Chassis].map(|column| record.cell(column))),
        fault: record.fault.map(String::from),
    }
}

fn from_xml(root: &Element) -> Result<NodeList, Invalid> {
    if !root.is("Nodes") {
        return Err(Invalid::new("file", format!("Node XML begins with <Nodes>, not <{}>.", shorten(&root.name, 40))));
    }
    let mut ignored = BTreeSet::from_iter(root.children.iter().filter(|it| !it.is("Node")).map(|it| &it.name));
    for node in root.all("Node") {
        let is_read =
            |child: &&Element| ["MacAddress", "Template", "Location", "Tag"].iter().any(|name| child.is(name));
        ignored.extend(node.children.iter().filter(|child| !is_read(child)).map(|child| &child.name));
        ignored.extend(node.attributes.iter().map(|(name, _)| name).filter(|name| !name.eq_ignore_ascii_case("Name")));
    }
    let ignored = ignored.into_iter().take(50).map(|name| shorten(name, 60)).collect();
    Ok(NodeList { rows: root.all("Node").map(xml_row).collect(), ignored })
}

fn xml_row(node: &Element) -> Row {
    let value = |it: &Element| it.attribute("Name").unwrap_or(&it.text).trim().to_owned();
    let values = |name| node.all(name).map(value).filter(|it| !it.is_empty());
    let location = node.all("Location").next();
    let level = |names: [&str; 2]| names.into_iter().find_map(|name| location?.attribute(name)).unwrap_or_default();
    Row {
        line: node.line,
        name: node.attribute("Name").unwrap_or_default().trim().into(),
        mac_addresses: values("MacAddress").collect(),
        template: values("Template").next().unwrap_or_default(),
        groups: values("Tag").collect(),
        location: place([["Primary", "DataCenter"], ["Secondary", "Rack"], ["Tertiary", "Chassis"]].map(level)),
        fault: None,
    }
}

fn place(levels: [&str; 3]) -> String {
    Vec::from_iter(levels.into_iter().map(str::trim).filter(|it| !it.is_empty())).join(" / ")
}

/// Spells everything as the portal does.
fn tidy(row: &mut Row) {
    // An agent goes by its host name, with no domain.
    let host = row.name.rsplit('\\').next().unwrap_or_default();
    if host.parse::<std::net::Ipv4Addr>().is_err() {
        row.name = host.split('.').next().unwrap_or_default().to_ascii_lowercase();
    }
    for name in row.groups.iter_mut().chain([&mut row.template]) {
        *name = Vec::from_iter(name.to_lowercase().split_whitespace()).join("-");
    }
    let mut addresses = Vec::new();
    for written in &row.mac_addresses {
        let digits = written.to_ascii_lowercase().replace([':', '-', '.', ' '], "");
        // Spreadsheets make a number of 001122334455, and 1.23457E+11 of 123456789012.
        if digits.is_empty() || !digits.len().is_multiple_of(12) || !digits.bytes().all(|it| it.is_ascii_hexdigit()) {
            let advice = "It has 12 hex digits; write it with colons, so that no spreadsheet takes it for a number.";
            row.fault.get_or_insert(format!("{:?} is no MAC address. {advice}", shorten(written, 40)));
            continue;
        }
        addresses.extend((0..digits.len()).step_by(12).map(|at| digits[at..at + 12].to_owned()));
    }
    row.mac_addresses = addresses;
}

#[cfg(test)]
mod tests {
    use super::*;

    const XML: &str = r#"<?xml version="1.0" encoding="utf-16"?>
<Nodes xmlns="http://schemas.microsoft.com/HpcNodeConfigurationFile/2007/12">
  <Node Name="CN01" Domain="LAB">
    <Location DataCenter="Hall Ü" Rack="R&amp;D" />
    <Template Name="Big Memory" />
    <MacAddress>02005E0000A1</MacAddress>
    <MacAddress> 02005E0000A2 </MacAddress>
    <Tag>Fast Disk</Tag><Tag Name="gpu"/>
  </Node>
  <Node Name="cn02"/>
</Nodes>"#;

    fn nodes(bytes: impl AsRef<[u8]>) -> Vec<Row> {
        read(bytes.as_ref(), None).unwrap().rows.into_iter().map(|row| Row { line: 0, ..row }).collect()
    }

    #[test]
    fn a_list_is_the_same_as_xml_and_as_a_table() {
        let first = Row {
            name: "cn01".into(),
            mac_addresses: vec!["02005e0000a1".into(), "02005e0000a2".into()],
            template: "big-memory".into(),
            groups: vec!["fast-disk".into(), "gpu".into()],
            location: "Hall Ü / R&D".into(),
            ..Row::default()
        };
        let expected = [first, Row { name: "cn02".into(), ..Row::default() }];
        let utf16: Vec<u8> = format!("\u{feff}{XML}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let table = "Nodes\r\n\r\nHost name;MAC;Node template;Tags;Data centre;Rack\r\n\
            LAB\\CN01;02:00:5e:00:00:a1 02-00-5E-00-00-A2;Big  memory;Fast disk, GPU;Hall Ü;R&D\r\ncn02.example.org\r\n";
        assert_eq!([nodes(XML), nodes(utf16), nodes(table)], [&expected; 3].map(|rows| rows.to_vec()));
        let list = read(XML.as_bytes(), None).unwrap();
        assert_eq!((list.rows[1].line, &list.ignored[..]), (10, &["Domain".to_owned()][..]));
    }

    #[test]
    fn a_row_may_be_a_host_list_and_what_is_unclear_is_named() {
        assert_eq!(Vec::from_iter(nodes("name\ncn[08-10]").into_iter().map(|it| it.name)), ["cn08", "cn09", "cn10"]);
        for (table, cause) in [
            ("name,mac\ncn1,1122334455", "no MAC address"),
            ("name,mac\ncn1,1.23457E+11", "no MAC address"),
            ("name,mac\ncn[1-2],02005e0000a1", "one node"),
            ("name\ncn[2-1]", "not a host list"),
        ] {
            assert!(nodes(table)[0].fault.as_ref().unwrap().contains(cause), "{table}");
        }
        for (text, cause) in [("<Job/>", "not <Job>"), ("<Nodes/>", "from 1 to"), ("cn1\ncn2", "headed name")] {
            assert!(read(text.as_bytes(), None).err().unwrap().message.contains(cause), "{text}");
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn no_table_makes_it_panic(rows in "([\\[\\]\\\\,.é:a1\n-]|aaaaaé){0,30}") {
            _ = read(format!("name,mac\n{rows}").as_bytes(), None);
        }
    }
}
