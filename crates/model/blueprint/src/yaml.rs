//! Users' files, as their editors save them and as kubectl reads them.

use serde_json::Value;

/// Windows' tools add a byte order mark, or write UTF-16.
pub fn text(bytes: &[u8]) -> String {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&Vec::from_iter(rest.as_chunks().0.iter().copied().map(unit)))
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into(),
    }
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
    }
}
