//! gzip, xz and zstd, told apart by their first bytes and not by a file's name.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use flate2::read::MultiGzDecoder;
use lzma_rust2::XzReader;
use ruzstd::decoding::{
    BlockDecodingStrategy, FrameDecoder,
    errors::{FrameDecoderError, ReadFrameHeaderError},
};

use super::read_more;
use crate::Error;

/// Room for `xz -9`. zstd's decoder has a limit of 128 MiB too.
const XZ_MEMORY_KIB: u32 = 128 << 10;

pub(super) fn open<'a>(source: impl Read + 'a) -> Result<Box<dyn Read + 'a>, Error> {
    let (magic, source) = peek(source, 6)?;
    Ok(match magic.as_slice() {
        [0x1f, 0x8b, 8, ..] => Box::new(MultiGzDecoder::new(source)),
        b"\xfd7zXZ\0" => Box::new(XzReader::new_mem_limit(source, true, XZ_MEMORY_KIB)),
        // pzstd starts with a frame that is to be skipped.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(Zstd::new(BufReader::new(source)))
        }
        [b'B', b'Z', b'h', _, b'1', b'A'] => {
            return Err(Error::unusable("is compressed with bzip2: use gzip, xz or zstd"));
        }
        _ => Box::new(source),
    })
}

/// The first `length` bytes of `source`, and all of it.
pub(super) fn peek(mut source: impl Read, length: u64) -> Result<(Vec<u8>, impl Read), Error> {
    let mut start = Vec::new();
    read_more(&mut source, length, &mut start)?;
    Ok((start.clone(), Cursor::new(start).chain(source)))
}

/// Any number of frames, one after another.
pub(super) struct Zstd<R> {
    source: R,
    frame: FrameDecoder,
}

impl<R: BufRead> Zstd<R> {
    pub(super) fn new(source: R) -> Self {
        Self { source, frame: FrameDecoder::new() }
    }

    fn start_frame(&mut self) -> io::Result<()> {
        match self.frame.reset(&mut self.source) {
            Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                length,
                ..
            })) => io::copy(&mut (&mut self.source).take(length.into()), &mut io::sink()).map(drop),
            other => other.map_err(io::Error::other),
        }
    }
}

impl<R: BufRead> Read for Zstd<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.frame.can_collect() == 0 {
            if !self.frame.is_finished() {
                let one = BlockDecodingStrategy::UptoBlocks(1);
                self.frame.decode_blocks(&mut self.source, one).map_err(io::Error::other)?;
            } else if self.source.fill_buf()?.is_empty() {
                return Ok(0);
            } else {
                self.start_frame()?;
            }
        }
        self.frame.read(buffer)
    }
}
