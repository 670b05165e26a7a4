//! Markdown, as the descriptions and help of apps have it.

use pulldown_cmark::{Event, Parser, Tag, TagEnd, html};

use crate::model::shorten;

/// Fit for a page of the portal: without its HTML tags, its images, and links that are not to a page or an address.
pub fn harmless_html(text: &str) -> String {
    let is_plain_link = |url: &str| ["https://", "http://", "mailto:", "/"].iter().any(|start| url.starts_with(start));
    let mut is_in_link = false;
    let events = Parser::new(text).filter_map(|event| match event {
        Event::Html(html) | Event::InlineHtml(html) => Some(Event::Text(without_tags(&html).into())),
        Event::Start(Tag::Image { .. }) | Event::End(TagEnd::Image) => None,
        // The page has its own order of headings.
        Event::Start(Tag::Heading { .. } | Tag::HtmlBlock) => Some(Event::Start(Tag::Paragraph)),
        Event::End(TagEnd::Heading(_) | TagEnd::HtmlBlock) => Some(Event::End(TagEnd::Paragraph)),
        Event::Start(Tag::Link { ref dest_url, .. }) => {
            is_in_link = is_plain_link(dest_url);
            is_in_link.then_some(event)
        }
        Event::End(TagEnd::Link) => is_in_link.then_some(event),
        _ => Some(event),
    });
    let mut page = String::new();
    html::push_html(&mut page, events);
    page
}

/// The words of its first paragraph.
pub fn summary(text: &str) -> String {
    let first = Parser::new(text).take_while(|event| *event != Event::End(TagEnd::Paragraph));
    let words = first.map(|event| match event {
        Event::Text(text) | Event::Code(text) => text.into_string(),
        Event::Html(html) | Event::InlineHtml(html) => without_tags(&html),
        Event::SoftBreak | Event::HardBreak | Event::End(TagEnd::Heading(_) | TagEnd::Item) => " ".into(),
        _ => String::new(),
    });
    shorten(&Vec::from_iter(words.collect::<String>().split_whitespace()).join(" "), 300)
}

fn without_tags(html: &str) -> String {
    let mut parts = html.split('<');
    let first = parts.next().unwrap_or_default();
    [first].into_iter().chain(parts.map(|part| part.split_once('>').map_or("", |(_, text)| text))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_words_and_plain_links_reach_a_page() {
        let text =
            "Use *one* <b onclick=\"x()\">core</b>, [a](javascript:x()) [b](https://example.org) ![c](/c.png)\n\nMore";
        let page = "<p>Use <em>one</em> core, a <a href=\"https://example.org\">b</a> c</p>\n<p>More</p>\n";
        assert_eq!(harmless_html(text), page);
        assert_eq!(summary(text), "Use one core, a b c");
    }
}
