//! Whom `hcp console` answers. This needs no browser.

use anyhow::{Context, Result, ensure};
use hangar_lab::process::Run;
use hangar_tests::Console;
use libtest_mimic::Trial;
use reqwest::Url;
use tokio::runtime::Runtime;

use crate::harness::{idle, refused};

pub(super) fn trials() -> Vec<Trial> {
    trials![every_route_needs_the_token_the_host_and_the_origin]
}

fn every_route_needs_the_token_the_host_and_the_origin() -> Result<()> {
    let admin = &idle()?.admin;
    let console = Console::start(&admin.kubeconfig, "")?;
    let url = Url::parse(&console.url)?;
    assert_eq!(url.host_str(), Some("127.0.0.1"));
    let taken = format!("console --port {}", url.port().context("no port")?);
    refused(admin.hcp(&taken)?.read(), &["choose another port"])?;

    let http = reqwest::Client::builder().no_proxy().build()?;
    Runtime::new()?.block_on(async {
        for path in ["", "main.js", "api/session", "api/live/clusters"] {
            let get = || http.get(format!("{url}{path}"));
            for (request, expected) in [
                (get(), 200),
                (get().header("host", "console.example.com"), 403),
                (get().header("origin", "http://console.example.com"), 403),
                (http.get(url.join(&format!("/wrong/{path}"))?), 403),
                (http.get(url.join(&format!("/{path}"))?), 403),
            ] {
                let response = request.send().await?;
                assert_eq!(response.status(), expected, "{path}");
                let policy = response.headers().get("content-security-policy");
                ensure!(policy.context("no policy")?.to_str()?.starts_with("default-src 'none'"));
            }
        }
        let kubeconfig = |name| url.join(&format!("api/kubeconfig?namespace=a&name={name}"));
        assert_eq!(http.get(kubeconfig("b")?).send().await?.status(), 405);
        assert_eq!(http.post(kubeconfig("b/status")?).send().await?.status(), 400);
        let without_slash = http.get(console.url.trim_end_matches('/')).send().await?;
        assert_eq!(without_slash.url(), &url);
        Ok(())
    })
}
