//! The security group that all of a cluster's workers are in.

use std::sync::Arc;

use hangar_cloud::{Deletion, Error};
use hangar_crds::{
    names::{ClusterId, label},
    platform::aws::Tag,
};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    cloud::LAG,
    model::{EmptyResponse, Permission, SecurityGroup, Vpc},
    query::Query,
    session::Session,
    tags::Tags,
};

/// What the rest of the VPC may reach: ICMP, SSH and node ports.
const OPEN_TO_VPC: [(&str, i32, i32); 4] =
    [("icmp", -1, -1), ("tcp", 22, 22), ("tcp", 30000, 32767), ("udp", 30000, 32767)];

pub(crate) struct WorkersGroup {
    session: Arc<Session>,
    cluster: ClusterId,
    mark: String,
    /// When a group was last asked for, until a list has shown it.
    unseen_since: Mutex<Option<Instant>>,
}

enum Rule {
    /// Every protocol, so that any pod network works.
    AmongWorkers,
    FromRange {
        range: String,
        protocol: &'static str,
        from: i32,
        to: i32,
    },
}

impl WorkersGroup {
    pub(crate) fn new(session: Arc<Session>, cluster: ClusterId, mark: String) -> Self {
        Self { session, cluster, mark, unseen_since: Mutex::default() }
    }

    /// Returns the group's ID. Missing rules are added, and those that users added stay.
    pub(crate) async fn ensure(&self, vpc: &Vpc, tags: &[Tag]) -> Result<String, Error> {
        let mut groups = self.list().await?.into_iter();
        let group = match groups.find(|group| group.vpc_id.as_ref() == Some(&vpc.vpc_id)) {
            Some(group) => group,
            None => self.create(vpc, tags).await?,
        };
        let from_vpc = vpc.ranges().flat_map(|range| {
            let range = range.to_string();
            OPEN_TO_VPC.map(|(protocol, from, to)| Rule::FromRange {
                range: range.clone(),
                protocol,
                from,
                to,
            })
        });
        let id = group.group_id;
        let present = group.ip_permissions.items;
        let mut missing: Vec<_> = from_vpc.chain([Rule::AmongWorkers]).collect();
        missing.retain(|rule| !present.iter().any(|permission| rule.is_in(permission, &id)));
        if missing.is_empty() {
            return Ok(id);
        }
        let query = Query::ec2("AuthorizeSecurityGroupIngress").with("GroupId", &id);
        let query = missing.iter().zip(1..).fold(query, |query, (rule, n)| rule.add(query, n, &id));
        match self.session.call(&query).await {
            Ok(EmptyResponse {}) => Ok(id),
            Err(f) if f.is("InvalidGroup.NotFound") || f.is("InvalidPermission.Duplicate") => {
                Err(not_shown_yet())
            }
            Err(failure) => Err(failure.into()),
        }
    }

    pub(crate) async fn remove(&self) -> Result<Deletion, Error> {
        for SecurityGroup { group_id: id, .. } in self.list().await? {
            match self.session.call(&Query::ec2("DeleteSecurityGroup").with("GroupId", &id)).await {
                Ok(EmptyResponse {}) => {}
                Err(failure) if failure.is("InvalidGroup.NotFound") => {}
                Err(failure) if failure.is("DependencyViolation") => {
                    return Ok(Deletion::WaitingFor(format!(
                        "the security group {id} to be unused: delete any network interface in \
                         it, and any other group's rule that names it"
                    )));
                }
                Err(failure) => return Err(failure.into()),
            }
        }
        if self.unseen_since.lock().is_some_and(|since| since.elapsed() < LAG) {
            return Ok(Deletion::WaitingFor("a security group that EC2 has yet to show".into()));
        }
        Ok(Deletion::Finished)
    }

    async fn list(&self) -> Result<Vec<SecurityGroup>, Error> {
        let query = Query::ec2("DescribeSecurityGroups").tagged(label::MARK, &self.mark);
        let mut groups: Vec<SecurityGroup> = self.session.list(query).await?;
        groups.retain(|group| group.tag_set.get(label::MARK) == Some(&self.mark));
        if !groups.is_empty() {
            *self.unseen_since.lock() = None;
        }
        Ok(groups)
    }

    /// Creates the group. Its name is unique within a VPC, so a repeated call makes no second one.
    async fn create(&self, vpc: &Vpc, tags: &[Tag]) -> Result<SecurityGroup, Error> {
        let ClusterId { namespace, name } = &self.cluster;
        let mark = &self.mark;
        let marks = [(label::MARK.into(), mark.clone())].into();
        let tags = Tags::new(&format!("{name}-workers"), tags, &[], marks)?;
        let query = Query::ec2("CreateSecurityGroup")
            .with("VpcId", &vpc.vpc_id)
            .with("GroupName", format!("hangar-{mark}"))
            .with("GroupDescription", format!("Workers of the hosted cluster {namespace}/{name}"));
        let before = self.unseen_since.lock().replace(Instant::now());
        match self.session.call(&tags.add_to(&["security-group"], query)).await {
            Ok(group) => Ok(group),
            Err(failure) if failure.is("InvalidGroup.Duplicate") => Err(not_shown_yet()),
            Err(failure) => {
                let error = Error::from(failure);
                if error.class.needs_user_action() {
                    *self.unseen_since.lock() = before;
                }
                Err(error)
            }
        }
    }
}

impl Rule {
    fn is_in(&self, permission: &Permission, group: &str) -> bool {
        let Permission { ip_protocol, from_port, to_port, groups, ip_ranges } = permission;
        let (is_alike, sources, source) = match self {
            Self::AmongWorkers => (ip_protocol == "-1", groups, group),
            Self::FromRange { range, protocol, from, to } => {
                let ports = (from_port.unwrap_or(-1), to_port.unwrap_or(-1));
                (ip_protocol == protocol && ports == (*from, *to), ip_ranges, range.as_str())
            }
        };
        is_alike && sources.items.iter().any(|other| other.name.as_deref() == Some(source))
    }

    fn add(&self, query: Query, n: usize, group: &str) -> Query {
        let at = |name| format!("IpPermissions.{n}.{name}");
        match self {
            Self::AmongWorkers => {
                query.with(at("IpProtocol"), "-1").with(at("Groups.1.GroupId"), group)
            }
            Self::FromRange { range, protocol, from, to } => query
                .with(at("IpProtocol"), protocol)
                .with(at("FromPort"), from)
                .with(at("ToPort"), to)
                .with(at("IpRanges.1.CidrIp"), range),
        }
    }
}

pub(crate) fn not_shown_yet() -> Error {
    Error::transient("waiting for EC2 to show a security group as it is now")
}
