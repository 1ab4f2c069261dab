//! Attaches to the tunnel as this node's kubelet. That needs no pod network and no Service.

use std::{convert::Infallible, future::pending, path::PathBuf};

use hangar_tunnel::{Agent, Endpoint, ServerName};

/// The cluster's serving CA, which is mounted in every pod.
const CA_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt";

#[derive(clap::Args, Debug)]
#[group(id = "tunnel-options")]
pub(crate) struct Options {
    /// The tunnel's published endpoint; omit it while there is none
    #[arg(long, value_name = "HOST:PORT", requires = "tunnel_name")]
    tunnel: Option<Endpoint>,

    /// Name to ask for there, and to expect in its certificate
    #[arg(long, value_name = "NAME", value_parser = |name: &str| ServerName::try_from(name.to_owned()))]
    tunnel_name: Option<ServerName<'static>>,

    /// Where the kubelet's certificate directory is mounted
    #[arg(long, value_name = "DIR", default_value = "/var/lib/kubelet/pki")]
    kubelet_pki: PathBuf,
}

pub(crate) async fn attach(options: &Options) -> Infallible {
    let Some((server, server_name)) = options.tunnel.clone().zip(options.tunnel_name.clone())
    else {
        return pending().await;
    };
    let agent = Agent {
        server,
        server_name,
        server_ca: CA_FILE.into(),
        client_certificate: options.kubelet_pki.join("kubelet-client-current.pem"),
        serving_certificate: options.kubelet_pki.join("kubelet-server-current.pem"),
        // Otherwise a webhook or an Endpoints could reach addresses that only the host may.
        guard: hangar_egress::guard_address,
    };
    agent.run().await
}
