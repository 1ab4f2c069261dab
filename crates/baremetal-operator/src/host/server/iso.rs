//! The agent's ISO. There is one file, and each host's boot configuration is written over its slot
//! as it is sent.

use std::{
    fs::File,
    io::{self, BufReader, Read},
    ops::Range,
    os::unix::fs::FileExt,
    path::Path,
    sync::Arc,
};

use futures::{Stream, stream::try_unfold};
use hangar_host_protocol::{BootConfig, SLOT_MARKER, SLOT_SIZE};
use tokio::{sync::Semaphore, task::spawn_blocking};

const CHUNK: u64 = 128 * 1024;
/// In both ISO 9660 and FAT, a file starts at a multiple of this.
const SECTOR: usize = 512;
/// Each read occupies a blocking thread.
const CONCURRENT_READS: usize = 4;

pub(super) struct Iso {
    file: File,
    pub size: u64,
    slot: Range<u64>,
    reads: Semaphore,
}

impl Iso {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let size = file.metadata()?.len();
        let mut reader = BufReader::new(&file);
        let mut sector = [0; SECTOR];
        let mut slots = Vec::new();
        for start in (0..size.saturating_sub(SLOT_SIZE as u64 - 1)).step_by(SECTOR) {
            reader.read_exact(&mut sector)?;
            if sector.starts_with(SLOT_MARKER) {
                slots.push(start);
            }
        }
        let [start] = slots[..] else {
            let count = slots.len();
            return Err(io::Error::other(format!("it has {count} slots for a host's settings")));
        };
        let slot = start..start + SLOT_SIZE as u64;
        let reads = Semaphore::new(CONCURRENT_READS);
        Ok(Self { file, size, slot, reads })
    }

    pub(super) fn stream(
        self: Arc<Self>,
        range: Range<u64>,
        boot: Arc<BootConfig>,
    ) -> impl Stream<Item = io::Result<Vec<u8>>> + Send {
        try_unfold(range, move |rest| {
            let iso = Arc::clone(&self);
            let boot = Arc::clone(&boot);
            async move {
                if rest.is_empty() {
                    return Ok(None);
                }
                let end = rest.end.min(rest.start + CHUNK);
                let reader = Arc::clone(&iso);
                let _permit = iso.reads.acquire().await;
                let chunk = spawn_blocking(move || reader.read(rest.start..end, &boot)).await??;
                Ok(Some((chunk, end..rest.end)))
            }
        })
    }

    fn read(&self, range: Range<u64>, boot: &BootConfig) -> io::Result<Vec<u8>> {
        let mut chunk = vec![0; (range.end - range.start) as usize];
        self.file.read_exact_at(&mut chunk, range.start)?;
        let shared = range.start.max(self.slot.start)..range.end.min(self.slot.end);
        if !shared.is_empty() {
            let slot = boot.to_slot().map_err(io::Error::other)?;
            let from = |base: u64| (shared.start - base) as usize..(shared.end - base) as usize;
            if let Some(target) = chunk.get_mut(from(range.start))
                && let Some(source) = slot.get(from(self.slot.start))
            {
                target.copy_from_slice(source);
            }
        }
        Ok(chunk)
    }
}

#[cfg(test)]
mod tests {
    use futures::TryStreamExt;

    use super::*;

    fn open(bytes: &[u8]) -> io::Result<Iso> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, bytes)?;
        Iso::open(file.path())
    }

    fn blank_slot() -> Vec<u8> {
        [SLOT_MARKER, &vec![0; SLOT_SIZE - SLOT_MARKER.len()]].concat()
    }

    #[tokio::test]
    async fn every_range_is_a_piece_of_the_hosts_own_iso() {
        let boot = Arc::new(BootConfig {
            servers: vec!["hub:6183".into()],
            authority: "ca".into(),
            token: "token".into(),
            boot_mac_address: None,
            network_data: None,
            not_before: 0,
        });
        let filler: Vec<_> = (0..102_400).map(|index| (index % 251) as u8).collect();
        let iso = Arc::new(open(&[&filler, &blank_slot()[..], &filler].concat()).unwrap());
        let expected = [&filler, &boot.to_slot().unwrap()[..], &filler].concat();
        let edges = [0, 102_399, 102_400, 102_410, 131_072, 167_935, 167_936, expected.len()];
        for (start, end) in edges.iter().flat_map(|&start| edges.map(|end| (start, end))) {
            let stream = Arc::clone(&iso).stream(start as u64..end as u64, Arc::clone(&boot));
            let sent = stream.try_concat().await.unwrap();
            assert!(sent == expected.get(start..end).unwrap_or_default(), "{start}..{end}");
        }
    }

    #[test]
    fn an_iso_has_exactly_one_whole_slot() {
        let error = |bytes: &[u8]| open(bytes).err().map(|error| error.to_string());
        assert_eq!(error(&blank_slot()), None);
        assert!(error(b"").unwrap().contains("0 slots"));
        assert!(error(&blank_slot()[..SLOT_SIZE - 1]).unwrap().contains("0 slots"));
        assert!(error(&blank_slot().repeat(2)).unwrap().contains("2 slots"));
    }
}
