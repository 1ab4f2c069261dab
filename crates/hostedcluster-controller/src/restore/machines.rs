//! The Machines in a backup.

use std::collections::BTreeSet;

use hangar_backup::{Head, objects};
use hangar_crds::{
    Machine,
    machine::MachineSpec,
    names::{ClusterId, FINALIZER, label},
};
use kube::ResourceExt;

use super::commit::is_token;

pub(super) fn saved(head: &Head) -> Vec<Machine> {
    let saved = objects::of_kind(&head.objects, "Machine");
    saved.filter_map(|object| object.try_parse().ok()).collect()
}

/// The Machine to take a saved one's instance over with, if it had joined. Any other would lack
/// its user data.
pub(super) fn adopted(saved: &Machine, id: &ClusterId, mark: &str) -> Option<Machine> {
    let spec = saved.spec.clone();
    if !(spec.registered && spec.provider_id.is_some() && is_token(&spec.key)) {
        return None;
    }
    // The tenant could have written the template, but no instance is made from it again.
    let spec = MachineSpec { cluster: id.clone(), mark: mark.into(), upgrade: None, ..spec };
    let mut machine = Machine::new(&saved.name_any(), spec);
    let mut labels = id.labels();
    labels.insert(label::NODE_POOL.into(), machine.spec.pool.clone());
    machine.metadata.labels = Some(labels);
    machine.metadata.finalizers = Some(vec![FINALIZER.into()]);
    Some(machine)
}

/// The Nodes of saved machines that have gone since. Keys tell, since a host keeps its Node's name.
pub(super) fn former_nodes(saved: &[Machine], current: &[Machine]) -> BTreeSet<String> {
    let keys: BTreeSet<_> = current.iter().map(|machine| &machine.spec.key).collect();
    let gone = saved.iter().filter(|machine| !keys.contains(&machine.spec.key));
    gone.map(Machine::node_name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::restore::samples::machine;

    #[test]
    fn only_a_machine_that_has_joined_is_adopted_and_only_as_this_clusters() {
        let mut saved = machine("a", &[]);
        let id = ClusterId::new("clusters", "two");
        let spec = adopted(&saved, &id, "own").unwrap().spec;
        assert_eq!(
            (&spec.cluster, &*spec.mark, &spec.template),
            (&id, "own", &saved.spec.template)
        );
        saved.spec.registered = false;
        assert_eq!(adopted(&saved, &id, "mark"), None);
    }

    #[test]
    fn a_node_is_former_also_where_a_new_machine_has_its_name() {
        let on_host = |name| {
            let mut machine = machine(name, &[]);
            machine.spec.node_name = Some("server-0".into());
            machine
        };
        let saved = [machine("kept", &[]), machine("gone", &[]), on_host("old")];
        let former = former_nodes(&saved, &[machine("kept", &[]), on_host("new")]);
        assert!(former.iter().eq(["gone", "server-0"]), "{former:?}");
    }
}
