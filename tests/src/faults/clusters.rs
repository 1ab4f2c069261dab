//! The lifecycle of a cluster and its pool.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use hangar_crds::{
    HostedCluster, NodePool,
    names::{ClusterId, label},
};
use hangar_stand_ins::fleet::Objects;
use kube::api::DeleteParams;
use serde_json::json;
use tokio::runtime::Runtime;

use super::{Scenario, TOTAL, conditions};
use crate::{
    Management, Object, Role,
    fleet::{CONTROLLERS, Site, is_full, kind, kinds},
};

const RELEASES: [&str; 2] = ["kubernetes:v1.33", "kubernetes:v1.34"];
/// The letters that follow a pool's name in a machine's.
const SUFFIX: usize = 5;

/// The scenario that takes a HostedCluster and its NodePool from creation to deletion.
pub struct Clusters {
    site: Site,
    id: ClusterId,
    earlier_boots: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Create,
    Grow,
    Shrink,
    Upgrade,
    Delete,
}

impl Clusters {
    /// Starts an API server and a simulated fleet with room for one cluster.
    pub fn new() -> Result<Self> {
        let site = Site::start(1)?;
        Ok(Self {
            id: site.clusters.first().context("no cluster")?.clone(),
            site,
            earlier_boots: 0,
        })
    }

    fn all(&self) -> Result<Vec<(String, Object)>> {
        let api = &self.site.api;
        let lists = kinds().map(async |kind| {
            let is_tenants = |object: &Object| {
                object.at("/metadata/labels").get(label::CLUSTER_NAME).is_some()
                    || object.name() == self.id.name
            };
            api.list(&kind, |object| is_tenants(&object).then(|| (kind.kind.clone(), object))).await
        });
        Ok(self.site.runtime.block_on(try_join_all(lists))?.concat())
    }

    /// Without the random part of a machine's name.
    fn generalised(&self, name: &str) -> String {
        let stem = format!("{}-", self.id.name);
        match name.split_once(&stem) {
            Some((start, rest)) if rest.split('-').next().is_some_and(|s| s.len() == SUFFIX) => {
                format!("{start}{stem}*{}", rest.get(SUFFIX..).unwrap_or_default())
            }
            _ => name.into(),
        }
    }
}

impl Scenario for Clusters {
    type Step = Step;
    const STEPS: &[Step] = &[Step::Create, Step::Grow, Step::Shrink, Step::Upgrade, Step::Delete];
    const CONTROLLERS: &[&str] = &CONTROLLERS;

    fn management(&self) -> &Management {
        &self.site.management
    }

    fn runtime(&self) -> &Runtime {
        &self.site.runtime
    }

    fn start(&self, controller: &str, proxy: SocketAddr, _is_rival: bool) -> Result<Role> {
        self.site.start_controller(controller, Some(proxy))
    }

    fn take(&mut self, step: Step) -> Result<()> {
        let Self { site, id, earlier_boots } = self;
        let ([old, new], both) = (RELEASES, [kind::<HostedCluster>(), kind::<NodePool>()]);
        let scale =
            async |size| site.api.edit(&kind::<NodePool>(), id, json!({ "replicas": size })).await;
        *earlier_boots = site.fleet.infrastructure.boots();
        site.runtime.block_on(async {
            match step {
                Step::Create => site.create(id, old, 1).await?,
                Step::Grow => scale(3).await?,
                Step::Shrink => scale(2).await?,
                Step::Upgrade => {
                    for kind in &both {
                        site.api.edit(kind, id, json!({ "release": { "image": new } })).await?;
                    }
                }
                Step::Delete => {
                    for api in both.map(|kind| site.api.of(&kind, &id.namespace)) {
                        api.delete(&id.name, &DeleteParams::default()).await?;
                    }
                }
            }
            Ok(())
        })
    }

    fn is_done(&self, step: Step) -> Result<bool> {
        let all = self.all()?;
        let is_settled = |(kind, object): &(String, Object)| match &**kind {
            "HostedCluster" => object.is("Available") && !object.is("Progressing"),
            "NodePool" => is_full(object),
            "Machine" => {
                let version = if step == Step::Upgrade { "1.34" } else { "1.33" };
                object.text("/status/phase") == "Ready"
                    && object.text("/spec/template/version").starts_with(version)
            }
            _ => true,
        };
        Ok(if step == Step::Delete { all.is_empty() } else { all.iter().all(is_settled) })
    }

    fn state(&self) -> Result<Vec<String>> {
        let (fleet, all, mut lines) = (&self.site.fleet, self.all()?, Vec::new());
        let guest = &fleet.guest(&self.id.control_plane_namespace())?.objects;
        let elsewhere: [(_, &Objects); 2] =
            [("guest", guest), ("cloud", &fleet.infrastructure.objects)];
        for (kind, object) in &all {
            let facts = [
                "/metadata/finalizers",
                "/metadata/deletionTimestamp",
                "/spec/template/spec/containers/0/image",
                "/spec/template/version",
                "/spec/registered",
                "/status/phase",
                "/status/replicas",
                "/status/version/history/0/state",
                "/status/version/history/0/version",
            ];
            let facts = facts.iter().map(|fact| object.at(fact)).filter(|fact| !fact.is_null());
            let name = self.generalised(object.name());
            lines.push(format!("{kind} {name} {}", json!(Vec::from_iter(facts))));
            lines.extend(conditions(object).map(|line| format!("{kind} {line}")));
        }
        // What has a machine's name keeps it here unless there is such a Machine, and so stands out.
        let machines = Vec::from_iter(all.iter().filter(|(kind, _)| kind == "Machine"));
        let mark = machines.first().map(|(_, machine)| machine.text("/spec/mark"));
        for (server, objects) in elsewhere {
            // Kubernetes clears away the requests of a kubelet that was stopped while it waited.
            for place in
                objects.places().into_iter().filter(|p| p.plural != "certificatesigningrequests")
            {
                let is_owned = machines.iter().any(|(_, m)| place.name.starts_with(m.name()));
                let name = if is_owned { self.generalised(&place.name) } else { place.name };
                // Each run has a mark of its own.
                let name = mark.map_or(name.clone(), |mark| name.replace(mark, "MARK"));
                lines.push(format!("{server}: {} {name}", place.plural));
            }
        }
        let boots = fleet.infrastructure.boots() - self.earlier_boots;
        lines.push(format!("{TOTAL} {boots} VMs were made in this step"));
        lines.sort();
        Ok(lines)
    }
}
