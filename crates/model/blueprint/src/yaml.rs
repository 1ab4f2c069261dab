//! Users' files, as their editors save them and as kubectl reads them.

use serde_json::Value;

/// Decodes a file as UTF-8, or as UTF-16 if its byte order mark says so, as Windows tools write it.
/// Malformed bytes become U+FFFD.
pub fn text(bytes: &[u8]) -> String {
    let (text, _) = decode(bytes);
    text
}

/// Like [`text`], but refuses malformed bytes.
pub(crate) fn strict_text(bytes: &[u8]) -> Result<String, &'static str> {
    let (text, is_malformed) = decode(bytes);
    if is_malformed { Err("not UTF-8 text") } else { Ok(text) }
}

fn decode(bytes: &[u8]) -> (String, bool) {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    (text.into_owned(), is_malformed)
}

/// The error never quotes the document, which may come from a Secret.
pub(crate) fn parse(document: &str) -> Result<Value, &'static str> {
    // To kubectl, `0644` is octal.
    let options = serde_saphyr::options! { legacy_octal_numbers: true };
    serde_saphyr::from_str_with_options(document, options)
        .map_err(|_| "the document is not valid YAML")
}

/// Each YAML document, and the line that it starts on.
pub(crate) fn split(text: &str) -> Vec<(usize, String)> {
    let mut documents = vec![(1, String::new())];
    for (line, number) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
        let is_marker = line
            .strip_prefix("---")
            .is_some_and(|rest| rest.is_empty() || rest.starts_with([' ', '\t']));
        if is_marker {
            documents.push((number, String::new()));
        }
        if let Some((_, document)) = documents.last_mut() {
            document.extend([line, "\n"]);
        }
    }
    documents
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_reads_the_same_in_each_encoding() {
        let saved: [&[u8]; 4] =
            [b"a\xc3\xa9", b"\xef\xbb\xbfa\xc3\xa9", b"\xff\xfea\0\xe9\0", b"\xfe\xff\0a\0\xe9"];
        assert_eq!(saved.map(text), ["aé"; 4]);
        assert_eq!(saved.map(|bytes| strict_text(bytes).unwrap()), ["aé"; 4]);
    }

    #[test]
    fn malformed_bytes_are_replaced_or_refused() {
        assert_eq!(text(b"a\xe9"), "a\u{fffd}");
        assert!(strict_text(b"a\xe9").is_err());
    }
}
