//! The format, against every way in which bytes can be cut up or spoilt.

use aws_lc_rs::digest::{SHA256, digest};
use hangar_crds::names::ClusterId;
use jiff::Timestamp;
use proptest::{collection::vec, prelude::*, sample::Index};

use crate::{
    Error, Head, Key, Reader, Summary, Writer,
    cipher::{CHUNK_LEN, HEADER_LEN, SEALED_CHUNK_LEN, Sealer},
    format::{MAX_ENTRY_BYTES, MAX_HEAD_BYTES},
};

fn key() -> Key {
    Key::new(&[7; 32]).unwrap()
}

fn head() -> Head {
    let summary = Summary {
        cluster: ClusterId::new("clusters", "one"),
        mark: "mark".into(),
        taken_at: Timestamp::constant(1_900_000_000, 0),
        version: "1.34.3".parse().unwrap(),
        revision: 5,
    };
    Head { summary, record: b"the record".into(), objects: vec![b"{}".into()] }
}

fn snapshot(size: usize) -> Vec<u8> {
    let data = b"0123456".repeat(size / 7 + 1);
    [&data[..size], digest(&SHA256, &data[..size]).as_ref()].concat()
}

fn write(head: &Head, snapshot: &[u8], piece: usize) -> Result<Vec<u8>, Error> {
    let mut sealed = Vec::new();
    let mut writer = Writer::new(&key(), head, &mut sealed)?;
    snapshot.chunks(piece).try_for_each(|piece| writer.push(piece, &mut sealed))?;
    writer.finish(&mut sealed).map(|()| sealed)
}

/// Panics if the reader ever holds more than `limit`.
fn read(key: &Key, sealed: &[u8], piece: usize, limit: usize) -> Result<(Head, Vec<u8>), Error> {
    let mut reader = Reader::new(key);
    let mut snapshot = Vec::new();
    for piece in sealed.chunks(piece) {
        snapshot.append(&mut reader.push(piece)?);
        assert!(reader.bytes_held() <= limit, "it holds {} bytes", reader.bytes_held());
    }
    let (head, rest) = reader.finish()?;
    Ok((head, [snapshot, rest].concat()))
}

/// As someone who has the key could.
fn seal(plain: &[u8]) -> Vec<u8> {
    let mut sealed = Vec::new();
    let mut sealer = Sealer::new(&key(), &mut sealed).unwrap();
    sealer.push(plain, &mut sealed).unwrap();
    sealer.finish(&mut sealed).unwrap();
    sealed
}

const FEW_CHUNKS: usize = 6 * CHUNK_LEN;

proptest! {
    #[test]
    fn a_backup_comes_back_in_bounded_memory_however_it_is_cut_up(
        size in 1..20 * CHUNK_LEN, written in 500..2 * CHUNK_LEN, piece in 500..2 * CHUNK_LEN,
    ) {
        let sealed = write(&head(), &snapshot(size), written).unwrap();
        prop_assert!(read(&key(), &sealed, piece, FEW_CHUNKS).unwrap() == (head(), snapshot(size)));
    }

    #[test]
    fn any_change_is_refused(size in 1..3 * CHUNK_LEN, at: Index, bit in 0..8u8, how in 0..4) {
        let mut sealed = write(&head(), &snapshot(size), CHUNK_LEN).unwrap();
        let at = at.index(sealed.len());
        match how {
            0 => sealed[at] ^= 1 << bit,
            1 => sealed.truncate(at),
            2 => sealed.insert(at, bit),
            _ => sealed.push(bit),
        }
        prop_assert!(read(&key(), &sealed, 4096, FEW_CHUNKS).is_err());
    }

    #[test]
    fn noise_is_refused_with_or_without_the_key(
        entries in vec((prop_oneof![0..40u32, any::<u32>()], vec(any::<u8>(), 0..40)), 0..8),
        piece in 1..100usize,
    ) {
        let framed = entries.iter().map(|(length, bytes)| [&length.to_be_bytes(), &bytes[..]].concat());
        let noise = framed.collect::<Vec<_>>().concat();
        for bytes in [seal(&noise), [&b"HANGARBK\x01"[..], &noise].concat(), noise] {
            prop_assert!(read(&key(), &bytes, piece, FEW_CHUNKS).is_err());
        }
    }
}

#[test]
fn a_backup_that_ends_with_a_full_chunk_is_whole_and_one_cut_or_shuffled_there_is_not() {
    let framing = write(&head(), &snapshot(1), CHUNK_LEN).unwrap().len() - HEADER_LEN - 16 - 1;
    let sealed = write(&head(), &snapshot(3 * CHUNK_LEN - framing), CHUNK_LEN).unwrap();
    assert_eq!(sealed.len(), HEADER_LEN + 3 * SEALED_CHUNK_LEN);
    assert!(read(&key(), &sealed, CHUNK_LEN, FEW_CHUNKS).is_ok());
    let (header, chunks) = sealed.split_at(HEADER_LEN);
    let chunks: Vec<_> = chunks.chunks(SEALED_CHUNK_LEN).collect();
    for order in [&[][..], &[0], &[0, 1], &[0, 2], &[1, 0, 2], &[0, 1, 1, 2], &[0, 1, 2, 2]] {
        let spoilt = order.iter().fold(header.to_vec(), |all, &n| [&all[..], chunks[n]].concat());
        let outcome = read(&key(), &spoilt, CHUNK_LEN, FEW_CHUNKS);
        assert!(matches!(outcome, Err(Error::Damaged)), "{order:?}");
    }
}

#[test]
fn each_refusal_names_its_cause() {
    let mut sealed = write(&head(), &snapshot(9), 9).unwrap();
    let refusal = |key: &Key, bytes: &[u8]| read(key, bytes, 9, FEW_CHUNKS).err().unwrap();
    assert!(matches!(refusal(&Key::new(&[8; 32]).unwrap(), &sealed), Error::WrongKey));
    assert!(matches!(refusal(&key(), &snapshot(99)), Error::NotABackup));
    sealed[8] = 2;
    assert!(matches!(refusal(&key(), &sealed), Error::Format(2)));
    assert!(matches!(write(&head(), &snapshot(99)[1..], 9), Err(Error::BadSnapshot)));
    assert!(Key::new(&[7; 31]).is_none());
}

#[test]
fn a_head_is_bounded_for_writers_and_for_readers() {
    let huge = Head { objects: vec![vec![b' '; MAX_ENTRY_BYTES]; 8], ..head() };
    assert!(matches!(write(&huge, &snapshot(9), 9), Err(Error::TooLarge(_))));
    let entry = [&1000u32.to_be_bytes()[..], &[b' '; 1000]].concat();
    let endless = seal(&entry.repeat(2 * MAX_HEAD_BYTES / 1000));
    assert!(matches!(
        read(&key(), &endless, CHUNK_LEN, MAX_HEAD_BYTES + FEW_CHUNKS),
        Err(Error::TooLarge(_))
    ));
}

/// Another program wrote it from the documentation alone. If this fails, stored backups are lost.
#[test]
fn format_1_can_always_be_read() {
    let sealed = hex::decode(include_str!("format-1.hex").replace('\n', "")).unwrap();
    assert!(read(&key(), &sealed, 50, FEW_CHUNKS).unwrap() == (head(), snapshot(9)));
}
