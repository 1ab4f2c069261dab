//! Looks up what a pool names, and checks that it all fits together.

use hangar_cloud::{Error, Shape};
use hangar_crds::{
    common::Arch,
    machine::MachineTemplate,
    platform::aws::{Pool, ResourceRef},
};
use serde::de::DeserializeOwned;

use crate::{
    model::{CapacityReservation, Image, InstanceType, Offering, SecurityGroup, Subnet, Vpc},
    query::Query,
    session::Session,
};

const RESERVATION: &str = "placement.capacityReservation.id";

/// What all machines of one template share.
pub(crate) struct Plan {
    pub(crate) image: Image,
    pub(crate) shape: Shape,
    pub(crate) vpc: Vpc,
    /// Those in which the instances can run, by zone.
    pub(crate) subnets: Vec<Subnet>,
    /// By ID, in order, so that a repeated launch asks for the same.
    pub(crate) security_groups: Vec<String>,
    pub(crate) reservation: Option<CapacityReservation>,
}

/// Resolves a pool's references with `Describe` calls.
pub(crate) struct Lookup<'a>(pub(crate) &'a Session);

impl Lookup<'_> {
    /// `vpc` is the cluster's, if it names one.
    pub(crate) async fn plan(
        &self,
        template: &MachineTemplate,
        pool: &Pool,
        vpc: Option<&str>,
    ) -> Result<Plan, Error> {
        let image = self.image(&template.image, template.arch).await?;
        check_root_volume(pool, &image)?;
        let shape = self.shape(&pool.instance_type, template.arch).await?;
        let reservation = self.reservation(pool).await?;
        let (vpc, subnets) = self.subnets(&pool.subnet, vpc).await?;
        let subnets = self.usable(subnets, &pool.instance_type, reservation.as_ref()).await?;
        let security_groups = self.security_groups(&pool.security_groups, &vpc.vpc_id).await?;
        Ok(Plan { image, shape, vpc, subnets, security_groups, reservation })
    }

    pub(crate) async fn vpc(&self, id: &str) -> Result<Vpc, Error> {
        self.get_one("cloudProviderConfig.vpc", Query::ec2("DescribeVpcs").with("VpcId.1", id))
            .await
    }

    /// By its ID, or the newest that fits `OWNER/NAME`. Anyone can publish an image of any name,
    /// so a name alone will not do.
    async fn image(&self, name: &str, arch: Arch) -> Result<Image, Error> {
        let query = Query::ec2("DescribeImages");
        let wanted = architecture(arch);
        let query = match name.split_once('/') {
            Some((owner, pattern)) => query
                .with("Owner.1", owner)
                .filter("name", [pattern])
                .filter("architecture", [wanted])
                .filter("state", ["available"]),
            None => query.with("ImageId.1", name),
        };
        let images: Vec<Image> = self.list_non_empty("ami", query).await?;
        let newest =
            images.into_iter().max_by_key(|i| (i.creation_date.clone(), i.image_id.clone()));
        let image = newest.ok_or_else(|| unmatched("ami"))?;
        let problem = match &image {
            Image { image_state: state, .. } if state != "available" => format!("is {state}"),
            Image { platform: Some(os), .. } if os.eq_ignore_ascii_case("windows") => {
                "runs Windows, and workers run Linux".into()
            }
            Image { architecture: built, .. } if built != wanted => {
                format!("is built for {built}, and the pool's arch is {arch}")
            }
            _ => return Ok(image),
        };
        Err(invalid_field("ami", format!("{} {problem}: choose another image", image.image_id)))
    }

    async fn shape(&self, name: &str, arch: Arch) -> Result<Shape, Error> {
        let query = Query::ec2("DescribeInstanceTypes").with("InstanceType.1", name);
        let InstanceType { processor_info, v_cpu_info, memory_info, gpu_info } =
            self.get_one("instanceType", query).await?;
        let runs = processor_info.supported_architectures.items;
        if !runs.iter().any(|other| other == architecture(arch)) {
            let problem =
                format!("{name} runs {}, and the pool's arch is {arch}", runs.join(" and "));
            return Err(invalid_field("instanceType", format!("{problem}: choose another type")));
        }
        let gpus = gpu_info.into_iter().flat_map(|info| info.gpus.items);
        let resource = |maker: &str| format!("{}.com/gpu", maker.to_lowercase());
        Ok(Shape {
            cores: v_cpu_info.default_v_cpus,
            memory_mib: memory_info.size_in_mi_b,
            devices: gpus.map(|gpu| (resource(&gpu.manufacturer), gpu.count)).collect(),
        })
    }

    async fn reservation(&self, pool: &Pool) -> Result<Option<CapacityReservation>, Error> {
        let wanted = pool.placement.as_ref().and_then(|p| p.capacity_reservation.as_ref());
        let Some(id) = wanted.and_then(|wanted| wanted.id.as_ref()) else { return Ok(None) };
        let query = Query::ec2("DescribeCapacityReservations").with("CapacityReservationId.1", id);
        let found: CapacityReservation = self.get_one(RESERVATION, query).await?;
        let problem = match &found {
            CapacityReservation { instance_type: held, .. } if *held != pool.instance_type => {
                format!("holds {held}: set instanceType to that")
            }
            CapacityReservation { state, .. } if state != "active" => {
                format!("is {state}: wait until it is active, or choose another")
            }
            _ => return Ok(Some(found)),
        };
        Err(invalid_field(RESERVATION, format!("{id} {problem}")))
    }

    async fn subnets(
        &self,
        named: &ResourceRef,
        vpc: Option<&str>,
    ) -> Result<(Vpc, Vec<Subnet>), Error> {
        let query = select(Query::ec2("DescribeSubnets"), "subnet", "SubnetId.1", named, vpc)?;
        let subnets: Vec<Subnet> = self.list_non_empty("subnet", query).await?;
        let expected_vpc =
            vpc.or(subnets.first().map(|subnet| &*subnet.vpc_id)).unwrap_or_default();
        if let Some(Subnet { subnet_id, vpc_id, .. }) =
            subnets.iter().find(|s| s.vpc_id != expected_vpc)
        {
            return Err(invalid_field(
                "subnet",
                format!(
                    "{subnet_id} is in {vpc_id}, and not in {expected_vpc}: choose subnets of the VPC \
                     that the cluster's cloudProviderConfig.vpc names"
                ),
            ));
        }
        Ok((self.vpc(expected_vpc).await?, subnets))
    }

    /// Keeps the subnets that the instances can run in. Not every zone has every instance type, and
    /// a reservation is in one zone.
    async fn usable(
        &self,
        mut subnets: Vec<Subnet>,
        instance_type: &str,
        reservation: Option<&CapacityReservation>,
    ) -> Result<Vec<Subnet>, Error> {
        let (what, zones) = match reservation {
            Some(reservation) => ("the reservation", vec![reservation.availability_zone.clone()]),
            None => {
                let query = Query::ec2("DescribeInstanceTypeOfferings")
                    .with("LocationType", "availability-zone")
                    .filter("instance-type", [instance_type]);
                let offerings: Vec<Offering> = self.list_non_empty("instanceType", query).await?;
                (instance_type, offerings.into_iter().map(|offering| offering.location).collect())
            }
        };
        subnets.retain(|subnet| zones.contains(&subnet.availability_zone));
        subnets.sort_by_key(|subnet| (subnet.availability_zone.clone(), subnet.subnet_id.clone()));
        if subnets.is_empty() {
            let problem = format!("{what} is only in {}: choose a subnet there", zones.join(", "));
            return Err(invalid_field("subnet", problem));
        }
        Ok(subnets)
    }

    async fn security_groups(
        &self,
        named: &[ResourceRef],
        vpc: &str,
    ) -> Result<Vec<String>, Error> {
        let mut ids = Vec::new();
        for (index, named) in named.iter().enumerate() {
            let field = format!("securityGroups[{index}]");
            let query = Query::ec2("DescribeSecurityGroups");
            let query = select(query, &field, "GroupId.1", named, Some(vpc))?;
            let groups: Vec<SecurityGroup> = self.list_non_empty(&field, query).await?;
            for SecurityGroup { group_id: id, vpc_id, .. } in groups {
                if vpc_id.as_deref() != Some(vpc) {
                    return Err(invalid_field(
                        &field,
                        format!("{id} is not in {vpc}: choose one that is"),
                    ));
                }
                ids.push(id);
            }
        }
        ids.sort();
        ids.dedup();
        Ok(ids)
    }

    /// Lists what `field` names. Finding nothing is an error.
    async fn list_non_empty<T: DeserializeOwned>(
        &self,
        field: &str,
        query: Query,
    ) -> Result<Vec<T>, Error> {
        match self.0.list(query).await {
            Ok(found) if found.is_empty() => Err(unmatched(field)),
            found => found.map_err(|failure| failure.for_field(field)),
        }
    }

    async fn get_one<T: DeserializeOwned>(&self, field: &str, query: Query) -> Result<T, Error> {
        self.list_non_empty(field, query).await?.pop().ok_or_else(|| unmatched(field))
    }
}

