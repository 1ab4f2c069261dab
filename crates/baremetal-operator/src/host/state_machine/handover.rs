//! What must happen to a server's disks before a tenant's system runs on it.

use hangar_crds::{
    BareMetalHost,
    bare_metal_host::{BareMetalHostStatus, State, annotation},
};
use hangar_host_protocol::pin;
use kube::ResourceExt;

use super::{StateMachine, spec};

#[derive(Debug, PartialEq)]
pub(super) enum Handover {
    /// The tenant may have what is on the disks.
    Keep,
    Erase,
    /// The data is to be kept, and is not this tenant's. Only a person can say which matters more.
    Refuse(String),
}

/// The namespace whose system the host is to run.
pub(super) fn tenant(host: &BareMetalHost) -> &str {
    // A Machine is in its control plane's namespace, whose name does not tell the cluster's.
    let of_consumer = host.spec.consumer_ref.as_ref().and_then(|consumer| {
        host.annotations().get(annotation::CLAIMED_FOR).or(consumer.namespace.as_ref())
    });
    let named = of_consumer.filter(|namespace| !namespace.is_empty());
    named.or(host.metadata.namespace.as_ref()).map_or("", String::as_str)
}

/// Whether the disks hold nothing that the host's tenant may not have.
pub(super) fn is_done(host: &BareMetalHost, status: &BareMetalHostStatus) -> bool {
    status.tenant.as_deref() == Some(tenant(host))
}

/// The tenant whose system runs on the server, or is about to.
pub(in crate::host) fn occupant(host: &BareMetalHost) -> Option<&str> {
    let known = host.status.as_ref()?.tenant.as_deref();
    match host.state() {
        State::Provisioning => known,
        State::Provisioned | State::ExternallyProvisioned => Some(known.unwrap_or(tenant(host))),
        _ => None,
    }
}

/// Whether the next plan may depend on who had the server before this host did.
pub(in crate::host) fn needs_last_tenant(host: &BareMetalHost) -> bool {
    let may_be_spared =
        pin::keeps_data(host) || host.annotations().contains_key(annotation::SKIP_ERASE_AFTER);
    may_be_spared && spec::image(host).is_some() && host.state() != State::Provisioned
}

/// Whether an agent that asks for work may erase. An empty skip-erase annotation is not checked
/// here, since that was done before the agent was booted.
pub(super) fn may_erase(host: &BareMetalHost, status: &BareMetalHostStatus) -> bool {
    let waived = host.annotations().get(annotation::SKIP_ERASE_AFTER);
    !pin::keeps_data(host) && (waived.is_none() || waived != status.tenant.as_ref())
}

impl Handover {
    /// `on_record` is the server's last tenant under any host. The server may have been used
    /// elsewhere since, so that can forbid an installation, and never spares an erasure.
    pub(super) fn of(
        host: &BareMetalHost,
        status: &BareMetalHostStatus,
        on_record: Option<&str>,
    ) -> Self {
        let next = tenant(host);
        let keeps_data = pin::keeps_data(host);
        let last = status.tenant.as_deref().or(on_record.filter(|_| keeps_data));
        let waived = host.annotations().get(annotation::SKIP_ERASE_AFTER).map(String::as_str);
        // An empty value that was left on the host must not hand over what a tenant wrote later.
        let is_waived = waived == last.or(on_record.is_none().then_some("")) && waived.is_some();
        match last {
            _ if last == Some(next) || is_waived => Self::Keep,
            _ if !keeps_data => Self::Erase,
            // Whoever enrols a server has its BMC, and with that its disks.
            None if Some(next) == host.metadata.namespace.as_deref() => Self::Keep,
            _ => Self::Refuse(format!(
                "the disks may hold the data of {}, and the host is now for the namespace {next}: \
                 set automatedCleaningMode to metadata to erase them, or annotate the host with \
                 {}={} to hand that data over",
                last.map_or("an unknown tenant".into(), |last| format!("the namespace {last}")),
                annotation::SKIP_ERASE_AFTER,
                last.unwrap_or_default(),
            )),
        }
    }
}

impl StateMachine<'_> {
    pub(super) fn handover(&self) -> Handover {
        Handover::of(self.host, &self.builder.status, self.observed.last_tenant.as_deref())
    }

    /// Why the spec's image cannot be installed as things are.
    pub(super) fn cannot_install(&self) -> Option<String> {
        spec::cannot_install(self.host).or_else(|| {
            let is_written = !spec::is_live(spec::image(self.host)?);
            match self.handover() {
                Handover::Refuse(why) => Some(why),
                Handover::Keep | Handover::Erase => {
                    let fault = pin::hints(self.host, &self.builder.status).err();
                    fault.filter(|_| is_written).map(|fault| fault.to_string())
                }
            }
        })
    }

    /// Clears `status.tenant` if a system that Hangar did not install for that tenant may have
    /// written to the disks.
    pub(super) fn forget_uncertain_tenant(&mut self) {
        let is_passed_on = self.builder.state() == State::Provisioned
            && self.host.spec.consumer_ref.is_some()
            && !is_done(self.host, &self.builder.status);
        if is_passed_on || self.builder.is_detached || spec::is_external(self.host) {
            self.builder.status.tenant = None;
        }
    }
}
