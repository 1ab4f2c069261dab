//! A cloud daemon's side of [`hangar_lab::clouds`].

use std::fs;

use anyhow::Result;
use hangar_lab::clouds::{Cloud, Inventory, Overlay};
use tokio::{io::AsyncWriteExt, net::UnixListener};

/// Tells the lab that the cloud is ready, then answers questions about what it holds, for good.
pub async fn serve(
    cloud: Cloud,
    overlay: &Overlay,
    inventory: impl AsyncFn() -> Result<Inventory>,
) -> Result<()> {
    let listener = UnixListener::bind(cloud.socket())?;
    let partial = cloud.overlay_file().with_extension("partial");
    fs::write(&partial, serde_json::to_vec(overlay)?)?;
    fs::rename(partial, cloud.overlay_file())?;
    loop {
        let (mut asker, _) = listener.accept().await?;
        let answer = inventory().await.map_err(|error| format!("{error:#}"));
        // An asker that has left is no reason to stop.
        asker.write_all(&serde_json::to_vec(&answer)?).await.ok();
    }
}
