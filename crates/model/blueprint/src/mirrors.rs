//! Renames an image for a mirror.

use hangar_crds::hosted_cluster::ImageContentSource;

/// `image`, moved to the first mirror of the longest source that holds it.
pub(crate) fn mirrored(image: &str, sources: &[ImageContentSource]) -> String {
    let moved = sources.iter().filter_map(|entry| {
        let rest = image.strip_prefix(&entry.source)?;
        // After a bare host a colon starts a port, and so names another registry.
        let is_tag = rest.starts_with([':', '@']) && entry.source.contains('/');
        let mirror = entry.mirrors.first()?;
        (rest.is_empty() || rest.starts_with('/') || is_tag)
            .then(|| (entry.source.len(), format!("{mirror}{rest}")))
    });
    moved.max_by_key(|(length, _)| *length).map_or_else(|| image.into(), |(_, image)| image)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_matches_whole_path_segments() {
        let source = |source: &str, mirror: &str| ImageContentSource {
            source: source.into(),
            mirrors: vec![mirror.into(), "second.test".into()],
        };
        let sources = [source("a.test", "m.test/a"), source("a.test/etcd", "m.test:5000/db")];
        for (image, expected) in [
            ("a.test/proxy:1", "m.test/a/proxy:1"),
            ("a.test/etcd:3", "m.test:5000/db:3"),
            ("a.test/etcdctl:3", "m.test/a/etcdctl:3"),
            ("a.test:5000/proxy:1", "a.test:5000/proxy:1"),
            ("a.testing/proxy:1", "a.testing/proxy:1"),
        ] {
            assert_eq!(mirrored(image, &sources), expected);
        }
    }
}
