//! `cargo xtask bench router`: the router beside HAProxy, on loopback.
//!
//! Both get the same routes, two threads and the same clients, in turns. Neither decrypts, so after
//! a real TLS hello the clients send plain bytes, and spend no time on cryptography.

mod load;
mod proxies;

use std::{env, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};

use crate::{
    load::{Backend, Clients},
    proxies::Proxy,
};

const ROUTES: usize = 1000;
const OPEN_CONNECTIONS: usize = 5000;
const ROUNDS: usize = 7;
const ROUND: Duration = Duration::from_secs(1);
const LEAST_RATIO: f64 = 0.9;
const MOST_MIB: f64 = 50.0;

fn name(route: usize) -> String {
    format!("api.cluster-{route}.example.com")
}

fn main() -> Result<()> {
    match env::args().skip(1).collect::<Vec<_>>().as_slice() {
        [role, listen, backend] if role == "serve" => {
            proxies::serve(listen.parse()?, backend.parse()?)
        }
        _ => {
            let haproxy =
                env::var_os("HAPROXY_ROOT").context("run this with `cargo xtask bench router`")?;
            compare(Path::new(&haproxy))
        }
    }
}

fn compare(haproxy: &Path) -> Result<()> {
    let backend = Backend::start()?;
    let clients = Clients::new()?;
    let proxies = [Proxy::router(backend.address)?, Proxy::haproxy(haproxy, backend.address)?];

    println!("| Measure | Router | HAProxy | Ratio |\n|---|---|---|---|");
    let ratios = [
        race("Bulk, 1 connection, MiB/s", &proxies, |to| clients.bulk(to.address, 1))?,
        race("Bulk, 8 connections, MiB/s", &proxies, |to| clients.bulk(to.address, 8))?,
        race("New connections a second", &proxies, |to| clients.churn(to.address, 16))?,
    ];
    let peak_mib = |proxy: &Proxy| {
        let _open = clients.hold(proxy.address, OPEN_CONNECTIONS)?;
        proxy.peak_mib()
    };
    let router = peak_mib(&proxies[0])?;
    let haproxy = peak_mib(&proxies[1])?;
    let what = format!("Peak MiB, {ROUTES} routes and {OPEN_CONNECTIONS} connections");
    println!("| {what} | {router:.1} | {haproxy:.1} | {:.2} |", router / haproxy);

    ensure!(
        ratios.iter().all(|&ratio| ratio >= LEAST_RATIO),
        "a rate is under {LEAST_RATIO} of HAProxy's"
    );
    ensure!(router < MOST_MIB, "the router took {MOST_MIB} MiB or more");
    Ok(())
}

/// Prints the median and range of each one's rate, and gives the ratio of the medians.
fn race(what: &str, proxies: &[Proxy; 2], rate: impl Fn(&Proxy) -> Result<f64>) -> Result<f64> {
    let mut router = [0.0; ROUNDS];
    let mut haproxy = [0.0; ROUNDS];
    for (router, haproxy) in router.iter_mut().zip(&mut haproxy) {
        (*router, *haproxy) = (rate(&proxies[0])?, rate(&proxies[1])?);
    }
    let [(router, router_text), (haproxy, haproxy_text)] = [router, haproxy].map(|mut rates| {
        rates.sort_by(f64::total_cmp);
        let [least, .., most] = rates;
        let median = rates[ROUNDS / 2];
        (median, format!("{median:.0} ({least:.0} to {most:.0})"))
    });
    println!("| {what} | {router_text} | {haproxy_text} | {:.2} |", router / haproxy);
    Ok(router / haproxy)
}
