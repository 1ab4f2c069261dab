//! The table of features over HTTP, in the shapes of the Assisted Installer's routes.

use std::collections::BTreeMap;

use axum::{
    Json, Router,
    extract::{Query, State, rejection::QueryRejection},
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::get,
};
use hangar_crds::{common::Arch, platform::PlatformType, release::Version};
use hangar_validation::{Catalog, Feature, Support, SupportQuery, UnavailableReason};
use serde::Deserialize;
use serde_json::{Value, json};

/// OpenShift 4.16 is built on Kubernetes 1.29, and the two advance together.
const OPENSHIFT_4_MINOR_OFFSET: u16 = 13;

const ARCHITECTURES: [(&str, Arch); 4] = [
    ("X86_64_ARCHITECTURE", Arch::Amd64),
    ("ARM64_ARCHITECTURE", Arch::Arm64),
    ("PPC64LE_ARCHITECTURE", Arch::Ppc64le),
    ("S390X_ARCHITECTURE", Arch::S390x),
];

#[derive(Debug, thiserror::Error)]
enum BadRequest {
    #[error("{0}")]
    Query(String),
    #[error(
        "openshift_version must be a Kubernetes version such as 1.34, or an OpenShift version \
         such as 4.21"
    )]
    Version,
    #[error("cpu_architecture must be one of x86_64, aarch64, ppc64le, s390x, multi")]
    Architecture,
    #[error("platform_type must be one of {}", .0.join(", "))]
    Platform(Vec<&'static str>),
}

type Handler = fn(&Catalog, Selection) -> Value;

pub(crate) fn routes(catalog: &'static Catalog) -> Router {
    let route = |answer: Handler| get(move |state, query| respond(state, query, answer));
    Router::new()
        .route("/v2/support-levels/features", route(features))
        .route("/v2/support-levels/features/detailed", route(detailed_features))
        .route("/v2/support-levels/architectures", route(architectures))
        .with_state(catalog)
}

async fn respond(
    State(catalog): State<&'static Catalog>,
    query: Result<Query<Parameters>, QueryRejection>,
    answer: Handler,
) -> Response {
    let parameters = query.map_err(|rejection| BadRequest::Query(rejection.body_text()));
    match parameters.and_then(|Query(parameters)| parameters.selection(catalog)) {
        Ok(selection) => Json(answer(catalog, selection)).into_response(),
        Err(reason) => {
            let body = Json(json!({ "code": "400", "reason": reason.to_string() }));
            (StatusCode::BAD_REQUEST, body).into_response()
        }
    }
}

fn features(catalog: &Catalog, Selection { platform, target }: Selection) -> Value {
    let levels = catalog.features(platform, target).map(|(id, support)| (id, support.level()));
    json!({ "features": BTreeMap::from_iter(levels) })
}

fn detailed_features(catalog: &Catalog, Selection { platform, target }: Selection) -> Value {
    let entry = |(id, support): (&str, Support)| {
        let reason = match support {
            Support::On(_) => None,
            Support::Off(UnavailableReason::Platform) => Some("platform"),
            Support::Off(UnavailableReason::Architecture(_)) => Some("cpuArchitecture"),
            Support::Off(UnavailableReason::Release { .. }) => Some("openshiftVersion"),
        };
        json!({
            "feature-support-level-id": id,
            "support_level": support.level(),
            "incompatibilities": [],
            "reason": reason,
        })
    };
    let features: Value = catalog.features(platform, target).map(entry).collect();
    json!({ "features": features, "operators": [] })
}

fn architectures(catalog: &Catalog, Selection { platform, target }: Selection) -> Value {
    let levels = ARCHITECTURES.map(|(id, arch)| {
        let target = SupportQuery { arch: Some(arch), ..target };
        (id, catalog.support(Feature::Machines, platform, target).level())
    });
    // Every Release serves every architecture, so a mixed cluster takes only a second one.
    let mut ranked = levels.map(|(_, level)| level);
    ranked.sort();
    let [.., second_best, _] = ranked;
    let levels = levels.into_iter().chain([("MULTIARCH_RELEASE_IMAGE", second_best)]);
    json!({ "architectures": BTreeMap::from_iter(levels) })
}

#[derive(Deserialize)]
struct Parameters {
    #[serde(alias = "version")]
    openshift_version: Option<String>,
    cpu_architecture: Option<String>,
    platform_type: Option<String>,
}

/// What a request asks about. Without a platform, it asks about all of them.
struct Selection {
    platform: Option<PlatformType>,
    target: SupportQuery,
}

impl Parameters {
    fn selection(self, catalog: &Catalog) -> Result<Selection, BadRequest> {
        let version =
            self.openshift_version.as_deref().and_then(version).ok_or(BadRequest::Version)?;
        let arch = architecture(self.cpu_architecture.as_deref().unwrap_or("x86_64"))?;
        let platform = self.platform_type.map(|name| platform(catalog, &name)).transpose()?;
        Ok(Selection { platform, target: SupportQuery { version: Some(version), arch } })
    }
}

