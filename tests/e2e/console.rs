//! The web console, in headless Chromium.

use anyhow::Result;
use hangar_tests::{Console, lab::fresh_namespace};

pub(crate) fn cluster_is_managed_in_the_browser() -> Result<()> {
    let home = fresh_namespace("console")?;
    let console = Console::start(&home.kubeconfig, "--namespace console")?;
    let browser = console.browse("create")?;
    browser.click("[name$=controllerAvailabilityPolicy]")?;
    browser.fill("[name$=replicas]", "1")?;
    browser.fill("#name", "web")?;
    browser.until("#yaml", &["name: web", "SingleReplica", "replicas: 1"])?;
    browser.click("#create")?;

    // The cluster may take longer than the browser waits.
    home.until_pool_has("web", 1)?;
    browser.until(".components li", &["kube-apiserver", "1/1"])?;
    browser.until(".machines tr", &["web-", "Ready", "10.201."])?;
    browser.until(".events", &["Pod etcd-0"])?;

    browser.click("#scale-web")?;
    browser.fill("#replicas", "2")?;
    browser.click("#confirm")?;
    home.until_pool_has("web", 2)?;
    browser.until(".pool .heading", &["Ready", "2/2 nodes"])?;
    browser.screenshot("lab")?;

    browser.click("#kubeconfig")?;
    let guest = home.with_kubeconfig("web", &browser.downloaded("web.kubeconfig")?)?;
    assert_eq!(guest.names("nodes")?.len(), 2);

    home.delete("hostedcluster/web")?;
    browser.until("main", &["There is no cluster web"])?;
    browser.ensure_no_errors()?;
    home.ensure_nothing_left("web")
}
