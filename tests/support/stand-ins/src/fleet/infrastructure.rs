//! An infrastructure cluster whose KubeVirt starts each VM at once, with a played kubelet on it.

use std::{
    collections::HashMap,
    net::{Ipv4Addr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
};

use anyhow::{Context, Result};
use axum::{Json, Router, routing::get};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::StreamExt;
use hangar_pki::{CertificateAuthority, Identity};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    Guests, Objects, api,
    kubelet::Kubelet,
    objects::{Change, Place, place, text},
    serve::{serve, tls},
};

const VMS: &str = "virtualmachines";
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(100, 64, 0, 1);

/// A simulated KubeVirt infrastructure cluster.
pub struct Infrastructure {
    /// The objects that its API serves, including the VMs.
    pub objects: Arc<Objects>,
    address: SocketAddr,
    authority: String,
    boots: Arc<AtomicU32>,
    _tasks: [AbortOnDropHandle<()>; 2],
}

impl Infrastructure {
    pub(super) async fn start(guests: Guests) -> Result<Self> {
        let (objects, now) = (Arc::<Objects>::default(), Timestamp::now());
        for name in guests.keys() {
            objects.merge(
                &place("namespaces", "", name),
                json!({ "kind": "Namespace", "apiVersion": "v1" }),
            );
        }
        let group = |name: &str, version: &str| {
            let served = json!({ "groupVersion": format!("{name}/{version}"), "version": version });
            json!({ "name": name, "versions": [served] })
        };
        let groups = [group("kubevirt.io", "v1"), group("cdi.kubevirt.io", "v1beta1")];
        let groups = Json(json!({ "kind": "APIGroupList", "groups": groups }));
        let routes = Router::new().route("/apis", get(groups)).fallback(api::answer);

        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (address, authority) =
            (listener.local_addr()?, CertificateAuthority::generate("stand-in", now)?);
        let leaf =
            authority.issue(&Identity::server("stand-in", vec![address.ip().to_string()]), now)?;
        let routes = routes.with_state(Arc::clone(&objects));
        let server = serve(listener, tls(&leaf, None)?, routes, CancellationToken::new());
        let boots = Arc::default();
        let hypervisor = tokio::spawn(run_vms(Arc::clone(&objects), guests, Arc::clone(&boots)));
        let (authority, _tasks) =
            (authority.certificate().into(), [server, AbortOnDropHandle::new(hypervisor)]);
        Ok(Self { objects, address, authority, boots, _tasks })
    }

    /// It takes any token. Clusters with the same one share a connection and a rate limit.
    pub fn kubeconfig(&self, token: &str) -> String {
        let authority = BASE64_STANDARD.encode(&self.authority);
        let cluster = json!({ "server": format!("https://{}", self.address), "certificate-authority-data": authority });
        json!({
            "clusters": [{ "name": "it", "cluster": cluster }],
            "users": [{ "name": "it", "user": { "token": token } }],
            "contexts": [{ "name": "it", "context": { "cluster": "it", "user": "it" } }],
        })
        .to_string()
    }

    /// How many VMs there have ever been.
    pub fn boots(&self) -> u32 {
        self.boots.load(Ordering::Relaxed)
    }

    /// Ends when a VM is made in `namespace`, at any time after this call.
    pub fn next_vm(&self, namespace: &str) -> impl Future<Output = ()> + use<> {
        let changes = self.objects.watch(place(VMS, namespace, ""));
        async {
            changes.any(async |change| change.kind == "ADDED").await;
        }
    }
}

async fn run_vms(objects: Arc<Objects>, guests: Guests, boots: Arc<AtomicU32>) {
    let (mut changes, mut running) = (objects.watch(place(VMS, "", "")), HashMap::new());
    while let Some(Change { kind, place, object }) = changes.next().await {
        let instance = Place { plural: "virtualmachineinstances".into(), ..place.clone() };
        let key = (place.namespace.clone(), place.name.clone());
        if kind == "DELETED" {
            running.remove(&key);
            objects.remove(&instance);
        } else if kind == "ADDED" && objects.get(&place).is_some() {
            let number = boots.fetch_add(1, Ordering::Relaxed);
            let address = Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + number);
            objects.merge(&instance, running_instance(&object, address));
            objects.merge(
                &place,
                json!({ "status": { "printableStatus": "Running", "ready": true } }),
            );
            match boot(&objects, &guests, &place, &object, address) {
                Ok(kubelet) => drop(running.insert(key, kubelet)),
                Err(error) => eprintln!("{} does not boot: {error:#}", place.name),
            }
        }
    }
}

fn running_instance(vm: &Value, address: Ipv4Addr) -> Value {
    let nic = json!({ "name": "default", "ipAddress": address, "ipAddresses": [address] });
    json!({
        "apiVersion": "kubevirt.io/v1",
        "kind": "VirtualMachineInstance",
        "metadata": { "labels": vm.pointer("/spec/template/metadata/labels") },
        "spec": vm.pointer("/spec/template/spec"),
        "status": { "phase": "Running", "nodeName": "host", "interfaces": [nic] },
    })
}

fn boot(
    objects: &Objects,
    guests: &Guests,
    at: &Place,
    vm: &Value,
    address: Ipv4Addr,
) -> Result<AbortOnDropHandle<()>> {
    let secret = text(vm, "/spec/template/spec/volumes/1/cloudInitConfigDrive/secretRef/name");
    let secret = objects.get(&place("secrets", &at.namespace, secret)).context("no user data")?;
    let image = text(vm, "/spec/dataVolumeTemplates/0/spec/source/registry/url");
    let version = image.rsplit(':').next().unwrap_or_default();
    let kubelet = Kubelet::new(text(&secret, "/stringData/userdata"), version, address)?;
    let cluster = Arc::clone(&guests.get(&at.namespace).context("no such cluster")?.objects);
    Ok(AbortOnDropHandle::new(tokio::spawn(kubelet.run(cluster))))
}
