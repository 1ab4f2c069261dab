//! BMCs that are broken, and addresses and passwords that are wrong.

use std::{
    net::TcpListener,
    time::{Duration, Instant},
};

use anyhow::Result;
use axum::{
    http::{Method, StatusCode},
    response::{IntoResponse, Redirect},
};
use hangar_crds::bare_metal_host::BootMode;
use hangar_redfish::{Bmc, Connector, Error, Options, Power, PowerState, Timeouts, Verification};
use hangar_stand_ins::{
    bmc::{Fault, PASSWORD, Quirk, Simulator},
    front::Handling,
};
use libtest_mimic::Trial;
use tokio::time::{sleep, timeout};

use super::{EAGER, ISO, connect, connect_to, connect_with, connector, failure, login};
use crate::harness::{WAIT_TIMEOUT, mentions};

pub(super) fn trials() -> Vec<Trial> {
    async_trials![
        a_wrong_password_is_sent_once_for_each_call,
        an_expired_session_is_replaced_and_a_dropped_one_closed,
        each_fault_has_its_error_and_passes,
        a_failed_write_is_not_repeated,
        waiting_for_a_task_or_the_power_outlasts_failed_polls,
        polls_that_keep_failing_end_with_their_cause,
        a_handshake_gets_all_of_a_requests_time,
        a_hang_ends_at_its_deadline,
        a_hang_delays_no_other_system,
        redirects_stay_within_the_origin,
        certificates_are_verified_unless_that_is_disabled,
        loopback_is_not_dialled_unless_it_is_exempt,
    ]
}

async fn a_wrong_password_is_sent_once_for_each_call() -> Result<()> {
    for quirk in [None, Some(Quirk::NoSessions)] {
        let simulator = Simulator::generic(1).await?;
        quirk.into_iter().for_each(|quirk| simulator.add_quirk(quirk));
        let error = failure(connect_to(&simulator, &simulator.url(0), "wrong").await?)?;
        assert_eq!((error, simulator.bad_logins()), (Error::Credentials, 1));

        let bmc = connect(&simulator).await?;
        simulator.change_password("new");
        assert_eq!(failure(bmc.inventory().await)?, Error::Credentials);
        assert_eq!(bmc.boot_from_media(ISO, BootMode::UEFI).await, Err(Error::Credentials));
        assert_eq!(simulator.bad_logins(), 3);
        connect_to(&simulator, &simulator.url(0), "new").await??;
    }
    Ok(())
}

async fn an_expired_session_is_replaced_and_a_dropped_one_closed() -> Result<()> {
    let simulator = Simulator::generic(1).await?;
    let bmc = connect(&simulator).await?;
    simulator.expire_sessions();
    tokio::try_join!(bmc.power(), bmc.set_power(Power::On))?;
    assert_eq!((simulator.logins(), simulator.open_sessions(), simulator.bad_logins()), (2, 1, 0));

    drop(bmc);
    let closed = async {
        while simulator.open_sessions() > 0 {
            sleep(EAGER.pause).await;
        }
    };
    Ok(timeout(WAIT_TIMEOUT, closed).await?)
}

async fn each_fault_has_its_error_and_passes() -> Result<()> {
    let simulator = Simulator::generic(1).await?;
    let bmc = connect(&simulator).await?;
    for (fault, expected) in [
        (Fault::ServerError, "503 Service Unavailable"),
        (Fault::Garbage, "Redfish"),
        (Fault::Flood, "over 512 KiB"),
    ] {
        simulator.misbehave(fault, None);
        let connecting = connect_to(&simulator, &simulator.url(0), PASSWORD).await?;
        for error in [failure(bmc.power().await)?, failure(connecting)?] {
            assert_eq!(
                matches!(error, Error::InvalidResponse(_)),
                fault != Fault::ServerError,
                "{error}"
            );
            assert!(!error.to_string().contains("visitor"), "{error}");
            mentions(&error.to_string(), &[expected])?;
        }
        simulator.behave();
        assert_eq!(bmc.power().await?, PowerState::Off);
    }
    Ok(())
}

async fn a_failed_write_is_not_repeated() -> Result<()> {
    let simulator = Simulator::generic(1).await?;
    let (bmc, mut reads) = (connect(&simulator).await?, 0);
    simulator.press_power(0, true);
    simulator.front.decide(move |call| {
        reads += 1;
        if call.method == Method::POST || reads == 1 {
            Handling::Answer(StatusCode::INTERNAL_SERVER_ERROR.into_response())
        } else {
            Handling::Pass
        }
    });
    mentions(&failure(bmc.restart().await)?.to_string(), &["refused POST"])?;
    let calls = simulator.front.calls();
    assert_eq!(calls.iter().filter(|call| call.uri.path().ends_with(".Reset")).count(), 1);
    Ok(())
}

async fn waiting_for_a_task_or_the_power_outlasts_failed_polls() -> Result<()> {
    let simulator = Simulator::generic(1).await?;
    let bmc =
        connect_with(&simulator, Timeouts { request: Duration::from_secs(3), ..EAGER }).await??;
    simulator.add_quirk(Quirk::InsertsByTask);
    let faults = [&[Fault::Disconnect, Fault::Hang][..], &[Fault::ServerError; 5]].concat();
    simulator.fail_after_actions(faults);
    bmc.boot_from_media(ISO, BootMode::UEFI).await?;
    bmc.set_power(Power::On).await?;
    let server = simulator.server(0);
    assert_eq!((server.media(), server.boots), (Some(ISO), 1));
    Ok(())
}

