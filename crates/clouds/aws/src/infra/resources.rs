//! The kinds of resource in a VPC, and the fields that EC2 reports for them.

use serde::Deserialize;

use crate::model::{Set, Tag};

#[derive(Clone, Copy)]
pub(super) struct ResourceKind {
    pub(super) noun: &'static str,
    /// As a tag specification names it.
    pub(super) resource_type: &'static str,
    pub(super) describe: &'static str,
    pub(super) create: &'static str,
    pub(super) delete: &'static str,
    /// The parameter that takes one's ID.
    pub(super) parameter: &'static str,
    id: fn(&Resource) -> &Option<String>,
}

macro_rules! kinds {
    ($($name:ident: $noun:literal $type:literal, $describe:ident $create:ident $delete:ident,
        $parameter:ident $field:ident;)+) => {
        $(pub(super) const $name: ResourceKind = ResourceKind {
            noun: $noun,
            resource_type: $type,
            describe: stringify!($describe),
            create: stringify!($create),
            delete: stringify!($delete),
            parameter: stringify!($parameter),
            id: |part| &part.$field,
        };)+
    };
}

kinds! {
    VPC: "VPC" "vpc", DescribeVpcs CreateVpc DeleteVpc, VpcId vpc_id;
    SUBNET: "subnet" "subnet", DescribeSubnets CreateSubnet DeleteSubnet, SubnetId subnet_id;
    INTERNET_GATEWAY: "internet gateway" "internet-gateway",
        DescribeInternetGateways CreateInternetGateway DeleteInternetGateway,
        InternetGatewayId internet_gateway_id;
    ADDRESS: "elastic IP address" "elastic-ip",
        DescribeAddresses AllocateAddress ReleaseAddress, AllocationId allocation_id;
    NAT_GATEWAY: "NAT gateway" "natgateway",
        DescribeNatGateways CreateNatGateway DeleteNatGateway, NatGatewayId nat_gateway_id;
    ROUTE_TABLE: "route table" "route-table",
        DescribeRouteTables CreateRouteTable DeleteRouteTable, RouteTableId route_table_id;
    SECURITY_GROUP: "security group" "security-group",
        DescribeSecurityGroups CreateSecurityGroup DeleteSecurityGroup, GroupId group_id;
}

/// An item of any of their lists, of a list within such an item, or of the list of zones.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Resource {
    pub(super) vpc_id: Option<String>,
    pub(super) subnet_id: Option<String>,
    internet_gateway_id: Option<String>,
    allocation_id: Option<String>,
    nat_gateway_id: Option<String>,
    route_table_id: Option<String>,
    group_id: Option<String>,
    pub(super) group_name: String,
    pub(super) zone_name: String,
    pub(super) cidr_block: String,
    pub(super) state: String,
    pub(super) failure_message: String,
    pub(super) destination_cidr_block: String,
    pub(super) route_table_association_id: String,
    pub(super) attachment_set: Set<Resource>,
    pub(super) association_set: Set<Resource>,
    pub(super) route_set: Set<Resource>,
    tag_set: Set<Tag>,
}

impl ResourceKind {
    pub(super) fn id(self, part: &Resource) -> &str {
        (self.id)(part).as_deref().unwrap_or_default()
    }
}

impl Resource {
    pub(super) fn tag(&self, key: &str) -> Option<&str> {
        self.tag_set.get(key)
    }

    pub(super) fn has_ended(&self) -> bool {
        matches!(&*self.state, "deleted" | "failed")
    }
}
