//! A running `hcp console`.

use std::path::Path;

use anyhow::Result;

use crate::{Browser, program, server::Server};

/// The console's process, which stops when this is dropped.
pub struct Console {
    /// As it was printed.
    pub url: String,
    _server: Server,
}

impl Console {
    /// With the words of `options`.
    pub fn start(kubeconfig: &Path, options: &str) -> Result<Self> {
        let arguments = ["console"].into_iter().chain(options.split_whitespace());
        let (server, url) = Server::start(
            &program("hcp")?,
            |hcp| hcp.args(arguments).env_clear().env("KUBECONFIG", kubeconfig),
            "http://",
        )?;
        Ok(Self { url, _server: server })
    }

    /// A new browser at a page, such as `hosts`.
    pub fn browse(&self, page: &str) -> Result<Browser> {
        let browser = Browser::start()?;
        browser.open(&self.page(page))?;
        Ok(browser)
    }

    /// The URL of one of its pages.
    pub fn page(&self, page: &str) -> String {
        format!("{}#/{page}", self.url)
    }
}
