//! Storage that retains objects, gives wrong answers, or has two writers.

use std::thread;

use anyhow::{Context, Result, ensure};
use axum::{
    http::{Method, StatusCode},
    response::IntoResponse,
};
use hangar_backup::{Address, Owner};
use hangar_stand_ins::front::{Call, Handling};
use tokio::runtime::Runtime;

use super::{fails_with, moto::Moto, save, snapshot};

fn owner(epoch: u32, holder: &str) -> Owner {
    Owner { epoch, holder: holder.into() }
}

pub(super) fn a_bucket_with_object_lock_takes_backups_and_owner_notes() -> Result<()> {
    let (moto, snapshot) = (Moto::start()?, snapshot(1000));
    let unchecked = moto.call(Method::PUT, "locked/unchecked", "text");
    fails_with(unchecked, "400").context("the bucket takes a write with no checksum")?;

    let (repository, address) = (moto.repository()?, "s3://locked/one".parse()?);
    moto.runtime.block_on(async {
        let (size, mut loaded) = (save(&repository, &address, &snapshot).await?, Vec::new());
        assert_eq!(repository.load(&address, &mut loaded).await?.1, size);
        ensure!(loaded == snapshot);
        for epoch in [1, 2] {
            repository.set_owner(&address, "mark", &owner(epoch, "a")).await?;
            assert_eq!(repository.owner(&address, "mark").await?, Some(owner(epoch, "a")));
        }
        repository.store.delete(&address).await?;
        fails_with(repository.head(&address).await, "no such object")
    })
}

fn is_completion(call: &Call) -> bool {
    call.method == Method::POST && call.uri.query().is_some_and(|q| q.starts_with("uploadId="))
}

pub(super) fn a_backup_is_saved_only_once_the_storage_shows_all_of_it() -> Result<()> {
    let (moto, snapshot) = (Moto::start()?, snapshot(1000));
    let repository = moto.repository()?;
    let save = |name: &str| {
        let address = format!("s3://locked/{name}").parse()?;
        moto.runtime.block_on(save(&repository, &address, &snapshot))
    };
    let complete_with = |body: &'static str, mut times: usize| {
        moto.front.decide(move |call| {
            if is_completion(call) && times > 0 {
                times -= 1;
                Handling::Answer(body.into_response())
            } else {
                Handling::Pass
            }
        });
    };
    let claim = "<CompleteMultipartUploadResult><ETag>a</ETag></CompleteMultipartUploadResult>";
    let busy = "\n<Error><Code>InternalError</Code><Message>a private page</Message></Error>";
    for (answer, words) in [
        ("\n\n", "blank or not S3's"),
        ("<CompleteMultipartUploadResult><Locat", "blank or not S3's"),
        (claim, "but shows 0 at s3://locked/lost"),
        (busy, "200 InternalError"),
    ] {
        complete_with(answer, usize::MAX);
        fails_with(save("lost"), words)?;
    }
    complete_with(busy, 1);
    let size = save("repeated")?;
    assert_eq!(moto.call(Method::GET, "locked/repeated", "")?.len() as u64, size);

    moto.front.decide(move |call| match call.method {
        Method::HEAD => Handling::Answer(vec![0; size as usize - 1].into_response()),
        _ => Handling::Pass,
    });
    fails_with(save("short"), &format!("accepted {size} bytes, but shows {}", size - 1))
}

pub(super) fn of_two_restores_at_once_only_one_writes_the_owner_note() -> Result<()> {
    let (moto, address) = (Moto::start()?, "s3://locked/one".parse::<Address>()?);
    let repository = moto.repository()?;
    let write = |owner: &Owner| moto.runtime.block_on(repository.set_owner(&address, "m", owner));
    let read = || moto.runtime.block_on(repository.owner(&address, "m"));

    // With no note yet, and then with one: the rival writes between this one's read and its write.
    for epoch in [1, 2] {
        let (rival, address) = (moto.direct_repository()?, address.clone());
        moto.front.decide(move |call| {
            if call.method == Method::PUT {
                let write = || {
                    let note = owner(epoch, "rival");
                    anyhow::Ok(Runtime::new()?.block_on(rival.set_owner(&address, "m", &note))?)
                };
                // What it wrote is checked below.
                thread::scope(|scope| drop(scope.spawn(write).join()));
            }
            Handling::Pass
        });
        fails_with(write(&owner(epoch, "slow")), "another restore")?;
        assert_eq!(read()?, Some(owner(epoch, "rival")));
    }
    fails_with(write(&owner(2, "late")), "another restore")?;
    write(&owner(2, "rival"))?;

    // Some services refuse every conditional write.
    let mut is_first = true;
    moto.front.decide(move |call| {
        if call.method == Method::PUT && std::mem::take(&mut is_first) {
            Handling::Answer(StatusCode::NOT_IMPLEMENTED.into_response())
        } else {
            Handling::Pass
        }
    });
    write(&owner(3, "plain"))?;
    assert_eq!(read()?, Some(owner(3, "plain")));
    Ok(())
}