/// Filters are confined to the VPC. With neither an ID nor a filter, everything would match.
fn select(
    query: Query,
    field: &str,
    by_id: &str,
    named: &ResourceRef,
    vpc: Option<&str>,
) -> Result<Query, Error> {
    match named.id.as_deref().filter(|id| !id.is_empty()) {
        Some(id) => Ok(query.with(by_id, id)),
        None if named.filters.is_empty() => {
            Err(invalid_field(field, "names nothing: set id or filters"))
        }
        None => {
            let query = vpc.into_iter().fold(query, |query, vpc| query.filter("vpc-id", [vpc]));
            Ok(named.filters.iter().fold(query, |query, f| query.filter(&f.name, &f.values)))
        }
    }
}

fn check_root_volume(pool: &Pool, image: &Image) -> Result<(), Error> {
    let mut mappings = image.block_device_mapping.items.iter();
    let root =
        mappings.find(|mapping| Some(&mapping.device_name) == image.root_device_name.as_ref());
    let Some(disk) = root.and_then(|root| root.ebs.as_ref()) else {
        let problem = format!("{} does not boot from EBS: choose another image", image.image_id);
        return Err(invalid_field("ami", problem));
    };
    match (&pool.root_volume, disk.volume_size) {
        (Some(volume), Some(least)) if volume.size < least => Err(invalid_field(
            "rootVolume.size",
            format!("{} GiB cannot hold the image: give {least} or more", volume.size),
        )),
        _ => Ok(()),
    }
}

fn architecture(arch: Arch) -> &'static str {
    match arch {
        Arch::Amd64 => "x86_64",
        Arch::Arm64 => "arm64",
        Arch::Ppc64le => "ppc64le",
        Arch::S390x => "s390x",
    }
}

fn invalid_field(field: &str, problem: impl AsRef<str>) -> Error {
    Error::invalid(format!("spec.platform.aws.{field}: {}", problem.as_ref()))
}

fn unmatched(field: &str) -> Error {
    invalid_field(
        field,
        "nothing matches it: correct it, or check the cluster's region, account and VPC",
    )
}
