//! Creates whichever parts of the VPC are missing.

use hangar_cloud::Error;
use hangar_crds::platform::aws::Tag;
use ipnet::Ipv4Net;
use serde::Serialize;

use super::{
    ID_TAG, Infra, PART_TAG, WORKERS,
    resources::{
        ADDRESS, INTERNET_GATEWAY, NAT_GATEWAY, ROUTE_TABLE, Resource, ResourceKind,
        SECURITY_GROUP, SUBNET, VPC,
    },
    wait_for,
};
use crate::{error::Failure, query::Query, tags::Tags};

const DEFAULT_ROUTE: &str = "0.0.0.0/0";
/// Each subnet takes a sixteenth of the VPC.
const SUBNET_BITS: u8 = 4;

/// The VPC to create.
pub struct Layout {
    /// The VPC's CIDR block, from /16 to /24.
    pub range: Ipv4Net,
    /// Without any, the zones that have subnets already, or else the region's first.
    pub zones: Vec<String>,
    /// Workers get public addresses, and there are no NAT gateways to pay for.
    pub is_public: bool,
    /// The user's tags, which are put on every resource.
    pub tags: Vec<Tag>,
}

/// The IDs of what was created. It serializes with the names that HyperShift's tool prints.
#[derive(Serialize)]
pub struct CreatedInfra {
    /// The infrastructure ID that the resources are tagged with.
    #[serde(rename = "infraID")]
    pub id: String,
    /// The VPC's ID.
    #[serde(rename = "vpcID")]
    pub vpc: String,
    /// The VPC's CIDR block.
    #[serde(rename = "machineCIDR")]
    pub range: Ipv4Net,
    /// The workers' subnet in each zone.
    pub zones: Vec<Zone>,
    /// The ID of a security group for the user's own rules for the workers.
    #[serde(rename = "securityGroupID")]
    pub security_group: String,
}

/// An availability zone that the VPC has subnets in.
#[derive(Serialize)]
pub struct Zone {
    /// Such as `eu-west-1a`.
    pub name: String,
    /// The ID of the workers' subnet.
    #[serde(rename = "subnetID")]
    pub subnet: String,
}

struct Builder<'a> {
    infra: &'a Infra,
    layout: &'a Layout,
    vpc: String,
}

impl Infra {
    /// Creates the VPC with its subnets, gateways, routes and security group. Parts that exist are
    /// kept, so it can be repeated after an interruption.
    pub async fn create(&self, layout: &Layout) -> Result<CreatedInfra, Error> {
        let names = self.zones(layout).await?;
        let builder = Builder::with_vpc(self, layout).await?;
        let gateway = builder.internet_gateway().await?;
        let mut zones = Vec::new();
        for name in names {
            zones.push(Zone { subnet: builder.zone(&name, &gateway).await?, name });
        }
        let describe = |query: Query| {
            query
                .with("VpcId", &builder.vpc)
                .with("GroupName", format!("{}-{WORKERS}", self.id))
                .with("GroupDescription", "Rules of your own for the workers")
        };
        let group = builder.ensure(SECURITY_GROUP, WORKERS, describe).await?;
        Ok(CreatedInfra {
            id: self.id.clone(),
            security_group: SECURITY_GROUP.id(&group).into(),
            vpc: builder.vpc,
            range: layout.range,
            zones,
        })
    }

    /// Chooses the zones, and checks them before anything is created.
    async fn zones(&self, layout: &Layout) -> Result<Vec<String>, Error> {
        let query = Query::ec2("DescribeAvailabilityZones").filter("state", ["available"]);
        let known = self.describe(query.filter("zone-type", ["availability-zone"])).await?;
        let known: Vec<_> = known.into_iter().map(|zone| zone.zone_name).collect();
        if let Some(unknown) = layout.zones.iter().find(|zone| !known.contains(zone)) {
            let known = known.join(", ");
            return Err(Error::invalid(format!("the region has no zone {unknown}: use {known}")));
        }
        let mut zones = layout.zones.clone();
        if zones.is_empty() {
            let subnets = self.list(SUBNET).await?;
            let parts = subnets.iter().filter_map(|subnet| subnet.tag(PART_TAG)?.split_once('/'));
            zones.extend(parts.map(|(_, zone)| zone.to_owned()));
        }
        if zones.is_empty() {
            zones.extend(known.into_iter().min());
        }
        zones.sort();
        zones.dedup();
        Ok(zones)
    }
}

