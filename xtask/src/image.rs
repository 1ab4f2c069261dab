//! `cargo xtask image`

use std::path::PathBuf;

use anyhow::Result;
use hangar_lab::product;

use crate::Workspace;

pub(crate) fn run(workspace: &Workspace, out: Option<PathBuf>, dev: bool) -> Result<()> {
    let binary = if dev {
        workspace.build()?;
        workspace.programs().join("hangar")
    } else {
        workspace.build_release()?
    };
    let archive = out.unwrap_or_else(|| workspace.programs().with_file_name("hangar.oci.tar"));
    product::write_archive(&binary, &archive)?;

    let (archive, version) = (archive.display(), env!("CARGO_PKG_VERSION"));
    println!("Wrote {archive}. To push it:\n");
    println!("    skopeo copy oci-archive:{archive} docker://REGISTRY/hangar:{version}");
    Ok(())
}
