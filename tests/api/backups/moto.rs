//! moto's S3, which knows Object Lock, behind a front that can spoil its answers.

use std::process::{Child, Stdio};

use anyhow::Result;
use axum::{Router, extract::Request};
use hangar_backup::Repository;
use hangar_lab::{
    free_ports,
    process::{tethered, wait_until},
};
use hangar_stand_ins::{
    aws,
    front::{Front, forward},
};
use hangar_tests::s3::{Settings, repository, settings};
use reqwest::{Client, Method};
use tokio::runtime::Runtime;

use crate::harness::WAIT_TIMEOUT;

const RETENTION: &str = "<ObjectLockConfiguration><ObjectLockEnabled>Enabled</ObjectLockEnabled>\
    <Rule><DefaultRetention><Mode>COMPLIANCE</Mode><Days>1</Days></DefaultRetention></Rule>\
    </ObjectLockConfiguration>";

/// It has the bucket `locked`, which retains every object. It stops when dropped.
pub(super) struct Moto {
    pub(super) front: Front,
    pub(super) runtime: Runtime,
    origin: String,
    client: Client,
    server: Child,
}

impl Moto {
    pub(super) fn start() -> Result<Self> {
        let ([port], runtime) = (free_ports()?, Runtime::new()?);
        let server = tethered(aws::install()?.join("bin/moto_server"))
            .args(["--host=127.0.0.1", &format!("--port={port}")])
            .env_clear()
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let origin = format!("http://127.0.0.1:{port}");
        let client = Client::builder().no_proxy().tls_certs_only([]).build()?;
        let (to, by) = (origin.clone(), client.clone());
        let routes =
            Router::new().fallback(async move |request: Request| forward(&by, &to, request).await);
        let front = runtime.block_on(Front::serve("127.0.0.1:0".parse()?, routes))?;
        let moto = Self { front, runtime, origin, client, server };
        wait_until("moto", WAIT_TIMEOUT, || Ok(moto.call(Method::PUT, "locked", "").is_ok()))?;
        moto.call(Method::PUT, "locked?object-lock", RETENTION)?;
        Ok(moto)
    }

    /// As another client, and past the front. A path starts with its bucket.
    pub(super) fn call(&self, method: Method, path: &str, body: &str) -> Result<Vec<u8>> {
        let request = self.client.request(method, format!("{}/{path}", self.origin));
        // moto finds the service in the credential's scope, and checks no signature.
        let request = request
            .header(
                "authorization",
                "AWS4-HMAC-SHA256 Credential=owner/0/us-east-1/s3/aws4_request,",
            )
            .header("content-type", "application/xml")
            .header("x-amz-bucket-object-lock-enabled", "true")
            .body(body.to_owned());
        self.runtime
            .block_on(async { Ok(request.send().await?.error_for_status()?.bytes().await?.into()) })
    }

    pub(super) fn settings(&self) -> Settings {
        settings(&self.front.url(), &self.front.authority, "secret")
    }

    /// Past the front, with connections of its own.
    pub(super) fn direct_repository(&self) -> Result<Repository> {
        repository(settings(&self.origin, "", "secret"), self.front.address.ip())
    }

    pub(super) fn repository(&self) -> Result<Repository> {
        repository(self.settings(), self.front.address.ip())
    }
}

impl Drop for Moto {
    fn drop(&mut self) {
        // `wait` closes its input first.
        self.server.wait().ok();
    }
}
