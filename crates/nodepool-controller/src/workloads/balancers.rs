//! Gives a cluster's Services their load balancers, and tells each how it stands.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use hangar_cloud::{Class, Exposure, Ingress};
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
    Standing, Watches, Workloads,
    requests::{CONDITION, Decision, REFUSED, Request, decide},
};
use crate::Error;

/// Clouds do not say when a load balancer gets its address, or loses it.
const PENDING_INTERVAL: Duration = Duration::from_secs(2);
const SETTLED_INTERVAL: Duration = Duration::from_secs(60);
/// One that has waited for so long will take a person.
const EAGERNESS: Duration = Duration::from_mins(5);
/// How many Services the cluster's condition names.
const NAMED: usize = 5;

/// Each load balancer's addresses, by its key.
type Made = BTreeMap<String, Result<Vec<Ingress>, hangar_cloud::Error>>;

/// What a Service is told.
struct Answer {
    addresses: Vec<Ingress>,
    verdict: ConditionUpdate,
}

impl Workloads {
    pub(super) async fn balance(
        &self,
        cluster: &HostedCluster,
        guest: &Guest<Watches>,
    ) -> Result<Standing, Error> {
        if !self.has_balancers(cluster) {
            return Ok(Standing::default());
        }
        let (id, waker) = (cluster.id(), self.shared.queues.workloads.clone());
        let services = guest.services.get_or_init(|| {
            let (all, id) = (ListWatch::all(guest.server()), id.clone());
            Cache::within_budget(all, "Services", Request::of, HeapSize::heap_size, move |_, _| {
                waker.enqueue_cluster(&id)
            })
        });
        listed("Services", services).await?;
        let (mut wanted, decisions) = decide(services.values(), self.limit(cluster));
        wanted.ingress.take_if(|_| !cluster.spec.platform.passes_ingress_through());

        let is_idle = wanted == Exposure::default()
            && decisions.iter().all(|(_, d)| *d == Decision::NotAsked);
        let mut made = match (is_idle, cluster.condition(LOAD_BALANCERS_READY)) {
            (true, None) => Made::new(),
            // The condition comes first, so that nothing is made that could be forgotten.
            (false, None) => {
                return Ok(Standing {
                    verdict: Some(ConditionUpdate::unknown("starting")),
                    next: None,
                });
            }
            (_, Some(_)) => self.expose(&id, &wanted).await?,
        };

        let has_failed = made.values().any(Result::is_err);
        let (now, mut unready, mut look_again) = (Timestamp::now(), Vec::new(), SETTLED_INTERVAL);
        let mut answers = Vec::new();
        for (request, decision) in decisions {
            let answer = match decision {
                Decision::Granted(key) => Some(Answer::granted(made.remove(&key), &request)),
                Decision::Refused(why) => Some(Answer::refused(why)),
                Decision::NotAsked => None,
            };
            if let Some(Answer { verdict, .. }) =
                answer.as_ref().filter(|answer| !answer.verdict.is_true())
            {
                unready.push(format!(
                    "{}/{}: {}",
                    request.service.namespace, request.service.name, verdict.message
                ));
                let waited = now.duration_since(since(&request, verdict, now).0).unsigned_abs();
                if verdict.reason != REFUSED && waited < EAGERNESS {
                    look_again = PENDING_INTERVAL;
                }
            }
            answers.push((request, answer));
        }
        with_deadline(tell_all(&guest.client(), &answers, now)).await??;
        let next = if has_failed { Action::retry(look_again) } else { Action::requeue(look_again) };
        Ok(match is_idle {
            true => Standing::default(),
            false => Standing { verdict: Some(summary(unready)), next: Some(next) },
        })
    }

    async fn expose(&self, id: &ClusterId, wanted: &Exposure) -> Result<Made, Error> {
        let account = self.shared.account(id).await?;
        let (usage, wants_any) = (account.usage(), *wanted != Exposure::default());
        if usage.is_closing {
            return Err(hangar_cloud::Error::transient("leaving the cloud account").into());
        }
        let made = match account.instance_cache.cloud().expose(wanted).await {
            // Credentials that were never let in have left nothing to undo.
            Err(error) if error.class == Class::Auth && !wants_any && !usage.has_exposed => {
                Made::new()
            }
            made => made?,
        };
        if usage.has_exposed != wants_any {
            self.shared.note_exposure(id, wants_any).await?;
        }
        Ok(made)
    }
}

impl Answer {
    fn refused(why: String) -> Self {
        Self { addresses: Vec::new(), verdict: ConditionUpdate::new(false, REFUSED, why) }
    }

    fn granted(made: Option<Result<Vec<Ingress>, hangar_cloud::Error>>, request: &Request) -> Self {
        let pending = |why: &str| ConditionUpdate::new(false, "Pending", why);
        let (addresses, verdict) = match made.unwrap_or(Ok(Vec::new())) {
            Ok(none) if none.is_empty() => {
                (none, pending("waiting for the load balancer's address"))
            }
            Ok(addresses) => (addresses, ConditionUpdate::as_expected(true, "")),
            Err(error) if error.class == Class::Invalid => return Self::refused(error.to_string()),
            // What it had before a change that failed is still there.
            Err(error) => (request.addresses.clone(), pending(&error.to_string())),
        };
        Self { addresses, verdict }
    }
}

fn summary(mut unready: Vec<String>) -> ConditionUpdate {
    if unready.len() > NAMED {
        let others = unready.split_off(NAMED).len();
        unready.push(format!("and {others} more"));
    }
    match unready.is_empty() {
        true => ConditionUpdate::as_expected(true, ""),
        false => ConditionUpdate::new(false, "ServicesWaiting", unready.join("; ")),
    }
}

fn since(request: &Request, verdict: &ConditionUpdate, now: Timestamp) -> Time {
    let same = request.condition.as_ref().filter(|said| said.reason == verdict.reason);
    same.map_or(Time(now), |said| said.last_transition_time.clone())
}

async fn tell_all(
    client: &Client,
    answers: &[(Arc<Request>, Option<Answer>)],
    now: Timestamp,
) -> kube::Result<()> {
    for (request, answer) in answers {
        let Some(status) = news(request, answer.as_ref(), now) else { continue };
        let services = Api::<Service>::namespaced(client.clone(), &request.service.namespace);
        let patch = Patch::Strategic(json!({ "status": status }));
        match services.patch_status(&request.service.name, &PatchParams::default(), &patch).await {
            Err(kube::Error::Api(gone)) if gone.is_not_found() => {}
            told => drop(told?),
        }
    }
    Ok(())
}

/// A patch for the Service's status, unless that says all this already.
fn news(request: &Request, answer: Option<&Answer>, now: Timestamp) -> Option<Value> {
    let Some(Answer { addresses, verdict }) = answer else {
        let withdrawn = json!({ "type": CONDITION, "$patch": "delete" });
        let patch = json!({ "conditions": [withdrawn], "loadBalancer": { "ingress": null } });
        return request.condition.as_ref().map(|_| patch);
    };
    let condition = Condition {
        type_: CONDITION.into(),
        status: format!("{:?}", verdict.status),
        reason: verdict.reason.into(),
        message: verdict.message.clone(),
        last_transition_time: since(request, verdict, now),
        observed_generation: None,
    };
    let is_known =
        request.condition.as_ref() == Some(&condition) && request.addresses == *addresses;
    let ingress = Value::from_iter(
        addresses.iter().map(|at| json!({ "ip": at.ip, "hostname": at.hostname })),
    );
    (!is_known)
        .then(|| json!({ "conditions": [condition], "loadBalancer": { "ingress": ingress } }))
}
