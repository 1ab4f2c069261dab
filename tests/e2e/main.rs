//! End-to-end scenarios. `cargo xtask test` runs them inside the lab.

mod aws;
mod backups;
mod baremetal;
mod baremetal_pools;
mod clouds;
mod cluster_lifecycle;
mod configuration;
mod console;
mod control_plane;
mod etcd;
mod gitops;
mod hcp;
mod hibernation;
mod isolation;
mod kubevirt;
mod management_outages;
mod nutanix;
mod openssl;
mod operator_upgrade;
mod package;
mod platform_none;
mod pools;
mod powervc;
mod publishing;
mod releases;
mod rollouts;
mod rotation;
mod scaling;
mod tunnel;
mod upgrades;
mod workloads;

use std::{
    process::ExitCode,
    sync::{PoisonError, RwLock},
};

use anyhow::Result;
use hangar_tests::trial;
use libtest_mimic::{Arguments, Trial};

use crate::operator_upgrade::if_built;

/// Scenarios mostly wait, so two cores have room for this many.
const THREADS: usize = 3;

static LAB: RwLock<()> = RwLock::new(());

/// Names each scenario `area::function`. Those marked `full` run only with `--full`.
macro_rules! scenarios {
    ($($tier:ident $sharing:ident $area:ident::$name:ident,)*) => {
        vec![$(
            $tier(trial(concat!(stringify!($area), "::", stringify!($name)), || $sharing($area::$name)))
        ),*]
    };
}

fn always(trial: Trial) -> Trial {
    trial
}

fn full(trial: Trial) -> Trial {
    trial.with_ignored_flag(true)
}

fn shared(scenario: fn() -> Result<()>) -> Result<()> {
    let _guard = LAB.read().unwrap_or_else(PoisonError::into_inner);
    scenario()
}

/// Runs a scenario while no other runs. That is for one that restarts Hangar, counts its writes,
/// times a highly available control plane's restart, or uses another scenario's namespace. It is
/// also for the emulated server: beside others it gets a sixth of a core, and its kubelet may never
/// catch up.
fn alone(scenario: fn() -> Result<()>) -> Result<()> {
    let _guard = LAB.write().unwrap_or_else(PoisonError::into_inner);
    scenario()
}

fn main() -> ExitCode {
    // The slowest come first, and the clouds apart, since their examples share a namespace.
    let scenarios = scenarios![
        always shared powervc::workers_join_with_site_addresses,
        always shared tunnel::single_api_server,
        always shared isolation::tenant_network_is_confined,
        full shared rotation::certificates_renew_without_restart,
        full shared rotation::cas_and_keys_are_replaced,
        full shared upgrades::each_method_reaches_the_next_minor,
        full shared etcd::recovery_from_lost_volumes,
        full shared etcd::non_voting_member_is_replaced,
        full shared releases::upgrade_fails_no_request,
        full shared hibernation::cluster_resumes_with_its_data,
        full shared etcd::recovery_from_a_full_database,
        full shared releases::every_release_joins_a_node,
        full shared scaling::only_broken_machines_are_replaced,
        full shared backups::restore_on_another_management_cluster,
        full shared backups::interrupted_migration_loses_nothing,
        full shared backups::restore_after_lost_quorum,
        always shared backups::restore_in_place,
        full shared backups::restore_after_new_cas_and_keys,
        full shared backups::new_cluster_from_a_snapshot,
        always shared upgrades::config_changes_in_place,
        always shared kubevirt::evicted_vm_is_drained_first,
        always shared nutanix::workers_join_in_two_prism_elements,
        always shared scaling::pool_follows_pending_pods,
        always shared control_plane::replicas_survive_a_lost_member,
        always shared pools::ignition_worker_joins_and_drains,
        always shared aws::workers_join_and_leave,
        full shared control_plane::empty_member_never_bootstraps_again,
        full shared control_plane::oldest_release_stays_pinned,
        full shared rollouts::no_needless_replacement,
        full shared pools::blocked_pool_waits,
        full shared pools::pool_reports_why_it_cannot_grow,
        always shared configuration::api_server_settings,
        full shared configuration::unmanaged_etcd_with_a_new_key,
        full shared configuration::oidc_keys_and_audit_log_stay_private,
        full shared configuration::worker_settings,
        always shared publishing::through_the_router,
        full shared publishing::through_a_named_load_balancer,
        full shared publishing::through_two_load_balancers,
        full shared publishing::through_dual_stack_node_ports,
        full shared platform_none::server_joins_and_is_upgraded,
        full shared scaling::join_and_drain_timeouts,
        full shared console::cluster_is_managed_in_the_browser,
        full shared aws::day_two_operations,
        full shared nutanix::day_two_operations,
        full shared powervc::day_two_operations,
        always shared workloads::ingress_reaches_pods,
        full shared workloads::image_registry_and_its_volumes,
        always shared gitops::converges_in_any_order,
        always alone baremetal::server_lifecycle,
        if_built alone operator_upgrade::from_the_last_release,
        always alone cluster_lifecycle::from_creation_to_deletion,
        full alone backups::restore_after_a_pool_is_resized,
        full alone pools::replacement_survives_controller_kills,
        full alone kubevirt::machines_survive_disruptions,
        full alone baremetal_pools::hosts_are_claimed_and_released,
        full alone hcp::from_create_to_destroy,
        full alone aws::role_is_assumed,
        full alone gitops::server_side_apply_has_no_drift,
        full alone workloads::vip_moves_to_a_healthy_worker,
        full alone workloads::user_managed_load_balancer,
        full alone tunnel::three_api_servers,
        full alone package::install_upgrade_and_uninstall,
        full alone management_outages::cluster_survives_each_outage,
    ];
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(THREADS);
    libtest_mimic::run(&arguments, scenarios).exit_code()
}
