//! Gives a cluster's Services their load balancers, and reports on each in its status.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use hangar_cloud::{ErrorClass, Exposure, Ingress};
use hangar_controller_kit::guest::{Guest, listed, with_deadline};
use hangar_controller_kit::{Action, Cache, ConditionUpdate, ListWatch};
use hangar_crds::{HostedCluster, conditions::cluster::LOAD_BALANCERS_READY, names::ClusterId};
use hangar_planner::demand::HeapSize;
use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::Service,
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
};
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};

use super::{
    PartStatus, Watches, WorkloadReconciler,
    requests::{CONDITION, Decision, REFUSED, Request, decide},
};
use crate::Error;

/// Clouds do not say when a load balancer gets its address, or loses it.
const PENDING_INTERVAL: Duration = Duration::from_secs(2);
const SETTLED_INTERVAL: Duration = Duration::from_secs(60);
/// A load balancer that is pending for this long needs a person, so fast polling stops.
const FAST_POLL_TIMEOUT: Duration = Duration::from_mins(5);
/// How many Services the cluster's condition names.
const MAX_NAMED_SERVICES: usize = 5;

/// Each load balancer's addresses, by its key.
type BalancerAddresses = BTreeMap<String, Result<Vec<Ingress>, hangar_cloud::Error>>;

/// What Hangar writes to a Service's status.
struct ServiceStatus {
    addresses: Vec<Ingress>,
    update: ConditionUpdate,
}

impl WorkloadReconciler {
    pub(super) async fn sync_balancers(
        &self,
        cluster: &HostedCluster,
        guest: &Guest<Watches>,
    ) -> Result<PartStatus, Error> {
        if !self.has_balancers(cluster) {
            return Ok(PartStatus::default());
        }
        let id = cluster.id();
        let queue = self.shared.queues.workloads.clone();
        let services = guest.services.get_or_init(|| {
            let all = ListWatch::all(guest.server());
            let id = id.clone();
            Cache::within_budget(all, "Services", Request::of, HeapSize::heap_size, move |_, _| {
                queue.enqueue_cluster(&id)
            })
        });
        listed("Services", services).await?;
        let (mut wanted, decisions) = decide(services.values(), self.limit(cluster));
        wanted.ingress.take_if(|_| !cluster.spec.platform.passes_ingress_through());

        let is_idle = wanted == Exposure::default()
            && decisions.iter().all(|(_, d)| *d == Decision::NotAsked);
        let mut made = match (is_idle, cluster.condition(LOAD_BALANCERS_READY)) {
            (true, None) => BalancerAddresses::new(),
            // The condition is written first, so that a crash cannot leave a load balancer that
            // nothing would clean up.
            (false, None) => {
                return Ok(PartStatus {
                    update: Some(ConditionUpdate::unknown("starting")),
                    next: None,
                });
            }
            (_, Some(_)) => self.expose(&id, &wanted).await?,
        };

        let has_failed = made.values().any(Result::is_err);
        let now = Timestamp::now();
        let mut unready = Vec::new();
        let mut requeue_after = SETTLED_INTERVAL;
        let mut statuses = Vec::new();
        for (request, decision) in decisions {
            let wanted_status = match decision {
                Decision::Granted(key) => Some(ServiceStatus::granted(made.remove(&key), &request)),
                Decision::Refused(why) => Some(ServiceStatus::refused(why)),
                Decision::NotAsked => None,
            };
            if let Some(ServiceStatus { update, .. }) =
                wanted_status.as_ref().filter(|wanted_status| !wanted_status.update.is_true())
            {
                unready.push(format!(
                    "{}/{}: {}",
                    request.service.namespace, request.service.name, update.message
                ));
                let waited =
                    now.duration_since(transition_time(&request, update, now).0).unsigned_abs();
                if update.reason != REFUSED && waited < FAST_POLL_TIMEOUT {
                    requeue_after = PENDING_INTERVAL;
                }
            }
            statuses.push((request, wanted_status));
        }
        with_deadline(write_statuses(&guest.client(), &statuses, now)).await??;
        let next =
            if has_failed { Action::retry(requeue_after) } else { Action::requeue(requeue_after) };
        if is_idle {
            return Ok(PartStatus::default());
        }
        Ok(PartStatus { update: Some(summary(unready)), next: Some(next) })
    }

