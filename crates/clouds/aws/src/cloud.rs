//! One cluster's instances.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use hangar_cloud::{
    Account, Addresses, Cloud, Creation, Deletion, Error, ErrorClass, FailureDomain, Instance,
    InstanceRef, MachineCapacity, Preparation, State, Topology,
};
use hangar_crds::{
    Machine,
    machine::MachineTemplate,
    names::label,
    platform::aws::{Cluster, Pool},
};
use hangar_validation::Network;
use tokio::{sync::Mutex, time::Instant};

use crate::{
    error::Failure,
    launch::run_instances,
    model::{self, Caller, EmptyResponse, Reservation, StsResponse, Vpc},
    plan::{Lookup, Plan},
    query::Query,
    security_group::{WorkersGroup, not_shown_yet},
    session::Session,
    user_data,
};

/// How long EC2's reads may trail its writes.
pub(crate) const LAG: Duration = Duration::from_secs(120);
/// Long enough for the machines of one scale-up to share a plan, and short enough for the next to
/// see what has changed in the account.
const PLAN_TTL: Duration = Duration::from_secs(60);

pub(crate) struct Ec2 {
    session: Arc<Session>,
    settings: Cluster,
    mark: String,
    group: WorkersGroup,
    plans: Mutex<Vec<CachedPlan>>,
}

struct CachedPlan {
    template: MachineTemplate,
    plan: Arc<Plan>,
    created_at: Instant,
}

impl Ec2 {
    pub(crate) fn new(session: Arc<Session>, account: &Account, settings: &Cluster) -> Self {
        let mark = account.mark.clone();
        let group = WorkersGroup::new(Arc::clone(&session), account.cluster.clone(), mark.clone());
        Self { session, settings: settings.clone(), mark, group, plans: Mutex::default() }
    }

    fn vpc_id(&self) -> Option<&str> {
        let config = self.settings.cloud_provider_config.as_ref();
        config.map(|config| config.vpc.as_str()).filter(|id| !id.is_empty())
    }

    async fn plan(&self, template: &MachineTemplate) -> Result<Arc<Plan>, Error> {
        let mut plans = self.plans.lock().await;
        plans.retain(|cached| cached.created_at.elapsed() < PLAN_TTL);
        if let Some(cached) = plans.iter().find(|cached| cached.template == *template) {
            return Ok(Arc::clone(&cached.plan));
        }
        let mut plan = Lookup(&self.session).plan(template, pool(template)?, self.vpc_id()).await?;
        let workers = self.group.ensure(&plan.vpc, &self.settings.resource_tags).await?;
        plan.security_groups.retain(|id| *id != workers);
        plan.security_groups.push(workers);
        let plan = Arc::new(plan);
        let created_at = Instant::now();
        plans.push(CachedPlan { template: template.clone(), plan: Arc::clone(&plan), created_at });
        Ok(plan)
    }

    fn launch_query(&self, machine: &Machine, plan: &Plan) -> Result<Query, Error> {
        run_instances(machine, pool(&machine.spec.template)?, plan, &self.settings.resource_tags)
    }

    /// Converts a failed launch. The cached plans are dropped if a stale one may be the cause.
    async fn launch_error(&self, failure: Failure) -> Error {
        let error =
            if failure.is("InvalidGroup.NotFound") { not_shown_yet() } else { failure.into() };
        if matches!(error.class, ErrorClass::Invalid | ErrorClass::Transient) {
            self.plans.lock().await.clear();
        }
        error
    }

    async fn describe(&self, query: Query) -> Result<Vec<model::Instance>, Failure> {
        let launches: Vec<Reservation> = self.session.list(query).await?;
        Ok(launches.into_iter().flat_map(|launch| launch.instances_set.items).collect())
    }

    fn describe_marked(&self) -> Query {
        Query::ec2("DescribeInstances").with("MaxResults", 1000).tagged(label::MARK, &self.mark)
    }

