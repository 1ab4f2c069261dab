//! What each component requests in each size class, and how it is tuned.

use k8s_openapi::api::core::v1::{EnvVar, ResourceRequirements};

use crate::{
    component::{Component, Size},
    workload::resource_requests,
};

/// The small class requests about twice the CPU that `bench density` measures, and one and a half
/// times the memory. etcd gets more, for its memory-mapped database.
pub(super) fn requests(component: Component, size: Size) -> ResourceRequirements {
    let [small, medium, large] = match component {
        Component::Etcd => [("25m", "64Mi"), ("200m", "512Mi"), ("1", "2Gi")],
        Component::ApiServer => [("50m", "224Mi"), ("400m", "1536Mi"), ("2", "6Gi")],
        Component::ControllerManager => [("25m", "64Mi"), ("100m", "256Mi"), ("500m", "1Gi")],
        Component::Scheduler => [("10m", "32Mi"), ("50m", "128Mi"), ("250m", "512Mi")],
        Component::Tunnel => [("5m", "16Mi"), ("25m", "48Mi"), ("100m", "192Mi")],
    };
    let (cpu, memory) = match size {
        Size::Small => small,
        Size::Medium => medium,
        Size::Large => large,
    };
    resource_requests(cpu, memory)
}

/// Go lets its heap double between collections. A small cluster is mostly idle, so it has the time
/// to collect more often, and its memory is what limits how many fit.
pub(super) fn tuning(component: Component, size: Size) -> Option<EnvVar> {
    let collect_often = EnvVar { name: "GOGC".into(), value: Some("30".into()), value_from: None };
    (size == Size::Small && component.is_upstream()).then_some(collect_often)
}
