//! Headless Chromium, through ChromeDriver's WebDriver protocol.

use std::{env, fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use hangar_lab::{free_ports, host, process::wait_until, tools};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};

use crate::{Object, server::Server};

/// Only a failure takes this long.
const WAIT_TIMEOUT: Duration = Duration::from_secs(120);

const FLAGS: [&str; 10] = [
    "--headless",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

/// Gives the first element that a selector finds and that holds some words, once there is one.
const AWAIT: &str = "
    const [selector, words, done] = arguments;
    const holds = (element) => words.every((word) => element.textContent.includes(word));
    const look = () => {
        const found = [...document.querySelectorAll(selector)].find(holds);
        if (found) { observer.disconnect(); done(found); }
    };
    const observer = new MutationObserver(look);
    observer.observe(document, { subtree: true, childList: true, attributes: true, characterData: true });
    look();";

/// apt runs only once at a time.
static INSTALLING: Mutex<()> = Mutex::new(());

/// One browser session, which ends when this is dropped.
pub struct Browser {
    session: String,
    http: reqwest::Client,
    runtime: Runtime,
    // Fields drop in order: the browser stops before its files go.
    _driver: Server,
    directory: TempDir,
}

impl Browser {
    /// WebDriver's code for the Enter key.
    pub const ENTER: &str = "\u{e007}";
    /// WebDriver's code for the Escape key.
    pub const ESCAPE: &str = "\u{e00c}";
    /// WebDriver's code for the Tab key.
    pub const TAB: &str = "\u{e004}";

    /// Starts ChromeDriver and a browser, and installs them first if they are missing.
    pub fn start() -> Result<Self> {
        let program = {
            let _turn = INSTALLING.lock();
            tools::chromedriver()?
        };
        let (directory, [port]) = (tempfile::tempdir()?, free_ports()?);
        let homes = ["HOME", "TMPDIR"].map(|name| (name, directory.path()));
        let (driver, _) = Server::start(
            &program,
            |driver| driver.arg(format!("--port={port}")).envs(homes),
            "started successfully",
        )?;

        let mut browser = Self {
            session: format!("http://127.0.0.1:{port}/session"),
            http: reqwest::Client::builder().no_proxy().timeout(2 * WAIT_TIMEOUT).build()?,
            runtime: Builder::new_current_thread().enable_all().build()?,
            _driver: driver,
            directory,
        };
        let flags = FLAGS.into_iter().chain(host::is_root().then_some("--no-sandbox"));
        let wanted = json!({
            "goog:chromeOptions": { "args": Vec::from_iter(flags) },
            "goog:loggingPrefs": { "browser": "SEVERE" },
            "timeouts": { "script": WAIT_TIMEOUT.as_secs() * 1000 },
        });
        let started = browser.send("", json!({ "capabilities": { "alwaysMatch": wanted } }))?;
        browser.session += &format!("/{}", started.text("/sessionId"));
        let screen =
            json!({ "width": 1280, "height": 860, "deviceScaleFactor": 1, "mobile": false });
        browser.devtools("Emulation.setDeviceMetricsOverride", screen)?;
        let downloads = json!({ "behavior": "allow", "downloadPath": browser.directory.path() });
        browser.devtools("Browser.setDownloadBehavior", downloads)?;
        Ok(browser)
    }

    /// Navigates to `url`.
    pub fn open(&self, url: &str) -> Result<()> {
        self.send("/url", json!({ "url": url })).map(drop)
    }

    /// Waits for an element that `selector` finds, and that holds all of `words`.
    pub fn until(&self, selector: &str, words: &[&str]) -> Result<()> {
        self.element(selector, words).map(drop)
    }

    /// Once it is there and enabled.
    pub fn click(&self, selector: &str) -> Result<()> {
        self.act(selector, "click", json!({}))
    }

    /// Types over what a field holds.
    pub fn fill(&self, selector: &str, text: &str) -> Result<()> {
        let select_all_and_delete = "\u{e009}a\u{e000}\u{e003}";
        self.act(selector, "value", json!({ "text": format!("{select_all_and_delete}{text}") }))
    }

    /// Types wherever the focus is.
    pub fn press(&self, keys: &str) -> Result<()> {
        let stroke = |key| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key }));
        let actions = Vec::from_iter(keys.chars().flat_map(stroke));
        let keyboard = json!({ "type": "key", "id": "keyboard", "actions": actions });
        self.send("/actions", json!({ "actions": [keyboard] })).map(drop)
    }

    /// The value of a JavaScript expression.
    pub fn evaluate(&self, expression: &str) -> Result<Value> {
        let script = json!({ "script": format!("return {expression}"), "args": [] });
        Ok(self.send("/execute/sync", script)?.0)
    }

    /// What the first element that `selector` finds says.
    pub fn text(&self, selector: &str) -> Result<String> {
        let text = self.evaluate(&format!("document.querySelector({selector:?}).textContent"))?;
        Ok(text.as_str().unwrap_or_default().into())
    }

    /// How many elements match the CSS `selector` now.
    pub fn count(&self, selector: &str) -> Result<u64> {
        let count = self.evaluate(&format!("document.querySelectorAll({selector:?}).length"))?;
        count.as_u64().context("that is no count")
    }

    /// Waits for a download, which has its name only once it is whole.
    pub fn downloaded(&self, name: &str) -> Result<String> {
        let path = self.directory.path().join(name);
        wait_until(name, WAIT_TIMEOUT, || Ok(fs::metadata(&path).is_ok_and(|file| file.len() > 0)))
            .with_context(|| {
                format!("the page says {:.3000}", self.text("main").unwrap_or_default())
            })?;
        Ok(fs::read_to_string(path)?)
    }

    /// Fails if a script has thrown, or the page has broken its content security policy.
    pub fn ensure_no_errors(&self) -> Result<()> {
        let mut entries = self.send("/se/log", json!({ "type": "browser" }))?.items("");
        // Tests provoke refusals.
        entries.retain(|entry| entry.text("/source") != "network");
        ensure!(entries.is_empty(), "the browser reported {entries:#?}");
        Ok(())
    }

    /// Saves the page in both themes, if `HANGAR_SCREENSHOTS` names a folder.
    pub fn screenshot(&self, name: &str) -> Result<()> {
        let Some(folder) = env::var_os("HANGAR_SCREENSHOTS").map(PathBuf::from) else {
            return Ok(());
        };
        fs::create_dir_all(&folder)?;
        for theme in ["dark", "light"] {
            let features = json!([{ "name": "prefers-color-scheme", "value": theme }]);
            self.devtools("Emulation.setEmulatedMedia", json!({ "features": features }))?;
            let image = self.devtools("Page.captureScreenshot", json!({}))?;
            let image = BASE64_STANDARD.decode(image.text("/data"))?;
            fs::write(folder.join(format!("{name}-{theme}.png")), image)?;
        }
        Ok(())
    }

    fn act(&self, selector: &str, verb: &str, body: Value) -> Result<()> {
        let element = self.element(&format!("{selector}:not(:disabled)"), &[])?;
        self.send(&format!("/element/{element}/{verb}"), body).map(drop)
    }

    fn element(&self, selector: &str, words: &[&str]) -> Result<String> {
        let script = json!({ "script": AWAIT, "args": [selector, words] });
        let found = self.send("/execute/async", script).with_context(|| {
            let page = self.text("body").unwrap_or_default();
            format!("waited in vain for {words:?} in {selector}: the page says {page:.3000}")
        })?;
        Ok(found.text("/element-6066-11e4-a52e-4f735466cecf").into())
    }

    fn devtools(&self, command: &str, parameters: Value) -> Result<Object> {
        self.send("/goog/cdp/execute", json!({ "cmd": command, "params": parameters }))
    }

    fn send(&self, path: &str, body: Value) -> Result<Object> {
        self.runtime.block_on(async {
            let request = self.http.post(format!("{}{path}", self.session));
            let response = request.json(&body).send().await?;
            let (status, answer) = (response.status(), Object(response.json().await?));
            ensure!(status.is_success(), "{path}: {}", answer.text("/value/message"));
            Ok(Object(answer.at("/value").clone()))
        })
    }
}
