//! The flags by which an admin chooses images.

use hangar_crds::hosted_cluster::ImageContentSource;

/// The images that no Release names, and where control planes pull theirs from.
#[derive(clap::Args, Debug)]
pub struct ImageOptions {
    /// Hangar's image as hosted clusters pull it, to run as their node agents and tunnels
    #[arg(long, value_name = "IMAGE")]
    pub(crate) agent_image: String,

    /// The CNCF distribution registry, for clusters with `imageRegistry`
    #[arg(long, value_name = "IMAGE", default_value = "docker.io/library/registry:2.8.3")]
    pub(crate) registry_image: String,

    /// A registry or repository, and what replaces it in the images of control planes
    #[arg(long = "control-plane-mirror", value_name = "SOURCE=MIRROR", value_parser = parse_mirror)]
    pub(crate) control_plane_mirrors: Vec<ImageContentSource>,
}

fn parse_mirror(text: &str) -> Result<ImageContentSource, &'static str> {
    let is_name = |name: &str| name.split('/').all(|segment| !segment.is_empty());
    match text.split_once('=') {
        Some((source, mirror)) if is_name(source) && is_name(mirror) => {
            Ok(ImageContentSource { source: source.into(), mirrors: vec![mirror.into()] })
        }
        _ => Err("give two names with no scheme, such as registry.k8s.io=mirror.example.com/k8s"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mirror_is_two_names() {
        let parsed = parse_mirror("a.test=m.test:5000/a").unwrap();
        assert_eq!((&*parsed.source, parsed.mirrors), ("a.test", vec!["m.test:5000/a".into()]));
        for text in ["a.test", "a.test=", "=m.test", "a.test/=m.test", "a.test=https://m.test"] {
            assert!(parse_mirror(text).is_err(), "{text}");
        }
    }
}
