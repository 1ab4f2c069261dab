//! YAML and JSON as kubectl reads them, with the line of every field.

use std::{fmt, sync::Arc};

use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value};
use serde_saphyr::{Error, Spanned};

use crate::json;

/// The parser recurses, so this bounds its use of the stack. It counts expanded aliases too.
const MAX_DEPTH: usize = 64;

#[derive(Clone, Debug)]
pub(crate) struct Document {
    /// None for one that hcp has made.
    pub(crate) file: Option<Arc<str>>,
    pub(crate) value: Value,
    lines: Lines,
}

/// The line of a value, and by their keys or indexes those of its parts.
#[derive(Clone, Debug, Default)]
struct Lines {
    own: u64,
    parts: Vec<(String, Lines)>,
}

/// Why a file cannot be parsed. It never quotes a value, which may be a password.
#[derive(Debug)]
pub(crate) struct SyntaxError {
    pub(crate) file: Arc<str>,
    pub(crate) line: u64,
    pub(crate) message: String,
}

/// Parses every document in `text` that is not empty.
pub(super) fn parse(file: &str, text: &str) -> Result<Vec<Document>, SyntaxError> {
    // To kubectl, `0644` is octal.
    let mut options = serde_saphyr::options! { legacy_octal_numbers: true, with_snippet: false };
    options.alias_limits.max_total_replayed_events = 100_000;
    options.budget = serde_saphyr::budget! {
        max_depth: MAX_DEPTH,
        max_documents: 100_000,
        max_nodes: 1_000_000,
        max_events: 2_000_000,
        enforce_alias_anchor_ratio: false,
    };
    let file: Arc<str> = file.into();
    let listed = json_stream_as_list(text);
    let text = listed.as_deref().unwrap_or(text);
    let parsed = serde_saphyr::from_str_multiple_with_options(text, options);
    let nodes: Vec<Spanned<Node>> = parsed.map_err(|error| SyntaxError {
        file: file.clone(),
        line: error.location().map_or(1, |at| at.line()),
        message: describe(&error),
    })?;
    let documents = nodes.into_iter().map(|node| {
        let (value, lines) = located(node.referenced.line(), node.value);
        Document { file: Some(file.clone()), value, lines }
    });
    Ok(documents.filter(|document| !document.value.is_null()).collect())
}

/// Several JSON values in a row, as jq prints them, become one array on the same lines.
fn json_stream_as_list(text: &str) -> Option<String> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let mut items = Vec::new();
    let mut start = 0;
    while let Some(parsed) = stream.next() {
        parsed.ok()?;
        items.push(text.get(start..stream.byte_offset())?);
        start = stream.byte_offset();
    }
    (items.len() > 1).then(|| format!("[{}]", items.join(",")))
}

fn describe(error: &Error) -> String {
    match error {
        Error::ExternalMessage { msg, .. } => format!("not YAML or JSON: {msg}"),
        Error::DuplicateMappingKey { .. } => "this key is given twice: keep one".into(),
        Error::UnknownAnchor { .. } => {
            "this alias has no anchor: if it is text that starts with *, put it in quotes".into()
        }
        Error::Budget { .. }
        | Error::AliasError { .. }
        | Error::AliasReplayLimitExceeded { .. }
        | Error::AliasReplayStackDepthExceeded { .. } => {
            "with its aliases expanded, the file is too large or too deep: simplify or split it"
                .into()
        }
        _ => "not YAML or JSON: check the indentation, and put text with punctuation in quotes"
            .into(),
    }
}

impl Document {
    pub(crate) fn made(value: Value) -> Self {
        Self { file: None, value, lines: Lines::default() }
    }

    /// The line of a field such as `spec.taints[0].key`, or else of its nearest ancestor.
    pub(crate) fn line(&self, field: &str) -> u64 {
        self.lines.find(&format!(".{field}"))
    }

    pub(crate) fn kind(&self) -> &str {
        json::text(&self.value, "/kind")
    }

    pub(crate) fn name(&self) -> &str {
        json::text(&self.value, "/metadata/name")
    }

