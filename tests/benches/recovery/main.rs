//! How long a hosted cluster is out of service when parts of its management cluster fail and when it
//! migrates, and what a backup and a restore cost beside etcd's own tool.

mod backups;
mod failures;
mod gaps;

use anyhow::Result;
use hangar_lab::{clouds, process::Run};
use hangar_tests::{elsewhere::Movable, lab::fresh_namespace, s3::S3};
use serde_json::json;

use crate::gaps::Gaps;

const STORAGE: &str = "--storage=s3://backups --credentials-secret=s3 --key-secret=key";

fn main() -> Result<()> {
    let s3 = S3::start(clouds::address())?;
    backups::measure(&s3)?;
    migration(&s3)?;
    failures::measure()
}

/// The endpoint moves as soon as hcp says that it may.
fn migration(s3: &S3) -> Result<()> {
    let here = fresh_namespace("bench-migration")?;
    here.apply(s3.secrets())?;
    let movable = Movable::start(&here, [30065, 30066], json!({}))?;
    let to = movable.there.kubeconfig.display();
    let service = Gaps::in_service(&movable.guest)?;
    here.hcp(&format!("migrate one --to={to} {STORAGE} --keep-source"))?.run()?;
    movable.lead_there();
    println!("migration: API down for {:.1?} (target 30 s)", service.longest()?);
    here.hcp(&format!("migrate one --to={to}"))?.read()?;
    movable.there.delete("hostedclusters,nodepools --all")?;
    here.delete("hostedclusters,nodepools,backups --all")
}
