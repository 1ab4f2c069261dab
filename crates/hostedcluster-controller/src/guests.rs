//! The connections to hosted clusters' APIs.

use std::{net::IpAddr, sync::Arc};

use hangar_blueprint::access::Access;
use hangar_controller_kit::{
    Applier, QueueHandle, Store,
    guest::{Guest, Guests},
};
use hangar_crds::{HostedCluster, names::ClusterId};

use crate::{
    Error,
    watches::{Owned, Watches, of},
};

/// One connection to each hosted cluster, which is kept from one reconcile to the next.
pub(crate) struct GuestConnections {
    guests: Guests<Applier>,
    queue: QueueHandle<HostedCluster>,
    /// A guest's memory budget grows with its number of machines.
    machines: Store<Owned<Option<IpAddr>>>,
}

impl GuestConnections {
    pub(crate) fn new(queue: QueueHandle<HostedCluster>, watches: &Watches) -> Self {
        Self { guests: Guests::default(), queue, machines: Store::clone(&watches.machines) }
    }

    pub(crate) fn connect(
        &self,
        id: &ClusterId,
        port: u16,
        access: &Access,
    ) -> Result<Arc<Guest<Applier>>, Error> {
        let guest = self.guests.connect(id, &access.login(id, port), |clients| {
            // Whatever a guest's labels say, its changes enqueue only its own cluster.
            let queue = self.queue.clone();
            let id = id.clone();
            Applier::new(clients.clone(), move |_| queue.enqueue_cluster(&id))
        })?;
        guest.budget().allow_for(of(id, &self.machines).count());
        Ok(guest)
    }

    pub(crate) fn disconnect(&self, id: &ClusterId) {
        self.guests.disconnect(id);
    }
}