    /// A List's items, or else the document itself.
    pub(super) fn items(mut self) -> Vec<Self> {
        let (items, lines) = if self.value.is_array() {
            (self.value, Some((String::new(), self.lines)))
        } else if self.kind().ends_with("List")
            && let Some(items) = self.value.get_mut("items")
        {
            (items.take(), self.lines.parts.into_iter().find(|(key, _)| key == "items"))
        } else {
            return vec![self];
        };
        let items = if let Value::Array(items) = items { items } else { Vec::new() };
        let lines = lines.into_iter().flat_map(|(_, lines)| lines.parts);
        let item = |(value, (_, lines))| Self { file: self.file.clone(), value, lines };
        items.into_iter().zip(lines).map(item).flat_map(Self::items).collect()
    }
}

impl Lines {
    fn find(&self, path: &str) -> u64 {
        let found = self.parts.iter().filter_map(|(key, part)| {
            let rest = match path.strip_prefix('[') {
                Some(inside) => inside.strip_prefix(key)?.strip_prefix(']')?,
                None => path.strip_prefix('.')?.strip_prefix(key)?,
            };
            (rest.is_empty() || rest.starts_with(['.', '['])).then_some((rest, part))
        });
        found.min_by_key(|(rest, _)| rest.len()).map_or(self.own, |(rest, part)| part.find(rest))
    }
}

impl fmt::Display for SyntaxError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}: {}", self.file, self.line, self.message)
    }
}

impl std::error::Error for SyntaxError {}

/// A value, and the lines of its parts.
struct Node {
    value: Value,
    parts: Vec<(String, Lines)>,
}

fn located(own: u64, Node { value, parts }: Node) -> (Value, Lines) {
    (value, Lines { own, parts })
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

macro_rules! scalars {
    ($($visit:ident: $type:ty),+) => {
        $(fn $visit<E>(self, value: $type) -> Result<Node, E> {
            Ok(Node { value: value.into(), parts: Vec::new() })
        })+
    };
}

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node { value: Value::Null, parts: Vec::new() })
    }

    fn visit_none<E: serde::de::Error>(self) -> Result<Node, E> {
        self.visit_unit()
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Node, A::Error> {
        let mut items = Vec::new();
        let mut parts = Vec::new();
        while let Some(item) = seq.next_element::<Spanned<Node>>()? {
            let (value, lines) = located(item.referenced.line(), item.value);
            parts.push((items.len().to_string(), lines));
            items.push(value);
        }
        Ok(Node { value: items.into(), parts })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Node, A::Error> {
        let mut fields = Map::new();
        let mut parts = Vec::new();
        while let Some((key, node)) = map.next_entry::<Spanned<String>, Node>()? {
            let (value, lines) = located(key.referenced.line(), node);
            parts.push((key.value.clone(), lines));
            fields.insert(key.value, value);
        }
        Ok(Node { value: fields.into(), parts })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_has_its_own_line_or_that_of_the_nearest_above() {
        let text = "a: 0\n---\nkind: List\nitems:\n- spec:\n    list:\n    - 1\n    - k: 2\n    \
                    notes:\n      x: 1\n      x.io/y: 2\n";
        let item = &crate::files::parse(text)[1];
        let fields = ["spec.list[1].k", "spec.list[0]", "spec.notes[x.io/y]", "spec.lists", "b"];
        assert_eq!(fields.map(|field| item.line(field)), [8, 7, 11, 5, 5]);
    }

    #[test]
    fn faults_have_a_line_and_quote_no_value() {
        for (text, words) in [
            ("a: 1\npassword: hunter2: x\n", "file:2: not YAML"),
            ("a: 1\na: hunter2\n", "file:2: this key is given twice"),
            ("a: 1\npassword: *hunter2\n", "file:2: this alias has no anchor"),
        ] {
            let error = parse("file", text).unwrap_err().to_string();
            assert!(error.starts_with(words) && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn aliases_and_nesting_cannot_make_a_small_file_large() {
        let level = |n| format!("l{n}: &l{n} [{}]\n", format!("*l{},", n - 1).repeat(9));
        let tall = String::from("l0: &l0 x\n") + &(1..30).map(level).collect::<String>();
        let wide = format!("a: &a {}\nb: [{}]", "x".repeat(1 << 16), "*a,".repeat(9000));
        let deep = "- ".repeat(10_000);
        for bomb in [tall, wide, deep] {
            // hcp parses on the main thread, which has four times the stack of a test's.
            let main_thread = std::thread::Builder::new().stack_size(8 << 20);
            let parser = main_thread.spawn(move || parse("file", &bomb).map(drop)).unwrap();
            let error = parser.join().unwrap().unwrap_err();
            assert!(error.message.contains("too large or too deep"), "{error}");
        }
    }
}
