//! What the controllers would make of one state of a cluster's objects, by their own functions.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use hangar_blueprint::{
    control_plane::ControlPlane,
    digest,
    inputs::Contents,
    machine_config::MachineConfig,
    record::{Progress, Record},
    strategy::{Publishing, Strategy},
    validated::{OperatorConfig, ValidatedCluster},
    validation::{
        ClusterFacts, PoolFacts, PoolVersions, ResolvedSpec, validate_cluster, validate_pool,
    },
};
use hangar_crds::{
    HostedCluster, NodePool,
    hosted_cluster::{Endpoint, Running},
    machine::MachineTemplate,
    release::ReleaseSpec,
};
use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::{Value, from_value};

use crate::{
    check::contents_of,
    json::{at, text},
};

/// The facts that are the same for every state of the objects that is rendered.
#[derive(Default)]
pub(super) struct PlanContext<'a> {
    pub(super) releases: &'a [ReleaseSpec],
    pub(super) record: Option<Record>,
    /// The cluster as it was last accepted, as far as that can be seen.
    pub(super) earlier: Option<HostedCluster>,
    pub(super) running: Running,
    /// As they are stored, with their status.
    pub(super) pools: &'a [NodePool],
    pub(super) has_machines: bool,
    pub(super) now: Timestamp,
}

/// What the controllers would render from one state of a cluster's objects.
pub(super) struct RenderedState {
    pub(super) cluster: Option<HostedCluster>,
    /// A digest of each component's pod template. Its pods restart when that changes.
    pub(super) pods: Result<BTreeMap<&'static str, String>>,
    pub(super) pools: BTreeMap<String, RenderedPool>,
}

pub(super) struct RenderedPool {
    pub(super) pool: NodePool,
    /// What its machines would be made from, or why the pool would be blocked.
    pub(super) template: Result<MachineTemplate>,
}

impl PlanContext<'_> {
    /// Makes up a record if the real one cannot be read. Its keys differ from the real ones, which
    /// does no harm as only differences between states are reported.
    pub(super) fn assume_record(&mut self, state: &Value) {
        let made = || {
            let (cluster, _, contents) = decode(state);
            Record::new(&self.validated(&cluster?, &[], &contents).ok()?, self.now).ok()
        };
        self.record = self.record.clone().or_else(made);
    }

    pub(super) fn render(&self, state: &Value) -> RenderedState {
        let (cluster, mut pools, contents) = decode(state);
        for pool in &mut pools {
            pool.status = self.stored(pool).and_then(|stored| stored.status.clone());
        }
        let validated = cluster.as_ref().context("there is no such HostedCluster: create it");
        let validated = validated.and_then(|cluster| self.validated(cluster, &pools, &contents));
        let pools = pools.into_iter().map(|pool| {
            let validated = validated.as_ref().ok().context("it waits for its cluster");
            let template =
                validated.and_then(|validated| self.template(&pool, validated, &contents));
            (pool.name_any(), RenderedPool { pool, template })
        });
        RenderedState {
            pools: pools.collect(),
            pods: validated.and_then(|validated| self.pods(&validated)),
            cluster,
        }
    }

    fn stored(&self, pool: &NodePool) -> Option<&NodePool> {
        self.pools.iter().find(|stored| stored.name_any() == pool.name_any())
    }

    fn validated(
        &self,
        cluster: &HostedCluster,
        pools: &[NodePool],
        contents: &Contents,
    ) -> Result<ValidatedCluster> {
        let facts = ClusterFacts {
            earlier: self.earlier.as_ref(),
            running: self.running,
            record: self.record.as_ref(),
            releases: self.releases,
            contents: Some(contents),
            pools: &pools.iter().map(PoolVersions::from).collect::<Vec<_>>(),
            has_machines: self.has_machines,
        };
        let ResolvedSpec { network, inputs, release, control_plane_release } =
            validate_cluster(cluster, &facts)?;
        let api = self.record.as_ref().and_then(|record| record.api_strategy.clone());
        let api = api.unwrap_or(Strategy::LoadBalancer { hostname: None });
        let mut maintenance =
            self.record.as_ref().map(|r| r.maintenance.clone()).unwrap_or_default();
        maintenance.size = inputs.operations.size.unwrap_or(maintenance.size);
        Ok(ValidatedCluster {
            id: cluster.id(),
            network,
            inputs,
            maintenance,
            publishing: Publishing { api, tunnel: None, reconsider_at: None },
            operator_config: OperatorConfig::default(),
            cluster: cluster.clone(),
            release,
            control_plane_release,
        })
    }

    fn control_plane(&self, validated: &ValidatedCluster) -> Result<ControlPlane> {
        let record = self.record.clone().map_or_else(|| Record::new(validated, self.now), Ok)?;
        let anywhere = Endpoint { host: "unpublished.invalid".into(), port: 443 };
        let seen = Progress {
            endpoint: record.endpoint.clone().or(Some(anywhere)),
            ..Progress::default()
        };
        validated.check_named_certificates(seen.endpoint.as_ref())?;
        Ok(ControlPlane::new(validated, &record.advanced(validated, &seen, self.now)?)?)
    }

    fn pods(&self, validated: &ValidatedCluster) -> Result<BTreeMap<&'static str, String>> {
        let control_plane = self.control_plane(validated)?;
        let templates = control_plane.workloads.iter().map(|(component, workload)| {
            (component.name(), digest(at(&workload.body, "/spec/template")))
        });
        Ok(templates.collect())
    }

    fn template(
        &self,
        pool: &NodePool,
        validated: &ValidatedCluster,
        contents: &Contents,
    ) -> Result<MachineTemplate> {
        let facts = PoolFacts {
            earlier: self.stored(pool),
            cluster: Some(&validated.cluster),
            control_plane: Some(validated.control_plane_release.spec.version),
            pinned: &[&validated.release, &validated.control_plane_release],
            releases: self.releases,
            node: Some(&validated.inputs.node),
        };
        Ok(validate_pool(pool, MachineConfig::read(pool, contents), &facts)?)
    }
}

/// What a new cluster that names no Secret would run.
pub(crate) fn control_plane_of(
    cluster: &HostedCluster,
    releases: &[ReleaseSpec],
) -> Result<ControlPlane> {
    let plan_context = PlanContext { releases, now: Timestamp::now(), ..PlanContext::default() };
    plan_context.control_plane(&plan_context.validated(cluster, &[], &Contents::new())?)
}

fn decode(state: &Value) -> (Option<HostedCluster>, Vec<NodePool>, Contents) {
    let objects = || state.as_object().into_iter().flat_map(|all| all.values());
    let of_kind = |kind| objects().filter(move |object| text(object, "/kind") == kind).cloned();
    (
        of_kind("HostedCluster").flat_map(from_value).next(),
        of_kind("NodePool").flat_map(from_value).collect(),
        objects().filter_map(contents_of).flatten().collect(),
    )
}
