//! The mirrors that a worker's runtime can be given.

use hangar_crds::hosted_cluster::ImageContentSource;

use crate::Problems;

/// The registry that `source` is in, and the URL that containerd asks in its place.
///
/// containerd mirrors whole registries and can only prefix a repository's path, so a mirror that
/// renames its source cannot be given to it.
pub fn containerd_mirror<'a>(source: &'a str, mirror: &str) -> Option<(&'a str, String)> {
    let split = |name: &'_ str| name.find('/').unwrap_or(name.len());
    let (registry, repository) = source.split_at(split(source));
    let (host, path) = mirror.split_at(split(mirror));
    let is_host = registry.starts_with(|c: char| c.is_ascii_alphanumeric())
        && registry.chars().all(|c| c.is_ascii_alphanumeric() || ".-:".contains(c));
    let prefix = path.strip_suffix(repository).filter(|_| is_host)?;
    Some((registry, format!("https://{host}/v2{prefix}")))
}

pub(crate) fn report_unusable_mirrors(sources: &[ImageContentSource], ignored: &mut Problems) {
    for (index, entry) in sources.iter().enumerate() {
        if entry.mirrors.iter().any(|mirror| containerd_mirror(&entry.source, mirror).is_none()) {
            ignored.add(
                format!("spec.imageContentSources[{index}]"),
                "the add-ons' images follow it, but containerd on workers uses a mirror only if \
                 its path ends with the source's",
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn containerd_gets_the_mirrors_that_keep_their_sources_path() {
        for (source, mirror, expected) in [
            ("a.test", "m.test:5000", Some("https://m.test:5000/v2")),
            ("a.test", "m.test/a", Some("https://m.test/v2/a")),
            ("a.test/team/app", "m.test/a/team/app", Some("https://m.test/v2/a")),
            ("a.test/team/app", "m.test/renamed", None),
            ("..", "m.test", None),
        ] {
            let url = containerd_mirror(source, mirror).map(|(_, url)| url);
            assert_eq!(url.as_deref(), expected, "{source} at {mirror}");
        }
    }

    #[test]
    fn a_renaming_mirror_is_reported() {
        let entry = |mirror: &str| ImageContentSource {
            source: "a.test/app".into(),
            mirrors: vec![mirror.into()],
        };
        let mut ignored = Problems::default();
        report_unusable_mirrors(&[entry("m.test/app"), entry("m.test/other")], &mut ignored);
        assert!(ignored.iter().map(|problem| &problem.path).eq(["spec.imageContentSources[1]"]));
    }
}