    async fn expose(&self, id: &ClusterId, wanted: &Exposure) -> Result<BalancerAddresses, Error> {
        let account = self.shared.account(id).await?;
        let usage = account.usage();
        let wants_any = *wanted != Exposure::default();
        if usage.is_closing {
            return Err(hangar_cloud::Error::transient("leaving the cloud account").into());
        }
        let made = match account.instance_cache.cloud().expose(wanted).await {
            // Credentials that were never authorized have made nothing to clean up.
            Err(error) if error.class == ErrorClass::Auth && !wants_any && !usage.has_exposed => {
                BalancerAddresses::new()
            }
            made => made?,
        };
        if usage.has_exposed != wants_any {
            self.shared.note_exposure(id, wants_any).await?;
        }
        Ok(made)
    }
}

impl ServiceStatus {
    fn refused(why: String) -> Self {
        Self { addresses: Vec::new(), update: ConditionUpdate::new(false, REFUSED, why) }
    }

    fn granted(made: Option<Result<Vec<Ingress>, hangar_cloud::Error>>, request: &Request) -> Self {
        let pending = |why: &str| ConditionUpdate::new(false, "Pending", why);
        let (addresses, update) = match made.unwrap_or(Ok(Vec::new())) {
            Ok(none) if none.is_empty() => {
                (none, pending("waiting for the load balancer's address"))
            }
            Ok(addresses) => (addresses, ConditionUpdate::as_expected(true, "")),
            Err(error) if error.class == ErrorClass::Invalid => {
                return Self::refused(error.to_string());
            }
            // What it had before a change that failed is still there.
            Err(error) => (request.addresses.clone(), pending(&error.to_string())),
        };
        Self { addresses, update }
    }
}

fn summary(mut unready: Vec<String>) -> ConditionUpdate {
    if unready.len() > MAX_NAMED_SERVICES {
        let others = unready.split_off(MAX_NAMED_SERVICES).len();
        unready.push(format!("and {others} more"));
    }
    if unready.is_empty() {
        ConditionUpdate::as_expected(true, "")
    } else {
        ConditionUpdate::new(false, "ServicesWaiting", unready.join("; "))
    }
}

fn transition_time(request: &Request, update: &ConditionUpdate, now: Timestamp) -> Time {
    let same = request.condition.as_ref().filter(|reported| reported.reason == update.reason);
    same.map_or(Time(now), |reported| reported.last_transition_time.clone())
}

async fn write_statuses(
    client: &Client,
    statuses: &[(Arc<Request>, Option<ServiceStatus>)],
    now: Timestamp,
) -> kube::Result<()> {
    for (request, wanted_status) in statuses {
        let Some(status) = status_patch(request, wanted_status.as_ref(), now) else { continue };
        let services = Api::<Service>::namespaced(client.clone(), &request.service.namespace);
        let patch = Patch::Strategic(json!({ "status": status }));
        match services.patch_status(&request.service.name, &PatchParams::default(), &patch).await {
            Err(kube::Error::Api(gone)) if gone.is_not_found() => {}
            written => drop(written?),
        }
    }
    Ok(())
}

/// A patch for the Service's status, unless that says all this already.
fn status_patch(
    request: &Request,
    wanted_status: Option<&ServiceStatus>,
    now: Timestamp,
) -> Option<Value> {
    let Some(ServiceStatus { addresses, update }) = wanted_status else {
        let withdrawn = json!({ "type": CONDITION, "$patch": "delete" });
        let patch = json!({ "conditions": [withdrawn], "loadBalancer": { "ingress": null } });
        return request.condition.as_ref().map(|_| patch);
    };
    let condition = Condition {
        type_: CONDITION.into(),
        status: format!("{:?}", update.status),
        reason: update.reason.into(),
        message: update.message.clone(),
        last_transition_time: transition_time(request, update, now),
        observed_generation: None,
    };
    let is_known =
        request.condition.as_ref() == Some(&condition) && request.addresses == *addresses;
    let ingress: Value =
        addresses.iter().map(|at| json!({ "ip": at.ip, "hostname": at.hostname })).collect();
    (!is_known)
        .then(|| json!({ "conditions": [condition], "loadBalancer": { "ingress": ingress } }))
}
