//! The lifecycle of a BareMetalHost.

use std::net::SocketAddr;

use anyhow::Result;
use hangar_crds::BareMetalHost;
use hangar_lab::free_ports;
use hangar_stand_ins::{bmc::mac, host_agent::task_name};
use k8s_openapi::api::core::v1::Secret;
use serde_json::json;
use tokio::runtime::Runtime;

use super::{Scenario, TOTAL, conditions};
use crate::{
    Cluster, Environment, Management, Object, Role,
    fleet::{AdminClient, kind},
    rack::{Hub, Rack},
};

const NAME: &str = "server";

/// The scenario that takes a BareMetalHost from registration to deletion.
pub struct Hosts {
    hosts: Cluster,
    hub: Hub,
    rack: Rack,
    earlier_tasks: usize,
    api: AdminClient,
    runtime: Runtime,
    management: Management,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Enrol,
    /// With the image's name.
    Install(&'static str),
    Delete,
}

impl Hosts {
    /// Starts an API server, and one simulated server with its BMC.
    pub fn new() -> Result<Self> {
        // An error means that another test came first.
        rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
        let (management, runtime) = (Management::with_platform_apis()?, Runtime::new()?);
        let ([port], hosts) = (free_ports()?, management.admin.namespace("hosts")?);
        let (hub, api) = (Hub::new(port, None)?, runtime.block_on(AdminClient::to(&management))?);
        let rack = runtime.block_on(hub.rack(1))?;
        Ok(Self { hosts, hub, rack, earlier_tasks: 0, api, runtime, management })
    }

    /// The host and its Secret, while they exist.
    fn all(&self) -> Result<[Option<Object>; 2]> {
        let find = |kind| {
            let named = self.api.list(&kind, |object| (object.name() == NAME).then_some(object));
            anyhow::Ok(self.runtime.block_on(named)?.pop())
        };
        Ok([find(kind::<BareMetalHost>())?, find(kind::<Secret>())?])
    }
}

impl Scenario for Hosts {
    type Step = Step;
    const STEPS: &[Step] = &[Step::Enrol, Step::Install("old"), Step::Install("new"), Step::Delete];
    const CONTROLLERS: &[&str] = &["hangar-host-controller"];

    fn management(&self) -> &Management {
        &self.management
    }

    fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    /// As behind a Service, agents reach only one of two leaders.
    fn start(&self, account: &str, proxy: SocketAddr, is_rival: bool) -> Result<Role> {
        let mut arguments = self.hub.arguments(&self.hosts.namespace);
        for bind in arguments.iter_mut().filter(|a| is_rival && a.starts_with("--bind-address")) {
            *bind = "--bind-address=127.0.0.2".into();
        }
        let environment = Environment { proxy: Some(proxy), ..Environment::default() };
        Role::start_as(&self.management, account, &arguments, environment)
    }

    fn take(&mut self, step: Step) -> Result<()> {
        self.earlier_tasks = self.rack.agents.history(0).tasks.len();
        match step {
            Step::Enrol => {
                self.hosts.apply(self.rack.host(0, NAME, json!({ "bootMACAddress": mac(0) })))
            }
            Step::Install(name) => {
                let image =
                    json!({ "url": format!("https://images.example/{name}"), "checksum": "00" });
                let spec = json!({ "online": true, "image": image });
                self.hosts.patch(&format!("bmh/{NAME}"), json!({ "spec": spec }))
            }
            Step::Delete => {
                self.hosts.run(&format!("delete secret,bmh {NAME} --wait=false")).map(drop)
            }
        }
    }

    fn is_done(&self, step: Step) -> Result<bool> {
        let [Some(host), _] = self.all()? else { return Ok(self.all()? == [None, None]) };
        let is_in = |state| {
            host.text("/status/provisioning/state") == state
                && host.at("/status/poweredOn") == host.at("/spec/online")
                && !host.condition("Healthy").0.is_null()
        };
        Ok(match step {
            Step::Enrol => is_in("available"),
            Step::Install(name) => {
                is_in("provisioned") && host.text("/status/provisioning/image/url").ends_with(name)
            }
            Step::Delete => false,
        })
    }

    fn state(&self) -> Result<Vec<String>> {
        let (server, mut lines) = (self.rack.bmc.server(0), Vec::new());
        for object in self.all()?.iter().flatten() {
            let facts = [
                "/metadata/finalizers",
                "/metadata/annotations/hangar.dev~1disks",
                "/status/provisioning/state",
                "/status/provisioning/image/url",
                "/status/operationalStatus",
                "/status/errorType",
                "/status/poweredOn",
                "/status/tenant",
                "/metadata/annotations/hangar.dev~1root-disk",
                "/status/hardware/cpu/count",
            ];
            lines.push(json!(facts.map(|fact| object.at(fact))).to_string());
            lines.extend(conditions(object));
        }
        lines.push(format!("it is on: {}, with the CD {:?}", server.is_on, server.media()));

        // A task whose end was not recorded is done again, which leaves the same on the disk.
        let history = self.rack.agents.history(0);
        let mut tasks =
            Vec::from_iter(history.tasks.iter().skip(self.earlier_tasks).map(task_name));
        tasks.dedup();
        lines.extend([
            format!("its last task was {:?}", tasks.last()),
            format!("{TOTAL} {tasks:?}"),
        ]);
        Ok(lines)
    }
}