impl<'a> Builder<'a> {
    async fn with_vpc(infra: &'a Infra, layout: &'a Layout) -> Result<Self, Error> {
        let Layout { range, is_public, .. } = layout;
        if !(16..=28 - SUBNET_BITS).contains(&range.prefix_len()) || range.trunc() != *range {
            let remedy = "give a network from /16 to /24, such as 10.0.0.0/16";
            return Err(Error::invalid(format!("{range} cannot be the VPC's range: {remedy}")));
        }
        let part = if *is_public { "public-vpc" } else { "private-vpc" };
        let differs = |vpc: &&Resource| {
            vpc.cidr_block != range.to_string() || vpc.tag(PART_TAG) != Some(part)
        };
        if let Some(other) = infra.list(VPC).await?.iter().find(differs) {
            return Err(Error::invalid(format!(
                "{} was made as a {} with the range {}: ask for the same, or destroy it first",
                VPC.id(other),
                other.tag(PART_TAG).unwrap_or(VPC.noun),
                other.cidr_block,
            )));
        }
        let builder = Self { infra, layout, vpc: String::new() };
        let vpc = builder.ensure(VPC, part, |query| query.with("CidrBlock", range)).await?;
        let builder = Self { vpc: VPC.id(&vpc).into(), ..builder };
        let names = Query::ec2("ModifyVpcAttribute").with("EnableDnsHostnames.Value", true);
        builder.change(names.with("VpcId", &builder.vpc)).await?;
        Ok(builder)
    }

    async fn internet_gateway(&self) -> Result<String, Error> {
        let gateway = self.ensure(INTERNET_GATEWAY, "internet", |query| query).await?;
        let id = INTERNET_GATEWAY.id(&gateway);
        if gateway.attachment_set.items.is_empty() {
            let attach = Query::ec2("AttachInternetGateway").with("InternetGatewayId", id);
            self.change(attach.with("VpcId", &self.vpc)).await?;
        }
        Ok(id.into())
    }

    /// Creates one zone's subnets, and returns the ID of the workers' subnet.
    async fn zone(&self, zone: &str, gateway: &str) -> Result<String, Error> {
        let workers = format!("{WORKERS}/{zone}");
        let internet = ("GatewayId", gateway);
        if self.layout.is_public {
            let subnet = self.subnet(&workers, zone, internet).await?;
            let map = Query::ec2("ModifySubnetAttribute").with("MapPublicIpOnLaunch.Value", true);
            self.change(map.with("SubnetId", &subnet)).await?;
            return Ok(subnet);
        }
        let part = format!("public/{zone}");
        let public = self.subnet(&part, zone, internet).await?;
        let nat = self.nat_gateway(&part, &public).await?;
        self.subnet(&workers, zone, (NAT_GATEWAY.parameter, &nat)).await
    }

    async fn nat_gateway(&self, part: &str, subnet: &str) -> Result<String, Error> {
        let address = self.ensure(ADDRESS, part, |query| query.with("Domain", "vpc")).await?;
        let place = |query: Query| {
            query.with("SubnetId", subnet).with("AllocationId", ADDRESS.id(&address))
        };
        let gateway = self.ensure(NAT_GATEWAY, part, place).await?;
        let id = NAT_GATEWAY.id(&gateway);
        let is_available = async || {
            let query = Query::ec2(NAT_GATEWAY.describe).filter("nat-gateway-id", [id]);
            match self.infra.describe(query).await?.first() {
                Some(ended) if ended.has_ended() => Err(Error::transient(format!(
                    "the NAT gateway {id} failed: {}: run the command again",
                    ended.failure_message
                ))),
                seen => Ok(seen.filter(|seen| seen.state == "available").map(|_| id.into())),
            }
        };
        wait_for(&format!("the NAT gateway {id}"), is_available).await
    }

