//! kube-controller-manager and kube-scheduler.

use hangar_pki::{CertificateAuthority, Credential, Login, Source, kubeconfig};

use super::{
    ControlPlane,
    pod::{Probes, Program, deployment},
};
use crate::{
    Error, Manifest,
    component::Component::{self, ApiServer, ControllerManager, Scheduler},
    manifest::comma_separated,
    record::Record,
    validated::ValidatedCluster,
    workload::http_probe,
};

pub(super) fn add(
    plane: &mut ControlPlane,
    validated: &ValidatedCluster,
    record: &Record,
) -> Result<(), Error> {
    let manager = controller_manager(validated, record)?;
    let scheduler = client(validated, Scheduler, record, &record.leaves.scheduler)?;
    for (component, program, port) in
        [(ControllerManager, manager, 10257), (Scheduler, scheduler, 10259)]
    {
        let health = http_probe("HTTPS", port, "/healthz");
        let pod = program.into_pod(plane, Probes { live: health.clone(), ready: health }, |_| ());
        let manifest = Manifest::new(&validated.id, deployment(validated, component, pod));
        plane.workloads.push((component, manifest));
    }
    Ok(())
}

/// A component that acts through the API while it is the elected leader.
fn client<'a>(
    validated: &'a ValidatedCluster,
    component: Component,
    record: &Record,
    credential: &Credential,
) -> Result<Program<'a>, Error> {
    let mut program = Program::new(validated, component);
    log_in(&mut program, validated, record, credential)?;
    program
        .flag("profiling", false)
        // This is on even with one replica: a pod overlaps its successor, and one that waits for
        // the lease also waits for the API server, where it would otherwise exit.
        .flag("leader-elect", true)
        .flag("leader-elect-lease-duration", "30s")
        .flag("leader-elect-renew-deadline", "25s");
    if let Some(restored) = &validated.maintenance.restored {
        // Controllers keep state that listing again does not reset: the pod ranges in use, and
        // which owners are gone.
        program.restart_on(&restored.directory);
    }
    Ok(program)
}

/// Gives `program` a `--kubeconfig` for its cluster's API.
pub(super) fn log_in(
    program: &mut Program,
    validated: &ValidatedCluster,
    record: &Record,
    credential: &Credential,
) -> Result<(), Error> {
    let trusted = record.trusted(|all| &all.serving);
    let ca = program.follow_rotation(record).file(trust_file(record), &trusted);
    let [certificate, key] = program.credential_files("client", credential);
    let login =
        Login::Certificate { certificate: Source::File(&certificate), key: Source::File(&key) };
    let server = format!("https://{ApiServer}:{}", validated.network.api_port);
    let kubeconfig = kubeconfig("local", &server, Source::File(&ca), login)?;
    program.config("kubeconfig", "kubeconfig", &kubeconfig);
    Ok(())
}

/// A signer's file may hold only one certificate, so a bundle needs a name of its own.
fn trust_file(record: &Record) -> &'static str {
    if record.rotations.has_new_authorities { "serving-cas.crt" } else { "serving-ca.crt" }
}

fn controller_manager<'a>(
    validated: &'a ValidatedCluster,
    record: &Record,
) -> Result<Program<'a>, Error> {
    let network = &validated.network;
    let authorities = &record.authorities;
    let mut manager =
        client(validated, ControllerManager, record, &record.leaves.controller_manager)?;
    manager
        .flag("controllers", "*,tokencleaner")
        .flag("use-service-account-credentials", true)
        .flag("service-cluster-ip-range", comma_separated(&network.services))
        .config("root-ca-file", trust_file(record), &record.trusted(|all| &all.serving));
    if let Some(life) = validated.inputs.operations.certificate_lifetime {
        manager.flag("cluster-signing-duration", format!("{}s", life.as_secs()));
    }

    let token_key = record.token_keys.signing_key(validated);
    manager.config("service-account-private-key-file", "service-account.key", token_key.pem());

    let mut signer = |name: &str, stem: &str, ca: &CertificateAuthority| {
        let flag = |part| format!("cluster-signing-{name}-{part}-file");
        manager.config(&flag("cert"), &format!("{stem}.crt"), ca.certificate()).config(
            &flag("key"),
            &format!("{stem}.key"),
            ca.key().pem(),
        );
    };
    signer("kubelet-serving", "serving-ca", &authorities.serving);
    signer("kubelet-client", "client-ca", &authorities.client);
    signer("kube-apiserver-client", "client-ca", &authorities.client);

    manager.flag("cluster-cidr", comma_separated(network.pods.iter().map(|range| range.cidr)));
    if network.allocate_node_cidrs {
        manager.flag("allocate-node-cidrs", true);
        for range in &network.pods {
            let family = if range.cidr.addr().is_ipv4() { "ipv4" } else { "ipv6" };
            manager.flag(&format!("node-cidr-mask-size-{family}"), range.host_prefix);
        }
    }
    Ok(manager)
}
