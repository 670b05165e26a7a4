//! A rendered `view.html.erb`, which is Markdown with HTML in it.

use pulldown_cmark::{Parser, html};

const BLOCKS: [&str; 8] = ["form", "div", "table", "p", "ul", "ol", "dl", "fieldset"];

/// Open OnDemand's Markdown takes an element whole. CommonMark would end it at an empty line, and show what is
/// indented after that as code.
pub fn view_html(markdown: &str) -> String {
    let (mut joined, mut end) = (String::new(), None::<String>);
    for line in markdown.split_inclusive('\n') {
        let name = line.strip_prefix('<').and_then(|rest| rest.split(|c: char| !c.is_ascii_alphabetic()).next());
        let opened = name.filter(|name| BLOCKS.contains(name)).map(|name| format!("</{name}>"));
        end = end.or(opened.filter(|end| !line.contains(end) && markdown.contains(&format!("\n{end}"))));
        end.take_if(|end| line.starts_with(end.as_str()));
        if end.is_none() || !line.trim().is_empty() {
            joined.push_str(line);
        }
    }
    let mut page = String::new();
    html::push_html(&mut page, Parser::new(&joined));
    page
}