    /// The instance's machine key, if it has the cluster's mark. The mark is checked again here,
    /// because an endpoint may ignore a filter.
    fn key_of<'a>(&self, instance: &'a model::Instance) -> Option<&'a str> {
        let tags = &instance.tag_set;
        tags.get(label::MACHINE_KEY).filter(|_| tags.get(label::MARK) == Some(&self.mark))
    }

    /// Lists the instances with a machine's key, including terminated ones.
    async fn with_key(&self, key: &str) -> Result<Vec<model::Instance>, Error> {
        let mut found =
            self.describe(self.describe_marked().tagged(label::MACHINE_KEY, key)).await?;
        found.retain(|instance| self.key_of(instance) == Some(key));
        Ok(found)
    }

    async fn with_id(&self, provider_id: &str) -> Result<Option<model::Instance>, Error> {
        let id = instance_id(provider_id);
        match self.describe(Query::ec2("DescribeInstances").with("InstanceId.1", id)).await {
            Ok(found) => Ok(found.into_iter().find(|instance| instance.instance_id == id)),
            Err(failure) if failure.is("InvalidInstanceID.NotFound") => Ok(None),
            Err(failure) => Err(failure.into()),
        }
    }

    async fn terminate(&self, id: &str) -> Result<(), Error> {
        match self.session.call(&Query::ec2("TerminateInstances").with("InstanceId.1", id)).await {
            Ok(EmptyResponse {}) => Ok(()),
            Err(failure) if failure.is("InvalidInstanceID.NotFound") => Ok(()),
            Err(failure) if failure.is("OperationNotPermitted") => Err(Error::invalid(format!(
                "the instance {id} may not be terminated: turn off its termination protection"
            ))),
            Err(failure) => Err(failure.into()),
        }
    }

    fn topology(&self, zone: Option<&str>, instance_type: Option<&str>) -> Topology {
        Topology {
            region: Some(self.settings.region.clone()),
            zone: zone.map(Into::into),
            instance_type: instance_type.map(Into::into),
        }
    }
}

#[async_trait]
impl Cloud for Ec2 {
    async fn identity(&self) -> Result<String, Error> {
        let caller: StsResponse<Caller> =
            self.session.call(&Query::sts("GetCallerIdentity")).await?;
        Ok(format!("AWS account {:.32} in {}", caller.result.account, self.settings.region))
    }

    /// Where the cluster names no VPC, the group waits for a pool's subnet to show it.
    async fn establish(&self) -> Result<(), Error> {
        let Some(id) = self.vpc_id() else { return Ok(()) };
        let vpc = Lookup(&self.session).vpc(id).await?;
        self.group.ensure(&vpc, &self.settings.resource_tags).await.map(drop)
    }

    async fn prepare(&self, sample: &Machine, network: &Network) -> Result<Preparation, Error> {
        let template = &sample.spec.template;
        let plan = self.plan(template).await?;
        check_overlaps(&plan.vpc, network)?;
        let dry_run = self.launch_query(sample, &plan)?.with("DryRun", true);
        if let Err(failure) = self.session.call::<EmptyResponse>(&dry_run).await
            && !failure.is("DryRunOperation")
        {
            return Err(self.launch_error(failure).await);
        }
        let failure_domains: Vec<_> = plan
            .subnets
            .iter()
            .map(|subnet| FailureDomain {
                name: subnet.subnet_id.clone(),
                zone: subnet.availability_zone.clone(),
            })
            .collect();
        let zone = failure_domains.first().map(|domain| domain.zone.as_str());
        let zone = zone.filter(|&zone| failure_domains.iter().all(|domain| domain.zone == zone));
        let topology = self.topology(zone, Some(&pool(template)?.instance_type));
        Ok(Preparation::Ready(MachineCapacity {
            shape: plan.shape.clone(),
            failure_domains,
            topology,
        }))
    }

    async fn create(&self, machine: &Machine, user_data: &str) -> Result<Creation, Error> {
        let key = &machine.spec.key;
        let template = &machine.spec.template;
        let user_data = user_data::encode(user_data, template.user_data)?;
        // An instance that is listed needs no plan, which may no longer be possible to make.
        let found = self.with_key(key).await?;
        if let Some(instance) = found.iter().min_by_key(|instance| instance.is_terminated()) {
            return Ok(Creation::Finished { provider_id: instance.provider_id() });
        }
        let query = self.launch_query(machine, &*self.plan(template).await?)?;
        let query = query.with("UserData", user_data).with("ClientToken", format!("hangar-{key}"));
        let launched = match self.session.call::<Reservation>(&query).await {
            Ok(launch) => launch.instances_set.items.into_iter().next(),
            // An earlier call succeeded, and a tag or a filter's match has changed since.
            Err(failure) if failure.is("IdempotentParameterMismatch") => None,
            Err(failure) => return Err(self.launch_error(failure).await),
        };
        Ok(match launched {
            Some(instance) => Creation::Finished { provider_id: instance.provider_id() },
            None => Creation::WaitingFor {
                what: "EC2 to show its instance".into(),
                provider_state: None,
            },
        })
    }

