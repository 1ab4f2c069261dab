//! Property tests for whatever reads outside input: it never panics, and takes bounded memory.
//!
//! Random bytes seldom get past a parser's first check, so each case is a sound sample, spoilt.
//! `PROPTEST_CASES` sets how many there are.

use std::fmt::Debug;

use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
    test_runner::{Config, TestRunner},
};
use serde_json::{Value, json};

/// What tends to be at the edge of a number, a length, a character or a syntax.
const EDGES: [&[u8]; 16] = [
    b"\0\0\0\0",
    b"\xff\xff\xff\xff\xff\xff\xff\xff",
    b"\x7f\xff\xff\xff",
    b"18446744073709551616",
    b"77777777777",
    b"-1",
    b"\xf0\x9f\x92\xa5",
    b"\r\n",
    b"[",
    b"{",
    b"<a>",
    b"&a ",
    b"*a ",
    b":",
    b"%",
    b"\"",
];

/// Gives `read` spoilt copies of `sample`. It says whether it could read one, and must read `sample`.
pub fn bytes(sample: &[u8], most_memory: u64, read: impl Fn(&[u8]) -> bool) {
    let piece = prop_oneof![select(&EDGES[..]).prop_map(Vec::from), vec(any::<u8>(), 0..4)];
    let times = prop_oneof![9 => Just(1), 1 => Just(2000)];
    let edits = vec(
        (any::<Index>(), piece, times, prop_oneof![Just(None), (0..40usize).prop_map(Some)]),
        1..4,
    );
    check(Vec::new(), edits, most_memory, |edits| {
        let mut bytes = sample.to_vec();
        for (at, piece, times, removed) in edits {
            let (start, piece) = (at.index(bytes.len() + 1), piece.repeat(times));
            let end = bytes.len().min(start + removed.unwrap_or(piece.len()));
            bytes.splice(start..end, piece);
        }
        read(&bytes)
    });
}

/// Like [`bytes`], with what is not UTF-8 replaced.
pub fn text(sample: &str, most_memory: u64, read: impl Fn(&str) -> bool) {
    bytes(sample.as_bytes(), most_memory, |bytes| read(&String::from_utf8_lossy(bytes)));
}

/// Like [`bytes`], with values replaced by those of another type or size.
pub fn json(sample: &Value, most_memory: u64, read: impl Fn(Value) -> bool) {
    let odd = select(vec![
        json!(null),
        json!(0),
        json!(-1),
        json!(u32::MAX),
        json!(u64::MAX),
        json!(1e308),
        json!(""),
        json!("é".repeat(3000)),
        json!("9999-12-30T00:00:00Z"),
        json!("-009999-01-03T00:00:00Z"),
        json!("9223372036854775807Ei"),
        json!([]),
        json!([null, {}]),
        json!({}),
    ]);
    let edits = vec((select(pointers(sample, "")), odd), 1..4);
    check(Vec::new(), edits, most_memory, |edits| {
        let mut spoilt = sample.clone();
        for (pointer, odd) in edits {
            spoilt.pointer_mut(&pointer).into_iter().for_each(|value| value.clone_from(&odd));
        }
        read(spoilt)
    });
}

fn pointers(value: &Value, at: &str) -> Vec<String> {
    let fields = value.as_object().into_iter().flatten().map(|(k, v)| (k.replace('/', "~1"), v));
    let items = value.as_array().into_iter().flatten().enumerate().map(|(n, v)| (n.to_string(), v));
    let below =
        fields.chain(items).flat_map(|(step, value)| pointers(value, &format!("{at}/{step}")));
    below.chain([at.into()]).collect()
}

fn check<T: Debug>(
    unspoilt: T,
    spoilt: impl Strategy<Value = T>,
    most_memory: u64,
    read: impl Fn(T) -> bool,
) {
    assert!(read(unspoilt), "the sample itself cannot be read");
    let mut runner = TestRunner::new(Config { failure_persistence: None, ..Config::default() });
    let outcome = runner.run(&spoilt, |case| {
        let peak = allocation_counter::measure(|| _ = read(case)).bytes_max;
        prop_assert!(peak <= most_memory, "it took {} bytes", peak);
        Ok(())
    });
    assert!(outcome.is_ok(), "{outcome:#?}");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "it took")]
    fn a_parser_that_believes_a_length_is_found_out() {
        bytes(b"\0\0\x01", 1 << 20, |bytes| {
            let length = bytes.iter().take(3).fold(0, |n, &byte| n << 8 | usize::from(byte));
            std::hint::black_box(Vec::<u8>::with_capacity(length)).capacity() == 1
        });
    }

    #[test]
    #[should_panic(expected = "overflow")]
    fn so_is_one_that_believes_a_number() {
        json(&json!({ "size": 1 }), 1 << 20, |value| {
            value["size"].as_u64().is_some_and(|size| size.checked_add(1).expect("overflow") > 0)
        });
    }
}
