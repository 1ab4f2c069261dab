//! PowerVC's backend against OpenStack's own services. The quick tier leaves these out.

mod faults;
mod images;
mod logins;
mod machines;
mod peer;

use anyhow::{Context, Result};
use futures::FutureExt;
use hangar_cloud::{Error, ErrorClass};
use hangar_crds::release::UserDataFormat::{CloudInit, Ignition};
use libtest_mimic::Trial;

use self::peer::OpenStack;
use super::{contract, peer::SharedPeer};
use crate::harness::mentions;

pub(super) fn trials() -> Vec<Trial> {
    macro_rules! own {
        ($($area:ident::$case:ident on $format:ident),+ $(,)?) => {
            vec![$(contract::trial("powervc", stringify!($case), async || {
                $area::$case(OpenStack::start($format).await?).await
            })),+]
        };
    }
    let own = own![
        machines::ignition_waits_in_swift_until_the_node_has_joined on Ignition,
        machines::a_machine_that_fits_no_host_says_so_and_leaves_nothing on Ignition,
        machines::cloud_init_needs_neither_swift_nor_tags on CloudInit,
        machines::a_server_that_lost_its_mark_is_neither_gone_nor_deleted on CloudInit,
        machines::each_wrong_setting_is_named on Ignition,
        images::an_ova_is_imported_once_and_boots on CloudInit,
        images::a_failed_import_says_why_and_leaves_nothing on CloudInit,
        images::an_import_that_is_cut_off_is_cleared_away on CloudInit,
        logins::each_kind_of_credential_leads_to_the_project on CloudInit,
    ];
    let with_cloud_init = contract::trials("powervc", || {
        async { Ok(OpenStack::start(CloudInit).await? as SharedPeer) }.boxed_local()
    });
    // Swift adds calls, so the cases that break each call are run with it too.
    let with_ignition = contract::trials("powervc::ignition", || {
        async { Ok(OpenStack::start(Ignition).await? as SharedPeer) }.boxed_local()
    });
    let breaks_calls = |trial: &Trial| trial.name().contains("any_call_duplicates");
    let with_ignition = with_ignition.into_iter().filter(breaks_calls);
    with_ignition.chain(with_cloud_init).chain(own).chain(logins::public_samples()).collect()
}

/// Checks that the backend refused, with this class and these words.
fn refused<T>(outcome: Result<T>, class: ErrorClass, parts: &[&str]) -> Result<()> {
    let error = outcome.err().with_context(|| format!("expected a refusal with {parts:?}"))?;
    let error: Error = error.downcast()?;
    assert_eq!(error.class, class, "{error}");
    mentions(&error.to_string(), parts)
}
