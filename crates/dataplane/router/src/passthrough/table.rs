//! Where each server name leads, and how many connections each tenant has.

use std::{
    collections::HashMap,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use ipnet::IpNet;
use parking_lot::{Mutex, RwLock};

use crate::passthrough::Refusal;

/// Where the connections for one server name go, and who may make them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    /// The name under which its connections count against the limit.
    pub tenant: Arc<str>,
    /// The address to connect to.
    pub backend: SocketAddr,
    /// The source ranges that are admitted. If it is empty, all are.
    pub allowed_clients: Vec<IpNet>,
    /// The hello is an [`Envelope`](crate::passthrough::Envelope), which the backend must not get.
    pub is_enveloped: bool,
}

/// The routes by server name. A change applies to the next connection, and leaves open ones alone.
pub struct Table {
    routes: RwLock<HashMap<String, Arc<Route>>>,
    /// The number of open connections of each tenant that has any.
    open: Mutex<HashMap<Arc<str>, usize>>,
    connections_per_tenant: usize,
}

/// One of a tenant's connections, counted until this is dropped.
pub(crate) struct Permit<'a> {
    table: &'a Table,
    pub(crate) route: Arc<Route>,
}

impl Table {
    /// An empty table, which admits up to `connections_per_tenant` at once for each tenant.
    pub fn new(connections_per_tenant: usize) -> Self {
        Self { routes: RwLock::default(), open: Mutex::default(), connections_per_tenant }
    }

    /// Adds, replaces or removes the route of a name in lower case. `*.` stands for any one label.
    pub fn set(&self, server_name: &str, route: Option<Route>) {
        match route {
            Some(route) => self.routes.write().insert(server_name.into(), Arc::new(route)),
            None => self.routes.write().remove(server_name),
        };
    }

    pub(crate) fn routes(&self) -> usize {
        self.routes.read().len()
    }

    pub(crate) fn connections(&self) -> usize {
        self.open.lock().values().sum()
    }

    /// A name's own route comes before a wildcard's.
    fn find(&self, server_name: &str) -> Option<Arc<Route>> {
        let routes = self.routes.read();
        let wildcard = || routes.get(&format!("*.{}", server_name.split_once('.')?.1));
        routes.get(server_name).or_else(wildcard).cloned()
    }

    pub(crate) fn admit(&self, server_name: &str, client: IpAddr) -> Result<Permit<'_>, Refusal> {
        let route = self.find(server_name).ok_or(Refusal::UnknownName)?;
        // A socket for both families shows an IPv4 client as a mapped address.
        let allowed = &route.allowed_clients;
        let client = client.to_canonical();
        if !allowed.is_empty() && !allowed.iter().any(|range| range.contains(&client)) {
            return Err(Refusal::ForbiddenClient);
        }
        let mut open = self.open.lock();
        let count = open.get(&route.tenant).copied().unwrap_or(0);
        if count >= self.connections_per_tenant {
            return Err(Refusal::TenantFull);
        }
        open.insert(Arc::clone(&route.tenant), count + 1);
        Ok(Permit { table: self, route })
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        let mut open = self.table.open.lock();
        match open.get_mut(&self.route.tenant) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(open.remove(&self.route.tenant)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_stands_for_one_label_that_has_no_route_of_its_own() {
        let table = Table::new(1);
        for name in ["*.apps.test", "own.apps.test"] {
            let backend = "192.0.2.1:443".parse().unwrap();
            let route = Route {
                tenant: name.into(),
                backend,
                allowed_clients: vec![],
                is_enveloped: false,
            };
            table.set(name, Some(route));
        }
        let found = ["a.apps.test", "own.apps.test", "a.b.apps.test", "apps.test", "test"]
            .map(|name| table.find(name).map(|route| route.tenant.to_string()).unwrap_or_default());
        assert_eq!(found, ["*.apps.test", "own.apps.test", "", "", ""]);
    }

    #[test]
    fn a_client_is_judged_by_its_own_family() {
        let table = Table::new(1);
        let route = Route {
            tenant: "one".into(),
            backend: "192.0.2.1:443".parse().unwrap(),
            allowed_clients: vec!["10.0.0.0/8".parse().unwrap(), "fd00::/64".parse().unwrap()],
            is_enveloped: false,
        };
        table.set("api.test", Some(route));
        let admitted =
            ["10.1.2.3", "::ffff:10.1.2.3", "fd00::9", "11.0.0.1", "::ffff:11.0.0.1", "fd01::9"]
                .map(|client| table.admit("api.test", client.parse().unwrap()).is_ok());
        assert_eq!(admitted, [true, true, true, false, false, false]);
        assert!(table.open.lock().is_empty());
    }
}
