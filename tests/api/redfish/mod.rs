//! The Redfish client, against the simulator and against sushy-tools.

/// Like `trials!`, for tests that are asynchronous.
macro_rules! async_trials {
    ($($test:ident),+ $(,)?) => {
        vec![$(super::trial(module_path!(), stringify!($test), $test)),+]
    };
}

mod faults;
mod quirks;
mod sushy;
mod vendors;

use std::time::Duration;

use anyhow::{Result, bail};
use hangar_crds::bare_metal_host::BootMode;
use hangar_redfish::{
    Bmc, Connector, Credentials, Error, Options, Power, PowerState, Timeouts, Verification,
};
use hangar_stand_ins::bmc::{Event, PASSWORD, Simulator, USERNAME};
use libtest_mimic::Trial;

use crate::harness::{WAIT_TIMEOUT, async_trial};

const ISO: &str = "https://hub.example.com/media/first.iso";
const OTHER_ISO: &str = "https://hub.example.com/media/second.iso";
const EAGER: Timeouts =
    Timeouts { request: WAIT_TIMEOUT, call: WAIT_TIMEOUT, pause: Duration::from_millis(5) };

pub(crate) fn trials() -> Vec<Trial> {
    [sushy::trials(), vendors::trials(), quirks::trials(), faults::trials()]
        .into_iter()
        .flatten()
        .collect()
}

fn trial<F: Future<Output = Result<()>>>(
    module: &str,
    name: &str,
    case: impl FnOnce() -> F + Send + 'static,
) -> Trial {
    async_trial(format!("{}::{name}", module.trim_start_matches("api::")), case)
}

fn connector(authority: &str, timeouts: Timeouts) -> Result<Connector> {
    let exempt = vec!["127.0.0.1/32".parse()?];
    Ok(Connector::new(&Options { exempt, ca_bundle: Some(authority.into()), timeouts })?)
}

fn login(password: &str) -> Credentials {
    Credentials { username: USERNAME.into(), password: password.into() }
}

async fn connect_to(
    simulator: &Simulator,
    url: &str,
    password: &str,
) -> Result<Result<Bmc, Error>> {
    let connector = connector(&simulator.front.authority, EAGER)?;
    Ok(Bmc::connect(&connector, url, login(password), Verification::Required).await)
}

async fn connect_with(simulator: &Simulator, timeouts: Timeouts) -> Result<Result<Bmc, Error>> {
    let connector = connector(&simulator.front.authority, timeouts)?;
    Ok(Bmc::connect(&connector, &simulator.url(0), login(PASSWORD), Verification::Required).await)
}

async fn connect(simulator: &Simulator) -> Result<Bmc> {
    Ok(connect_to(simulator, &simulator.url(0), PASSWORD).await??)
}

fn failure<T>(outcome: Result<T, Error>) -> Result<Error> {
    let Err(error) = outcome else { bail!("expected a failure") };
    Ok(error)
}

/// Boots one ISO twice, another in the legacy way, and then the disk, all in one session.
async fn live_a_life(simulator: &Simulator) -> Result<()> {
    let (bmc, mut events) = (connect(simulator).await?, simulator.events());
    bmc.boot_from_media(ISO, BootMode::UEFI).await?;
    bmc.set_power(Power::On).await?;
    bmc.set_power(Power::On).await?;
    assert_eq!((bmc.power().await?, &*simulator.server(0).boot_mode), (PowerState::On, "UEFI"));
    bmc.restart().await?;
    bmc.set_power(Power::Off).await?;

    bmc.boot_from_media(OTHER_ISO, BootMode::Legacy).await?;
    bmc.set_power(Power::On).await?;
    assert_eq!(simulator.server(0).boot_mode, "Legacy");
    bmc.boot_from_disk(BootMode::Legacy).await?;
    bmc.boot_from_disk(BootMode::Legacy).await?;
    bmc.restart_softly().await?;
    bmc.set_power(Power::SoftOff).await?;
    assert_eq!((bmc.power().await?, simulator.server(0).media()), (PowerState::Off, None));
    bmc.close().await;

    let media = |url: &str| Event::BootsMedia(url.into());
    let seen: Vec<_> = std::iter::from_fn(|| Some(events.try_recv().ok()?.1)).collect();
    let (off, disk) = (|| Event::PoweredOff, Event::BootsDisk);
    assert_eq!(seen, [media(ISO), media(ISO), off(), media(OTHER_ISO), disk, off()]);
    assert!(simulator.logins() <= 1 && simulator.open_sessions() == 0);
    Ok(())
}