    /// Creates a subnet with a route table of its own. `target` is the parameter and the gateway ID
    /// for its default route.
    async fn subnet(&self, part: &str, zone: &str, target: (&str, &str)) -> Result<String, Error> {
        let in_vpc = |query: Query| query.with("VpcId", &self.vpc);
        let subnet = match self.find(SUBNET, part).await? {
            Some(subnet) => subnet,
            None => {
                let range = self.free_range().await?;
                let place =
                    |query| in_vpc(query).with("AvailabilityZone", zone).with("CidrBlock", range);
                self.make(SUBNET, part, place).await?
            }
        };
        let table = self.ensure(ROUTE_TABLE, part, in_vpc).await?;
        let on_table = |action| Query::ec2(action).with("RouteTableId", ROUTE_TABLE.id(&table));
        let route = |action| {
            let (parameter, id) = target;
            on_table(action).with("DestinationCidrBlock", DEFAULT_ROUTE).with(parameter, id)
        };
        match table.route_set.items.iter().find(|r| r.destination_cidr_block == DEFAULT_ROUTE) {
            None => self.change(route("CreateRoute")).await?,
            Some(old) if old.state == "blackhole" => self.change(route("ReplaceRoute")).await?,
            Some(_) => {}
        }
        if !table
            .association_set
            .items
            .iter()
            .any(|association| association.subnet_id == subnet.subnet_id)
        {
            self.change(on_table("AssociateRouteTable").with("SubnetId", SUBNET.id(&subnet)))
                .await?;
        }
        Ok(SUBNET.id(&subnet).into())
    }

    async fn free_range(&self) -> Result<Ipv4Net, Error> {
        let in_vpc = Query::ec2(SUBNET.describe).filter("vpc-id", [&self.vpc]);
        let subnets = self.infra.describe(in_vpc).await?;
        let taken: Vec<Ipv4Net> = subnets.iter().flat_map(|s| s.cidr_block.parse()).collect();
        let is_free = |new: &Ipv4Net| !taken.iter().any(|t| t.contains(new) || new.contains(t));
        let whole = self.layout.range;
        let mut ranges = whole.subnets(whole.prefix_len() + SUBNET_BITS).into_iter().flatten();
        let full = || Error::invalid(format!("{whole} has no room for a subnet: use fewer zones"));
        ranges.find(is_free).ok_or_else(full)
    }

    async fn ensure(
        &self,
        kind: ResourceKind,
        part: &str,
        describe: impl FnOnce(Query) -> Query,
    ) -> Result<Resource, Error> {
        match self.find(kind, part).await? {
            Some(found) => Ok(found),
            None => self.make(kind, part, describe).await,
        }
    }

    async fn find(&self, kind: ResourceKind, part: &str) -> Result<Option<Resource>, Error> {
        let parts = self.infra.list(kind).await?.into_iter();
        Ok(parts.filter(|p| p.state != "deleting").find(|p| p.tag(PART_TAG) == Some(part)))
    }

    /// Creates a resource, and waits until a list shows it, so that a second run would find it too.
    async fn make(
        &self,
        kind: ResourceKind,
        part: &str,
        describe: impl FnOnce(Query) -> Query,
    ) -> Result<Resource, Error> {
        let id = &self.infra.id;
        let noun = kind.noun;
        let marks = [(ID_TAG.into(), id.clone()), (PART_TAG.into(), part.into())].into();
        let name = format!("{id}-{}", part.replace('/', "-"));
        let tags = Tags::new(&name, &self.layout.tags, &[], marks)?;
        self.change(tags.add_to(&[kind.resource_type], describe(Query::ec2(kind.create)))).await?;
        let made =
            wait_for(&format!("the {noun} {name}"), async || self.find(kind, part).await).await?;
        (self.infra.report)(&format!("created the {noun} {name} ({})", kind.id(&made)));
        Ok(made)
    }

    async fn change(&self, query: Query) -> Result<(), Error> {
        Ok(self.infra.change(query, Failure::is_not_found).await?)
    }
}
