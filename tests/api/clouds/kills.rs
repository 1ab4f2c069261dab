//! The contract's kills, against the real nodepool-controller.
//!
//! The controller runs under the chart's RBAC, with a simulated control plane and guest. Its cloud
//! is the backend's peer, and it is killed whenever the peer's front holds one of its calls.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hangar_crds::{Machine, NodePool, Release, names::CLOUD_ACCOUNT};
use hangar_stand_ins::front::Handling;
use hangar_tests::{
    Environment, Role,
    fleet::{Site, kind},
    manifests::{config_map, hosted_cluster, merged, node_pool, object, secret, services},
};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, ResourceExt, api::DeleteParams};
use serde_json::{Value, json};
use tokio::{
    task::spawn_blocking,
    time::{Instant, sleep},
};

use super::{
    contract::on_each_kind_of_call,
    peer::{Login, SharedPeer},
};
use crate::harness::WAIT_TIMEOUT;

const RELEASE: &str = "contract:v1.34";
/// Peers cannot be watched.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Where the controller finds its cloud.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Route {
    /// At the address in the cluster's platform settings.
    ByTheSpec,
    /// On the management cluster, whose API is then behind the peer's front.
    OnTheManagementCluster,
}

/// Gives a machine its instance and takes it away again, and kills the controller before and after
/// the first call of each kind. `start` is given the management cluster.
pub(super) async fn run(
    route: Route,
    start: impl AsyncFnOnce(&Site) -> Result<SharedPeer>,
) -> Result<()> {
    // A Site has a runtime of its own, which can neither start nor stop on this one's thread.
    let site = spawn_blocking(|| Site::start(1)).await??;
    let outcome = async { create_and_delete(&site, start(&site).await?, route).await }.await;
    spawn_blocking(|| drop(site)).await?;
    outcome
}

async fn create_and_delete(site: &Site, peer: SharedPeer, route: Route) -> Result<()> {
    let id = site.clusters.first().context("the site has no cluster")?;
    let namespace = id.control_plane_namespace();
    let machines = Api::<Machine>::namespaced(site.api.0.clone(), &namespace);
    let secrets = Api::<Secret>::namespaced(site.api.0.clone(), &namespace);
    let hosted = site.start_controller("hostedcluster-controller", None)?;
    hosted.until_leads()?;
    site.management.until_served(&["hostedclusters", "nodepools"])?;
    let mut controller = Controller::start(site, &peer, route)?;

    on_each_kind_of_call(&peer, [|| Handling::StallBefore, || Handling::StallAfter]);
    apply_manifests(site, &peer).await?;
    let launched = async || {
        let Some(machine) = machines.list(&Default::default()).await?.items.pop() else {
            return Ok(None);
        };
        let inventory = peer.inventory(&machine.spec.mark).await?;
        let is_launched = machine.spec.provider_id.is_some() && !inventory.instances.is_empty();
        Ok(is_launched.then_some(machine))
    };
    let machine = controller.until("the machine's instance", launched).await?;
    let mark = &machine.spec.mark;

    let node = object("v1", "Node", &machine.node_name(), json!({}));
    site.fleet.guest(&namespace)?.objects.put("nodes", "", &machine.node_name(), Some(node));
    let joined = async || {
        let instances = peer.inventory(mark).await?.instances;
        let has_boot_data = secrets.get_opt(&machine.user_data_secret()).await?.is_some();
        Ok((instances.len() == 1 && !has_boot_data).then_some(instances))
    };
    let instances = controller.until("one instance, and no boot data", joined).await?;
    ensure!(instances.iter().all(|held| held.key == machine.spec.key), "{instances:?}");
    let all = machines.list(&Default::default()).await?;
    ensure!(all.iter().map(Machine::name_any).eq([machine.name_any()]), "the Machine was replaced");

    // Deletion may reuse kinds of call that creation has already been through.
    on_each_kind_of_call(&peer, [|| Handling::StallBefore, || Handling::StallAfter]);
    let pools = site.api.of(&kind::<NodePool>(), &id.namespace);
    pools.delete(&id.name, &DeleteParams::default()).await?;
    let deleted = async || {
        peer.inventory(mark).await?;
        Ok(machines.get_opt(&machine.name_any()).await?.is_none().then_some(()))
    };
    controller.until("the Machine to go", deleted).await?;
    let left = peer.inventory(mark).await?;
    ensure!(left.instances.is_empty() && left.attachments.is_empty(), "the machine left {left:?}");

    let clusters = site.api.of(&kind::<hangar_crds::HostedCluster>(), &id.namespace);
    clusters.delete(&id.name, &DeleteParams::default()).await?;
    let released = async || Ok(secrets.get_opt(CLOUD_ACCOUNT).await?.is_none().then_some(()));
    controller.until("the cloud account to be released", released).await?;
    let left = peer.inventory(mark).await?;
    ensure!(left.shared.is_empty(), "the cluster left {left:?}");
    ensure!(controller.kills >= 8, "killed only {} times", controller.kills);
    Ok(())
}

