//! `cargo xtask image`

use std::path::{Path, PathBuf};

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

    let bare_metal = bare_metal_archive(&archive);
    product::write_bare_metal_archive(&binary, &bare_metal)?;

    println!("Wrote two images. To push them:\n");
    for (archive, name) in [(archive, "hangar"), (bare_metal, "hangar-baremetal")] {
        let (archive, version) = (archive.display(), env!("CARGO_PKG_VERSION"));
        println!("    skopeo copy oci-archive:{archive} docker://REGISTRY/{name}:{version}");
    }
    Ok(())
}

/// `hangar-baremetal.oci.tar` for `hangar.oci.tar`.
fn bare_metal_archive(archive: &Path) -> PathBuf {
    let name = archive.file_name().unwrap_or_default().to_string_lossy();
    let (stem, extensions) = name.split_at(name.find('.').unwrap_or(name.len()));
    archive.with_file_name(format!("{stem}-baremetal{extensions}"))
}