    async fn observe(&self) -> Result<Vec<Instance>, Error> {
        let listed = self.describe(self.describe_marked()).await?;
        let ours = listed.iter().filter(|found| !found.is_terminated()).filter_map(|found| {
            let zone = &found.placement.availability_zone;
            Some(Instance {
                key: self.key_of(found)?.into(),
                machine_name: found.tag_set.get("Name").map(Into::into),
                provider_id: found.provider_id(),
                state: state(found),
                addresses: Addresses::Reported(found.addresses()),
                topology: self.topology(Some(zone), found.instance_type.as_deref()),
            })
        });
        Ok(ours.collect())
    }

    async fn exists(&self, machine: &Machine) -> Result<bool, Error> {
        let Some(id) = &machine.spec.provider_id else { return Ok(false) };
        Ok(self.with_id(id).await?.is_some_and(|instance| !instance.is_terminated()))
    }

    async fn cause_of_loss(&self, machine: &Machine) -> Result<Option<String>, Error> {
        let Some(id) = &machine.spec.provider_id else { return Ok(None) };
        Ok(self
            .with_id(id)
            .await?
            .and_then(|instance| instance.state_reason)
            .map(|reason| reason.message))
    }

    /// Disks and network interfaces go with their instance.
    async fn delete(&self, instance_ref: InstanceRef<'_>) -> Result<Deletion, Error> {
        let mut left = self.with_key(instance_ref.key).await?;
        if let Some(id) = instance_ref.provider_id
            && !left.iter().any(|instance| instance.provider_id() == id)
        {
            left.extend(self.with_id(id).await?);
        }
        let mut deletion = Deletion::Finished;
        for instance in left.iter().filter(|instance| !instance.is_terminated()) {
            let id = &instance.instance_id;
            let mut what = "to terminate";
            if self.key_of(instance) != Some(instance_ref.key) {
                what = "to be terminated by you, as it has lost Hangar's tags";
            } else if instance.instance_state.name != "shutting-down" {
                self.terminate(id).await?;
            }
            deletion = Deletion::WaitingFor(format!("the instance {id:.32} {what}"));
        }
        Ok(deletion)
    }

    async fn discard(&self, duplicate: &Instance) -> Result<(), Error> {
        self.terminate(instance_id(&duplicate.provider_id)).await
    }

    async fn release(&self) -> Result<Deletion, Error> {
        self.group.remove().await
    }

    fn lag(&self) -> Duration {
        LAG
    }
}

fn pool(template: &MachineTemplate) -> Result<&Pool, Error> {
    let missing =
        || Error::invalid("spec.platform.aws is missing: add an instanceType and a subnet");
    template.platform.aws.as_deref().ok_or_else(missing)
}

fn instance_id(provider_id: &str) -> &str {
    provider_id.rsplit('/').next().unwrap_or_default()
}

fn state(instance: &model::Instance) -> State {
    let name = &instance.instance_state.name;
    let message = match instance.state_reason.as_ref().map(|reason| reason.message.as_str()) {
        Some(reason) if !reason.is_empty() && reason != name => format!("{name} ({reason})"),
        _ => name.clone(),
    };
    match name.as_str() {
        "running" => State::Running,
        "stopped" => State::Stuck(format!("{message}: start it, or delete the Machine")),
        _ => State::Changing(message),
    }
}

/// A default VPC is 172.31.0.0/16, and so is a cluster's default service network.
fn check_overlaps(vpc: &Vpc, network: &Network) -> Result<(), Error> {
    let pods = network.pods.iter().map(|pods| ("clusterNetwork", pods.cidr));
    for (field, own) in pods.chain(network.services.iter().map(|&cidr| ("serviceNetwork", cidr))) {
        if let Some(range) = vpc.ranges().find(|range| range.contains(&own) || own.contains(range))
        {
            return Err(Error::invalid(format!(
                "the cluster's spec.networking.{field} {own} overlaps {range} of {}: make the \
                 cluster with another range, or use another VPC",
                vpc.vpc_id
            )));
        }
    }
    Ok(())
}