/// Creates the cluster and the pool that the peer's account and template describe.
async fn apply_manifests(site: &Site, peer: &SharedPeer) -> Result<()> {
    let id = site.clusters.first().context("the site has no cluster")?;
    // On AWS, this login needs no identity of Hangar's own.
    let account = peer.account(Login::Rotated).await?;
    let template = peer.template()?;

    let releases = Api::<Release>::all(site.api.0.clone()).list(&Default::default()).await?;
    let release = releases.into_iter().find(|release| release.spec.version == template.version);
    let image = json!({
        "platform": template.platform.kind,
        "arch": template.arch,
        "image": template.image,
        "userData": template.user_data,
    });
    let spec = merged(
        json!(release.context("the chart has no Release of the template's version")?.spec),
        json!({ "answersTo": [RELEASE], "nodeImages": [image] }),
    );
    let release = object("hangar.dev/v1alpha1", "Release", "contract", json!({ "spec": spec }));
    site.api.create("", release).await?;

    if let Some(name) = account.platform.credentials_secret() {
        // The site comes with a Secret for its own simulated cloud.
        let secrets = site.api.of(&kind::<Secret>(), &id.namespace);
        secrets.delete_opt(name, &DeleteParams::default()).await?;
        site.api.create(&id.namespace, secret(name, json!(account.secret))).await?;
    }
    if let Some(name) = account.platform.trust_bundle() {
        let bundle = config_map(name, json!({ "ca-bundle.crt": account.trust_bundle }));
        site.api.create(&id.namespace, bundle).await?;
    }
    let release = json!({ "image": RELEASE });
    let published = json!({ "type": "NodePort", "nodePort": { "address": "127.0.0.1" } });
    // PowerVC needs it, and this is its peer's subnet.
    let networking = json!({ "machineNetwork": [{ "cidr": "10.201.0.0/24" }] });
    let cluster =
        json!({ "release": release, "platform": account.platform, "networking": networking });
    let cluster = hosted_cluster(&id.name, merged(cluster, services(published, Value::Null)));
    site.api.create(&id.namespace, cluster).await?;
    let pool = json!({ "release": release, "arch": template.arch, "platform": template.platform });
    site.api.create(&id.namespace, node_pool(&id.name, &id.name, pool)).await
}

/// The nodepool-controller under test.
struct Controller<'a> {
    role: Role,
    peer: &'a SharedPeer,
    kills: usize,
}

impl<'a> Controller<'a> {
    fn start(site: &Site, peer: &'a SharedPeer, route: Route) -> Result<Self> {
        let arguments = [
            "nodepool-controller",
            "--exempt-network=127.0.0.0/8",
            // A cloud may make a second instance for a repeated call, which only the sweep removes.
            "--sweep-after=10s",
            // The peer's hosts report no disks.
            "--host-min-disk=0",
        ]
        .map(String::from);
        let environment = Environment {
            etc: Some(site.fleet.etc()),
            front: (route == Route::OnTheManagementCluster).then(|| peer.front()),
            ..Environment::default()
        };
        let role = Role::start_as(
            &site.management,
            "hangar-nodepool-controller",
            &arguments,
            environment,
        )?;
        Ok(Self { role, peer, kills: 0 })
    }

    /// Waits until `look` finds something, and restarts the controller at each call that is held.
    async fn until<T>(
        &mut self,
        what: &str,
        look: impl AsyncFn() -> Result<Option<T>>,
    ) -> Result<T> {
        let mut deadline = Instant::now() + WAIT_TIMEOUT;
        loop {
            if let Some(found) = look().await? {
                return Ok(found);
            }
            ensure!(Instant::now() < deadline, "still waiting for {what}:\n{}", self.role.log());
            tokio::select! {
                () = sleep(POLL_INTERVAL) => {}
                () = self.peer.front().stalled() => {
                    self.role.kill()?;
                    self.role.keep_running()?;
                    self.kills += 1;
                    // Each kill is at a call further on, so the wait for progress starts again.
                    deadline = Instant::now() + WAIT_TIMEOUT;
                }
            }
        }
    }
}
