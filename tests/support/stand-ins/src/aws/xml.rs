//! Just enough to read and trim moto's answers. It shares nothing with the backend's parser.

/// What is inside the first element called `name`, or nothing.
pub fn text<'a>(xml: &'a str, name: &str) -> &'a str {
    let inside =
        || Some(xml.split_once(&format!("<{name}>"))?.1.split_once(&format!("</{name}>"))?.0);
    inside().unwrap_or_default()
}

/// The outermost `item` elements, whole.
pub fn items(xml: &str) -> Vec<&str> {
    let (mut items, mut depth, mut start) = (Vec::new(), 0, 0);
    for (at, _) in xml.match_indices('<') {
        let rest = xml.get(at..).unwrap_or_default();
        if rest.starts_with("<item>") {
            start = if depth == 0 { at } else { start };
            depth += 1;
        } else if rest.starts_with("</item>") {
            depth -= 1;
            items.extend(xml.get(start..at + "</item>".len()).filter(|_| depth == 0));
        }
    }
    items
}

/// The value of a tag of the resource that `xml` describes.
pub fn tag<'a>(xml: &'a str, key: &str) -> Option<&'a str> {
    let mut tags = items(text(xml, "tagSet")).into_iter();
    tags.find(|tag| text(tag, "key") == key).map(|tag| text(tag, "value"))
}