async fn polls_that_keep_failing_end_with_their_cause() -> Result<()> {
    let simulator = Simulator::generic(1).await?;
    let bmc =
        connect_with(&simulator, Timeouts { call: Duration::from_secs(6), ..EAGER }).await??;
    simulator.fail_after_actions(vec![Fault::Disconnect; 10_000]);
    let error = failure(bmc.set_power(Power::On).await)?;
    assert!(matches!(error, Error::Unreachable(_)), "{error}");
    Ok(())
}

async fn a_handshake_gets_all_of_a_requests_time() -> Result<()> {
    let (simulator, mute) = (Simulator::generic(1).await?, TcpListener::bind("127.0.0.1:0")?);
    // Longer than a cloud gets to connect.
    let request = Duration::from_secs(6);
    let connector = connector(&simulator.front.authority, Timeouts { request, ..EAGER })?;
    let (url, start) = (format!("https://{}", mute.local_addr()?), Instant::now());
    let error =
        failure(Bmc::connect(&connector, &url, login(PASSWORD), Verification::Required).await)?;
    assert!(matches!(error, Error::Timeout(_)) && start.elapsed() >= request, "{error}");
    Ok(())
}

async fn a_hang_ends_at_its_deadline() -> Result<()> {
    let (simulator, brief) = (Simulator::generic(1).await?, Duration::from_millis(100));
    simulator.misbehave(Fault::Hang, Some(0));
    for timeouts in [Timeouts { request: brief, ..EAGER }, Timeouts { call: brief, ..EAGER }] {
        let error = failure(timeout(WAIT_TIMEOUT / 2, connect_with(&simulator, timeouts)).await??)?;
        assert!(matches!(error, Error::Timeout(_)), "{error}");
    }
    Ok(())
}

async fn a_hang_delays_no_other_system() -> Result<()> {
    let simulator = Simulator::generic(2).await?;
    let shared = connector(&simulator.front.authority, EAGER)?;
    let connect = async |system| {
        Bmc::connect(&shared, &simulator.url(system), login(PASSWORD), Verification::Required).await
    };
    let (stuck, well) = (connect(0).await?, connect(1).await?);
    simulator.misbehave(Fault::Hang, Some(0));
    tokio::select! {
        outcome = stuck.power() => anyhow::bail!("the hang ended first, with {outcome:?}"),
        outcome = async { simulator.front.stalled().await; well.set_power(Power::On).await } => outcome?,
    }
    assert!(simulator.server(1).is_on);
    Ok(())
}

async fn redirects_stay_within_the_origin() -> Result<()> {
    let (simulator, elsewhere) = (Simulator::generic(1).await?, Simulator::generic(1).await?);
    let (own, foreign) = (simulator.url(0), elsewhere.url(0));
    simulator.front.decide(move |call| {
        let to = match call.uri.path() {
            "/alias" => &own,
            "/away" => &foreign,
            "/loop" => "/loop",
            _ => return Handling::Pass,
        };
        Handling::Answer(Redirect::temporary(to).into_response())
    });
    let at = async |path| connect_to(&simulator, &(simulator.front.url() + path), PASSWORD).await;
    assert_eq!(at("/alias").await??.system_url(), simulator.url(0));
    mentions(&failure(at("/loop").await?)?.to_string(), &["without end"])?;
    mentions(&failure(at("/away").await?)?.to_string(), &["where the password is not sent"])?;
    assert_eq!(elsewhere.front.calls().len(), 0);
    Ok(())
}

async fn certificates_are_verified_unless_that_is_disabled() -> Result<()> {
    let (simulator, other) = (Simulator::generic(1).await?, Simulator::generic(1).await?);
    let (distrustful, url) = (connector(&other.front.authority, EAGER)?, simulator.url(0));
    let connect = |verification| Bmc::connect(&distrustful, &url, login(PASSWORD), verification);
    let error = failure(connect(Verification::Required).await)?;
    assert!(matches!(error, Error::Tls(_)), "{error}");
    mentions(&error.to_string(), &["disableCertificateVerification"])?;
    connect(Verification::Disabled).await?;

    let plain = url.replacen("https", "http", 1);
    let error = failure(connect_to(&simulator, &plain, PASSWORD).await?)?;
    assert!(matches!(error, Error::Unreachable(_)), "{error}");
    Ok(())
}

async fn loopback_is_not_dialled_unless_it_is_exempt() -> Result<()> {
    let (simulator, guarded) = (Simulator::generic(1).await?, Connector::new(&Options::default())?);
    let url = simulator.url(0);
    let error =
        failure(Bmc::connect(&guarded, &url, login(PASSWORD), Verification::Disabled).await)?;
    assert!(matches!(error, Error::Address(_)), "{error}");
    assert_eq!(simulator.front.calls().len(), 0);
    Ok(())
}
