//! A real API server behind a front, for the backends whose cloud is Kubernetes.

use std::{fs, path::Path, sync::Arc};

use anyhow::Result;
use axum::{
    Json, Router,
    body::to_bytes,
    extract::Request,
    http::{Method, StatusCode},
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use hangar_stand_ins::front::{Front, forward};
use hangar_tests::{Cluster, Object};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use parking_lot::Mutex;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::json;

use super::peer::Trouble;

pub(super) struct Relay {
    pub(super) front: Front,
    trouble: Arc<Mutex<Option<Trouble>>>,
}

async fn config(kubeconfig: &Path) -> Result<Config> {
    let file = Kubeconfig::from_yaml(&fs::read_to_string(kubeconfig)?)?;
    Ok(Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?)
}

pub(super) async fn client(kubeconfig: &Path) -> Result<Client> {
    Ok(config(kubeconfig).await?.try_into()?)
}

impl Relay {
    pub(super) async fn to(server: &Cluster) -> Result<Self> {
        let endpoint = Object(server.endpoint("127.0.0.1")?);
        let authority = BASE64_STANDARD.decode(endpoint.text("/certificate-authority-data"))?;
        let roots = reqwest::Certificate::from_pem_bundle(&authority)?;
        let http =
            reqwest::Client::builder().no_proxy().http1_only().tls_certs_only(roots).build()?;

        let trouble = Arc::<Mutex<Option<Trouble>>>::default();
        let (current, origin) = (Arc::clone(&trouble), endpoint.text("/server").to_owned());
        let relay = move |request: Request| async move {
            let trouble = *current.lock();
            match afflict(request, trouble).await {
                Ok(request) => forward(&http, &origin, request).await,
                Err(refusal) => *refusal,
            }
        };
        let front = Front::serve("127.0.0.1:0".parse()?, Router::new().fallback(relay)).await?;
        Ok(Self { front, trouble })
    }

    /// The user of `kubeconfig`, calling through the front and trying each call once.
    pub(super) async fn client(&self, kubeconfig: &Path) -> Result<Client> {
        let authority = CertificateDer::from_pem_slice(self.front.authority.as_bytes())?;
        let mut config = config(kubeconfig).await?;
        config.cluster_url = self.front.url().parse()?;
        config.root_cert = Some(vec![authority.to_vec()]);
        config.default_retry = false;
        Ok(config.try_into()?)
    }

    pub(super) fn trouble(&self) -> Option<Trouble> {
        *self.trouble.lock()
    }

    pub(super) fn inject(&self, trouble: Option<Trouble>) {
        *self.trouble.lock() = trouble;
    }
}

/// The request as the API server is to get it, or the answer to give in its place.
async fn afflict(mut request: Request, trouble: Option<Trouble>) -> Result<Request, Box<Response>> {
    match trouble {
        Some(Trouble::Throttling) => {
            let words = "Too many requests, please try again later.";
            return Err((StatusCode::TOO_MANY_REQUESTS, words).into_response().into());
        }
        Some(Trouble::Echo) if request.method() == Method::POST => {
            let sent = to_bytes(request.into_body(), usize::MAX).await.unwrap_or_default();
            let sent = Object(serde_json::from_slice(&sent).unwrap_or_default());
            let quoted =
                ["/stringData/userdata", "/stringData/userData"].map(|at| sent.text(at)).concat();
            let message = format!("admission webhook \"policy\" denied the request: {quoted}");
            let status = json!({ "kind": "Status", "code": 403, "message": message });
            return Err((StatusCode::FORBIDDEN, Json(status)).into_response().into());
        }
        Some(Trouble::TinyPages) => {
            let shortened = request.uri().to_string().replace("limit=500", "limit=1");
            *request.uri_mut() = shortened.parse().unwrap_or_default();
        }
        // An API server's reads do not lag, and the rest is some controller's doing.
        _ => {}
    }
    Ok(request)
}