fn version(text: &str) -> Option<Version> {
    let mut numbers = text.trim_start_matches('v').split(['.', '-']).map(str::parse::<u16>);
    let minor = match (numbers.next()?.ok()?, numbers.next()?.ok()?) {
        (1, minor) => minor,
        (4, minor) => minor.checked_add(OPENSHIFT_4_MINOR_OFFSET)?,
        _ => return None,
    };
    Some(Version { major: 1, minor, patch: 0 })
}

fn architecture(name: &str) -> Result<Option<Arch>, BadRequest> {
    match name {
        "x86_64" | "amd64" => Ok(Some(Arch::Amd64)),
        "aarch64" | "arm64" => Ok(Some(Arch::Arm64)),
        "ppc64le" => Ok(Some(Arch::Ppc64le)),
        "s390x" => Ok(Some(Arch::S390x)),
        "multi" => Ok(None),
        _ => Err(BadRequest::Architecture),
    }
}

fn platform(catalog: &Catalog, name: &str) -> Result<PlatformType, BadRequest> {
    let found = catalog.0.iter().find(|platform| platform.name.eq_ignore_ascii_case(name));
    found.map(|platform| platform.kind).ok_or_else(|| {
        BadRequest::Platform(catalog.0.iter().map(|platform| platform.name).collect())
    })
}

#[cfg(test)]
mod tests {
    use hangar_validation::{CATALOG, FeatureSupport, Platform, SupportLevel};

    use super::*;

    async fn ask(catalog: &'static Catalog, answer: Handler, query: &str) -> (StatusCode, Value) {
        let query = Query::try_from_uri(&format!("/?{query}").parse().unwrap());
        let (head, body) = respond(State(catalog), query, answer).await.into_parts();
        let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
        (head.status, serde_json::from_slice(&body).unwrap())
    }

    #[tokio::test]
    async fn levels_follow_version_platform_and_architecture() {
        for (query, id, expected) in [
            ("openshift_version=4.16.3", "OIDC_AUTHENTICATION", json!("unavailable")),
            ("openshift_version=4.17.0-rc.0", "OIDC_AUTHENTICATION", json!("supported")),
            ("openshift_version=4.14", "CUSTOM_MANIFEST", json!("unsupported")),
            ("version=v1.34", "KUBEVIRT_INTEGRATION", json!("tech-preview")),
            ("version=1.34&platform_type=kubevirt", "KUBEVIRT_INTEGRATION", Value::Null),
            ("version=1.34&platform_type=none", "MACHINES", json!("tech-preview")),
            ("version=1.34&cpu_architecture=s390x", "MACHINES", json!("unavailable")),
            ("version=1.34&cpu_architecture=multi", "MACHINES", json!("tech-preview")),
        ] {
            let (status, body) = ask(&CATALOG, features, query).await;
            assert_eq!((status, &body["features"][id]), (StatusCode::OK, &expected), "{query}");
        }
    }

    #[tokio::test]
    async fn a_bad_parameter_is_named() {
        for (query, expected) in [
            ("", "openshift_version"),
            ("openshift_version=3.11", "openshift_version"),
            ("openshift_version=4.65535", "openshift_version"),
            ("version=1.34&version=1.33", "openshift_version"),
            ("version=1.34&cpu_architecture=mips", "cpu_architecture"),
            ("version=1.34&platform_type=vsphere", "platform_type must be one of kubevirt, aws"),
        ] {
            let (status, body) = ask(&CATALOG, features, query).await;
            assert_eq!(status, StatusCode::BAD_REQUEST, "{query}");
            assert!(body["reason"].as_str().unwrap().contains(expected), "{query}: {body}");
        }
    }

    #[tokio::test]
    async fn a_made_up_platform_needs_only_its_row() {
        static MADE_UP: Catalog = Catalog(&[Platform {
            kind: PlatformType::None,
            name: "mainframe",
            id: "MAINFRAME_PLATFORM",
            architectures: &[Arch::S390x, Arch::Ppc64le],
            offers: &[&[FeatureSupport::new(Feature::Machines, SupportLevel::DevPreview)]],
            cluster_checks: &[],
            pool_checks: &[],
            questions: &[],
            page: None,
        }]);
        let query = "version=1.34&platform_type=mainframe";

        let (_, body) = ask(&MADE_UP, architectures, query).await;
        let expected = json!({
            "X86_64_ARCHITECTURE": "unavailable",
            "ARM64_ARCHITECTURE": "unavailable",
            "PPC64LE_ARCHITECTURE": "dev-preview",
            "S390X_ARCHITECTURE": "dev-preview",
            "MULTIARCH_RELEASE_IMAGE": "dev-preview",
        });
        assert_eq!(body["architectures"], expected);

        let (_, body) = ask(&MADE_UP, detailed_features, query).await;
        let expected = json!({
            "feature-support-level-id": "MACHINES",
            "support_level": "unavailable",
            "incompatibilities": [],
            "reason": "cpuArchitecture",
        });
        assert_eq!(body["features"][0], expected);
    }
}
