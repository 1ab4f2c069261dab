//! Deletes whichever parts of the VPC are left.

use hangar_cloud::Error;

use super::{
    ID_TAG, Infra,
    resources::{
        ADDRESS, INTERNET_GATEWAY, NAT_GATEWAY, ROUTE_TABLE, Resource, ResourceKind,
        SECURITY_GROUP, SUBNET, VPC,
    },
    wait_for,
};
use crate::{error::Failure, model::Reservation, query::Query};

impl Infra {
    /// Deletes the VPC and its parts unless it is in use, and returns how many it deleted.
    pub async fn destroy(&self) -> Result<usize, Error> {
        for vpc in self.list(VPC).await? {
            self.check_unused(VPC.id(&vpc)).await?;
        }
        let mut removed = self.remove(NAT_GATEWAY).await?;
        let are_gone = async || Ok(self.list(NAT_GATEWAY).await?.is_empty().then_some(()));
        wait_for("the NAT gateways to go", are_gone).await?;
        for kind in [ADDRESS, ROUTE_TABLE, INTERNET_GATEWAY, SUBNET, SECURITY_GROUP, VPC] {
            removed += self.remove(kind).await?;
        }
        Ok(removed)
    }

    /// Refuses a VPC that is in use. EC2 itself would refuse only the last steps, after the first
    /// had cut the VPC off. A cluster with no machines at the moment is found by its security
    /// group.
    async fn check_unused(&self, vpc: &str) -> Result<(), Error> {
        let in_vpc = |action| Query::ec2(action).filter("vpc-id", [vpc]);
        let launches: Vec<Reservation> = self.session.list(in_vpc("DescribeInstances")).await?;
        let instances = launches.into_iter().flat_map(|launch| launch.instances_set.items);
        let mut users: Vec<_> =
            instances.filter(|i| !i.is_terminated()).map(|i| i.instance_id).collect();
        let groups = self.describe(in_vpc(SECURITY_GROUP.describe)).await?;
        let is_foreign =
            |g: &&Resource| g.group_name != "default" && g.tag(ID_TAG) != Some(&self.id);
        users.extend(groups.iter().filter(is_foreign).map(|g| SECURITY_GROUP.id(g).into()));
        if users.is_empty() {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "nothing was removed, as {vpc} is in use: first destroy its clusters, or delete {}",
            users.join(", ")
        )))
    }

    async fn remove(&self, kind: ResourceKind) -> Result<usize, Error> {
        let parts = self.list(kind).await?;
        for part in &parts {
            let on_part = |action| Query::ec2(action).with(kind.parameter, kind.id(part));
            let associations = part.association_set.items.iter().map(|association| {
                Query::ec2("DisassociateRouteTable")
                    .with("AssociationId", &association.route_table_association_id)
            });
            let attachments = part.attachment_set.items.iter().map(|attachment| {
                on_part("DetachInternetGateway").with("VpcId", VPC.id(attachment))
            });
            for query in associations.chain(attachments).chain([on_part(kind.delete)]) {
                match self.change(query, is_still_in_use).await {
                    Err(failure) if !failure.is_not_found() => return Err(failure.into()),
                    _ => {}
                }
            }
            (self.report)(&format!("removed the {} {}", kind.noun, kind.id(part)));
        }
        Ok(parts.len())
    }
}

fn is_still_in_use(failure: &Failure) -> bool {
    failure.is("DependencyViolation") || failure.is("InvalidIPAddress.InUse")
}
