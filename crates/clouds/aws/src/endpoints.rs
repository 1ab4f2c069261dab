//! Where a region's services are.

use hangar_cloud::Error;
use hangar_crds::platform::aws::Cluster;
use hangar_validation::{aws::Partition, check_aws_region};
use url::Url;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Service {
    Ec2,
    Sts,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Endpoints {
    pub(crate) region: String,
    ec2: Url,
    sts: Url,
}

impl Service {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Ec2 => "ec2",
            Self::Sts => "sts",
        }
    }

    /// Its entry in the cluster's `serviceEndpoints`.
    pub(crate) fn chosen_in(self, cluster: &Cluster) -> Option<&str> {
        let entry = cluster.service_endpoints.iter().find(|entry| entry.name == self.name());
        entry.map(|entry| entry.url.as_str())
    }
}

impl Endpoints {
    /// Amazon's own, unless `chosen` gives a URL. That may hold `{region}`.
    pub(crate) fn new<'a>(
        region: &str,
        chosen: impl Fn(Service) -> Option<&'a str>,
    ) -> Result<Self, Error> {
        // It becomes part of a host name.
        check_aws_region(region)
            .map_err(|problem| Error::invalid(format!("spec.platform.aws.region: {problem}")))?;
        let locate = |service: Service| {
            let name = service.name();
            let domain = Partition::of(region).domain;
            let url = match chosen(service) {
                Some(url) => url.replace("{region}", region),
                None => format!("https://{name}.{region}.{domain}"),
            };
            let is_plain = |url: &Url| {
                url.scheme() == "https" && !url.authority().contains('@') && url.query().is_none()
            };
            url.parse().ok().filter(is_plain).ok_or_else(|| {
                Error::invalid(format!(
                    "the endpoint for {name} is unusable: give an https URL with no user or query"
                ))
            })
        };
        Ok(Self { region: region.into(), ec2: locate(Service::Ec2)?, sts: locate(Service::Sts)? })
    }

    pub(crate) fn of_tenant(cluster: &Cluster) -> Result<Self, Error> {
        Self::new(&cluster.region, |service| service.chosen_in(cluster))
    }

    pub(crate) fn url(&self, service: Service) -> &Url {
        match service {
            Service::Ec2 => &self.ec2,
            Service::Sts => &self.sts,
        }
    }

    pub(crate) fn partition(&self) -> &'static str {
        Partition::of(&self.region).name
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ec2(region: &str, chosen: Option<&str>) -> Option<String> {
        Some(Endpoints::new(region, |_| chosen).ok()?.url(Service::Ec2).to_string())
    }

    #[test]
    fn a_region_leads_to_its_partitions_host_unless_another_is_chosen() {
        for (region, chosen, expected) in [
            ("eu-west-1", None, "https://ec2.eu-west-1.amazonaws.com/"),
            ("cn-north-1", None, "https://ec2.cn-north-1.amazonaws.com.cn/"),
            ("us-isob-east-1", None, "https://ec2.us-isob-east-1.sc2s.sgov.gov/"),
            ("eu-west-1", Some("https://{region}.test/a"), "https://eu-west-1.test/a"),
        ] {
            assert_eq!(ec2(region, chosen).as_deref(), Some(expected));
        }
    }

    #[test]
    fn no_region_can_name_another_host_and_no_endpoint_is_in_the_clear() {
        for region in ["", "a.test/", "a.test#-west-1", "s3", "s3-us-west-2", "compute-1"] {
            assert_eq!(ec2(region, None), None, "{region}");
        }
        for url in ["http://a.test", "https://user:secret@a.test", "https://a.test?b", "a.test"] {
            assert_eq!(ec2("eu-west-1", Some(url)), None, "{url}");
        }
    }
}
