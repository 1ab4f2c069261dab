//! Reads the Secrets and ConfigMaps that a tenant's spec names.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use hangar_crds::{
    hosted_cluster::SourceKind,
    references::{Contents, Reference},
};
use k8s_openapi::{
    ByteString,
    api::core::v1::{ConfigMap, Secret},
};

use crate::Context;

impl Context {
    /// Those that exist. A name that could lead out of `namespace` is never asked for.
    pub async fn read(
        &self,
        namespace: &str,
        references: impl IntoIterator<Item = Reference>,
    ) -> kube::Result<Contents> {
        let mut reads = Vec::new();
        for reference in references.into_iter().filter(Reference::is_well_formed) {
            reads.push(async move {
                let data = self.data(namespace, &reference).await?;
                Ok::<_, kube::Error>(data.map(|data| (reference, data)))
            });
        }
        Ok(try_join_all(reads).await?.into_iter().flatten().collect())
    }

    async fn data(
        &self,
        namespace: &str,
        reference: &Reference,
    ) -> kube::Result<Option<BTreeMap<String, Vec<u8>>>> {
        let bytes = |data: Option<BTreeMap<_, ByteString>>| {
            data.into_iter().flatten().map(|(key, value)| (key, value.0))
        };
        Ok(match reference.kind {
            SourceKind::Secret => {
                let secret = self.api::<Secret>(namespace).get_opt(&reference.name).await?;
                secret.map(|secret| bytes(secret.data).collect())
            }
            SourceKind::ConfigMap => {
                let config = self.api::<ConfigMap>(namespace).get_opt(&reference.name).await?;
                config.map(|config| {
                    let texts =
                        config.data.into_iter().flatten().map(|(key, text)| (key, text.into()));
                    texts.chain(bytes(config.binary_data)).collect()
                })
            }
        })
    }
}
