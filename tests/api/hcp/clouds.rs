//! The VPC that hcp makes, against moto.

use std::{fs, process::Command};

use anyhow::{Result, ensure};
use hangar_lab::process::Run;
use hangar_stand_ins::{
    aws::{Aws, REGION, form, xml},
    front::Handling,
};
use hangar_tests::checkout;
use libtest_mimic::Trial;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::{json_from, offline, told_by};
use crate::harness::{idle, mentions, refused};

const LISTS: [&str; 7] = [
    "Vpcs",
    "Subnets",
    "InternetGateways",
    "Addresses",
    "NatGateways",
    "RouteTables",
    "SecurityGroups",
];

pub(super) fn trials() -> Vec<Trial> {
    trials![
        infra_is_made_once_and_removed_only_when_unused,
        a_cluster_brings_its_vpc_and_takes_it_away
    ]
}

/// An account, and a user with the documented policy.
struct Site {
    aws: Aws,
    files: TempDir,
    runtime: Runtime,
}

impl Site {
    fn start() -> Result<Self> {
        let (runtime, files) = (Runtime::new()?, tempfile::tempdir()?);
        let aws = runtime.block_on(Aws::start("127.0.0.1:0".parse()?))?;
        let policy = serde_json::from_slice(&fs::read(checkout("docs/aws-infra-policy.json"))?)?;
        let user = runtime.block_on(aws.account.add_user("ann", &policy))?;
        fs::write(files.path().join("credentials"), user.credentials())?;
        fs::write(files.path().join("ca"), &aws.front.authority)?;
        Ok(Self { aws, files, runtime })
    }

    fn log_in(&self, mut hcp: Command) -> Command {
        hcp.args(["--region", REGION, "--aws-creds", "credentials", "--ca-bundle", "ca"]);
        hcp.env("AWS_ENDPOINT_URL", self.aws.front.url()).current_dir(&self.files);
        hcp
    }

    fn ec2(&self, action: &str, parameters: &[(&str, &str)]) -> Result<String> {
        self.runtime.block_on(self.aws.account.ec2(action, parameters))
    }

    /// How many of each kind have hcp's tag.
    fn parts(&self) -> Result<Vec<usize>> {
        let count = |list| {
            let all = self.ec2(&format!("Describe{list}"), &[])?;
            let is_own = |item: &&str| {
                item.contains("hangar.dev/infra-id") && !item.contains("<state>deleted")
            };
            Ok(xml::items(&all).into_iter().filter(is_own).count())
        };
        LISTS.iter().map(count).collect()
    }
}

fn infra_is_made_once_and_removed_only_when_unused() -> Result<()> {
    let site = Site::start()?;
    let infra = |verb: &str, flags: &str| {
        anyhow::Ok(site.log_in(offline(&format!("{verb} infra aws --infra-id net {flags}"))?))
    };
    let zones = "--zones eu-west-1a,eu-west-1b";
    refused(infra("create", "--zones eu-west-1z")?.read(), &["no zone eu-west-1z", "eu-west-1a"])?;
    assert_eq!(site.parts()?, [0; 7]);

    site.aws.front.decide(|call| match form(&call.body).get("Action").map(String::as_str) {
        Some("CreateNatGateway") => Handling::LoseAnswer,
        _ => Handling::Pass,
    });
    refused(infra("create", zones)?.read(), &["cannot finish the infrastructure net"])?;
    site.aws.front.decide(|_| Handling::Pass);
    let made = json_from(&mut infra("create", zones)?)?;
    let whole = [1, 4, 1, 2, 2, 4, 1];
    assert_eq!(site.parts()?, whole);
    assert_eq!(json_from(&mut infra("create", "")?)?, made);
    refused(infra("create", "--public-only")?.read(), &["was made as a private-vpc"])?;

    let subnet = made.text("/zones/1/subnetID");
    let its_table = [("Filter.1.Name", "association.subnet-id"), ("Filter.1.Value.1", subnet)];
    mentions(&site.ec2("DescribeRouteTables", &its_table)?, &["0.0.0.0/0", "<natGatewayId>nat-"])?;
    let launch = [
        ("ImageId", "ami-00000000000000001"),
        ("SubnetId", subnet),
        ("MinCount", "1"),
        ("MaxCount", "1"),
    ];
    let launched = site.ec2("RunInstances", &launch)?;
    let instance = xml::text(&launched, "instanceId");
    refused(infra("destroy", "")?.read(), &["nothing was removed", instance])?;
    assert_eq!(site.parts()?, whole);

    site.ec2("TerminateInstances", &[("InstanceId.1", instance)])?;
    told_by(&mut infra("destroy", "")?)?;
    assert_eq!(site.parts()?, [0; 7]);
    mentions(&site.ec2("DescribeVpcs", &[])?, &[&site.aws.vpc])?;
    mentions(&told_by(&mut infra("destroy", "")?)?, &["has nothing of net"])
}

fn a_cluster_brings_its_vpc_and_takes_it_away() -> Result<()> {
    let (site, home) = (Site::start()?, idle()?.admin.within("hcp-aws"));
    let create = "create cluster aws --name one --release-image kubernetes:v1.34 --public-only";
    told_by(site.log_in(home.hcp(create)?).arg("--render"))?;
    ensure!(site.aws.front.calls().is_empty(), "rendering called the cloud");
    told_by(&mut site.log_in(home.hcp(create)?))?;
    assert_eq!(site.parts()?, [1, 1, 1, 0, 0, 1, 1]);

    told_by(&mut home.hcp("create nodepool aws --name two --cluster-name one")?)?;
    let pool = home.get("nodepool/two")?;
    for (list, field) in [("Subnets", "subnet"), ("SecurityGroups", "securityGroups/0")] {
        let at = |rest| pool.text(&format!("/spec/platform/aws/{field}/filters/{rest}"));
        let filters = [
            ("Filter.1.Name", at("0/name")),
            ("Filter.1.Value.1", at("0/values/0")),
            ("Filter.2.Name", at("1/name")),
            ("Filter.2.Value.1", at("1/values/0")),
        ];
        assert_eq!(xml::items(&site.ec2(&format!("Describe{list}"), &filters)?).len(), 1, "{list}");
    }
    let sharing = "create cluster aws --name other --release-image kubernetes:v1.34 --public-only \
                   --infra-id hcp-aws-one";
    told_by(&mut site.log_in(home.hcp(sharing)?))?;
    let told = told_by(&mut home.hcp("destroy cluster aws --name other")?)?;
    mentions(&told, &["hcp-aws-one stays", "secret/other-credentials deleted"])?;
    // With the cluster's own region, endpoint and key.
    told_by(&mut home.hcp("destroy cluster aws --name one")?)?;
    assert_eq!(site.parts()?, [0; 7]);
    assert_eq!(home.names("hostedclusters,nodepools,secrets,configmaps")?, [""; 0]);
    Ok(())
}
