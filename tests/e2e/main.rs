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
    ($($tier:ident $company:ident $area:ident::$name:ident,)*) => {
        vec![$(
            $tier(trial(concat!(stringify!($area), "::", stringify!($name)), || $company($area::$name)))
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
    let _turn = LAB.read().unwrap_or_else(PoisonError::into_inner);
    scenario()
}

/// For one that restarts Hangar, counts its writes, times a highly available control plane's
/// restart, or has another one's namespace. Also for the emulated server: in company it gets a
/// sixth of a core, and its kubelet may never catch up.
fn alone(scenario: fn() -> Result<()>) -> Result<()> {
    let _turn = LAB.write().unwrap_or_else(PoisonError::into_inner);
    scenario()
}

fn main() -> ExitCode {
    // The slowest come first, and the clouds apart, since their examples share a namespace.
    let scenarios = scenarios![
        always shared powervc::workers_boot_from_swift_and_keep_the_addresses_that_the_site_gave,
        always shared tunnel::one_api_server_reaches_its_workers_and_recovers,
        always shared isolation::a_tenant_reaches_neither_the_management_network_nor_another_tenant,
        full shared rotation::certificates_that_last_ten_minutes_are_renewed_with_no_restart,
        full shared rotation::authorities_and_keys_are_replaced_under_a_writer_and_no_machine_is,
        full shared upgrades::each_method_reaches_the_next_minor_within_a_disruption_budget,
        full shared etcd::a_lost_volume_is_replaced_and_a_lost_quorum_is_recovered_on_request,
        full shared etcd::a_member_that_does_not_vote_is_replaced_and_an_outage_is_told,
        full shared releases::an_upgrade_goes_in_order_or_is_refused_and_fails_no_request,
        full shared hibernation::a_cluster_hibernates_to_nothing_wakes_with_its_data_and_is_resized,
        full shared etcd::a_full_etcd_warns_first_and_takes_writes_again_once_space_is_freed,
        full shared releases::every_release_that_the_lab_serves_boots_and_joins_a_node,
        full shared scaling::broken_machines_are_replaced_and_a_pool_that_is_cut_off_is_not,
        full shared backups::a_cluster_is_restored_elsewhere_and_its_old_home_lets_go,
        full shared backups::a_migration_and_its_rollback_lose_nothing_though_hcp_is_killed_at_every_step,
        full shared backups::a_lost_quorum_is_recovered_from_a_scheduled_backup,
        always shared backups::a_cluster_goes_back_to_a_backup_and_a_bad_one_changes_nothing,
        full shared backups::a_restore_follows_a_rotation_of_authorities_and_keys,
        full shared backups::a_new_cluster_starts_from_a_plain_snapshot,
        always shared upgrades::configuration_changes_in_place_and_a_bad_change_is_undone,
        always shared kubevirt::an_evicted_vm_is_drained_first_and_only_hangars_own_cordon_is_lifted,
        always shared nutanix::workers_boot_from_an_imported_image_in_two_prism_elements,
        always shared scaling::pending_pods_grow_a_pool_from_zero_and_it_shrinks_when_they_go,
        always shared control_plane::a_replicated_plane_says_what_it_waits_for_and_survives_a_lost_member,
        always shared pools::an_ignition_worker_joins_as_itself_and_drains_within_its_budget,
        always shared aws::a_pool_of_instances_grows_shrinks_and_leaves_nothing,
        full shared control_plane::an_empty_etcd_never_starts_a_second_cluster,
        full shared control_plane::the_oldest_release_installs_its_kubelet_and_stays_pinned,
        full shared rollouts::defaults_refused_edits_and_outages_delete_no_machine_and_a_restart_does,
        full shared pools::a_pool_waits_for_pauses_and_releases_and_a_drain_for_its_timeout,
        full shared pools::a_pool_says_why_it_cannot_grow_and_then_does,
        always shared configuration::the_api_server_honours_its_settings,
        full shared configuration::unmanaged_etcd_holds_the_data_and_a_new_key_loses_none,
        full shared configuration::keys_are_not_fetched_in_plain_http_and_a_dump_has_no_audit_record,
        full shared configuration::workers_get_trust_mirrors_a_proxy_and_no_pod_network,
        always shared publishing::a_routed_cluster_serves_its_pods_and_only_its_allowed_clients,
        full shared publishing::a_load_balancer_with_only_a_name_that_drops_idle_connections_works,
        full shared publishing::two_load_balancers_publish_a_cluster_to_its_allowed_clients,
        full shared publishing::node_ports_publish_a_dual_stack_cluster,
        full shared platform_none::a_server_joins_from_its_secret_and_is_upgraded_in_place,
        full shared scaling::a_machine_that_never_joins_is_replaced_and_a_dead_nodes_drain_ends,
        full shared console::a_cluster_is_created_followed_scaled_and_reached_from_the_browser,
        full shared aws::a_pool_is_autoscaled_rolled_and_repaired,
        full shared nutanix::a_pool_is_autoscaled_rolled_and_repaired,
        full shared powervc::a_pool_is_autoscaled_rolled_and_repaired,
        always shared workloads::a_load_balancer_and_the_router_lead_to_pods_under_the_clusters_names,
        full shared workloads::a_pushed_image_is_served_from_new_vms_and_volumes_go_before_them,
        always shared gitops::a_repository_converges_in_any_order_without_drift,
        always alone baremetal::a_server_is_inspected_joins_a_pool_and_is_wiped_when_it_leaves,
        if_built alone operator_upgrade::an_upgrade_disturbs_nothing_and_the_main_job_goes_on,
        always alone cluster_lifecycle::a_cluster_comes_up_serves_shrinks_and_leaves_nothing,
        full alone backups::a_restore_follows_a_pool_that_has_grown_or_shrunk,
        full alone pools::machines_are_replaced_once_each_though_the_controller_is_killed,
        full alone kubevirt::machines_outlast_bad_credentials_a_crash_and_a_stripped_finalizer,
        full alone baremetal_pools::hosts_are_offered_named_counted_rolled_and_taken_back,
        full alone hcp::upstreams_command_makes_a_cluster_that_hcp_shows_plans_dumps_and_destroys,
        full alone aws::a_role_is_assumed_on_the_terms_in_the_chart,
        full alone gitops::server_side_apply_has_no_drift_and_pools_may_go_first,
        full alone workloads::a_vip_moves_to_a_healthy_worker_and_another_clusters_stays,
        full alone workloads::the_documented_haproxy_serves_one_vip_and_a_clean_up_gives_up,
        full alone tunnel::three_api_servers_reach_their_workers_and_recover,
        full alone package::it_installs_upgrades_and_uninstalls_around_a_running_cluster,
        full alone management_outages::a_cluster_outlasts_a_zone_the_control_plane_and_all_of_its_management,
    ];
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(THREADS);
    libtest_mimic::run(&arguments, scenarios).exit_code()
}
