//! How much memory some JSON takes once it is decoded, which can be a thousand times its length.

/// A `String`, its allocation's header, and its share of a half-empty list or map.
const STRING: usize = 80;
/// A place in a map, or in a list that is growing.
const PLACE: usize = 96;
/// The first node of a map.
const MAP: usize = 640;
/// The least room that a list takes.
const LIST: usize = 128;
/// A struct has room for all of its fields, however few are set, and a list that is growing has
/// room for three times its structs.
const STRUCT: usize = 2 << 10;
const LARGE_STRUCT: usize = 12 << 10;
/// How the names end of the lists whose structs are large.
const LARGE_LIST_SUFFIXES: [&[u8]; 4] = [b"ontainers", b"volumes", b"items", b"Statuses"];
/// serde_json refuses anything deeper.
const MAX_DEPTH: usize = 128;

/// An upper estimate, as one of Kubernetes' types or as an untyped value.
pub(crate) fn decoded_size(mut json: &[u8]) -> usize {
    let mut size = LARGE_STRUCT;
    let mut last = b':';
    let mut name = &[][..];
    // The size of a struct in each list that is open.
    let mut lists = Vec::new();
    while let Some((&byte, rest)) = json.split_first() {
        json = rest;
        size = size.saturating_add(match byte {
            b'"' => {
                (name, json) = split_string(rest);
                STRING + name.len() + if last == b'{' { MAP } else { 0 }
            }
            b',' => PLACE,
            b'{' if last != b':' => lists.last().copied().unwrap_or(0),
            b'[' if lists.len() < MAX_DEPTH => {
                let is_large = LARGE_LIST_SUFFIXES.iter().any(|end| name.ends_with(end));
                lists.push(if is_large { LARGE_STRUCT } else { STRUCT });
                LIST
            }
            b']' => lists.pop().map_or(0, |_| 0),
            b' ' | b'\n' | b'\r' | b'\t' => continue,
            _ => 0,
        });
        last = byte;
    }
    size
}

/// What comes before the closing quote, and what comes after it.
fn split_string(text: &[u8]) -> (&[u8], &[u8]) {
    let mut end = 0;
    while let Some(found) = text.get(end..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        end += found;
        if let Some((string, [b'"', rest @ ..])) = text.split_at_checked(end) {
            return (string, rest);
        }
        end += 2;
    }
    (text, &[])
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;
    use kube::core::ObjectList;
    use proptest::prelude::*;
    use serde::de::DeserializeOwned;
    use serde_json::{Map, Value, json};

    use super::*;

    fn taken<T: DeserializeOwned>(text: &str) -> usize {
        let decode = || drop(serde_json::from_str::<T>(text).unwrap());
        allocation_counter::measure(decode).bytes_max.try_into().unwrap()
    }

    #[test]
    fn it_is_no_less_than_what_the_allocator_is_asked_for() {
        // One past a power of two leaves a list half empty.
        let many = |value: Value| Value::from(vec![value; 1025]);
        let map = Map::from_iter((0..1025).map(|n| (n.to_string(), json!(""))));
        let container = |fields: Value| json!({ "containers": [fields] });
        let term = json!({ "matchExpressions": [{ "values": many(json!("a\\\"")) }] });
        let affinity = json!({ "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": [term] } });
        let mut too_low = Vec::new();
        for spec in [
            json!({}),
            json!({ "containers": many(json!({})) }),
            json!({ "ephemeralContainers": many(json!({})) }),
            json!({ "volumes": many(json!({})) }),
            json!({ "volumes": [{ "projected": { "sources": many(json!({})) } }] }),
            json!({ "tolerations": many(json!({})) }),
            json!({ "nodeSelector": map }),
            json!({ "securityContext": { "supplementalGroups": many(json!(1)) } }),
            json!({ "affinity": { "nodeAffinity": affinity } }),
            json!({ "containers": many(json!({ "env": [{}], "envFrom": [{}], "ports": [{}] })) }),
            container(json!({ "env": many(json!({})) })),
            container(json!({ "args": many(json!("")) })),
            json!({ "unknown": many(json!([[{ "": { "": [1] } }]])) }),
        ] {
            let pod = json!({ "spec": spec });
            let list = json!({ "metadata": {}, "items": vec![&pod; 5] });
            let pod = format!("{pod:#}");
            let list = list.to_string();
            for (text, taken) in [
                (&pod, taken::<Pod>(&pod)),
                (&pod, taken::<Value>(&pod)),
                (&list, taken::<ObjectList<Pod>>(&list)),
            ] {
                let estimate = decoded_size(text.as_bytes());
                if estimate < taken {
                    too_low.push(format!("{estimate} is under {taken} for {list:.200}"));
                }
            }
        }
        assert!(too_low.is_empty(), "{too_low:#?}");
    }

    #[test]
    fn what_is_inside_a_string_counts_only_as_text() {
        let [plain, odd] = [r#"["aaaaaaaa"]"#, r#"["\"[{,\\{"]"#].map(str::as_bytes);
        assert_eq!(decoded_size(plain), decoded_size(odd));
    }

    proptest! {
        #[test]
        fn noise_has_a_size_that_its_length_bounds(noise in r#"[\[\]{}",:\\a ]{0,60}"#) {
            prop_assert!(decoded_size(noise.as_bytes()) <= (noise.len() + 1) * LARGE_STRUCT);
        }
    }
}
