//! NVMe's Sanitize command, which also reaches the flash that no sector maps to.

use std::{fs::File, io, os::fd::AsRawFd, thread, time::Duration};

use anyhow::{Context, Result};
use nix::libc;

use super::erase::OnProgress;

const IDENTIFY: u8 = 0x06;
const IDENTIFY_CONTROLLER: u32 = 1;
/// The offsets of CMIC and SANICAP in its answer.
const TOPOLOGY: usize = 76;
const CAPABILITIES: usize = 328;
const SEVERAL_CONTROLLERS: u8 = 0b10;
const CAN_ERASE_KEY: u8 = 0b01;
const CAN_ERASE_BLOCKS: u8 = 0b10;

const SANITIZE: u8 = 0x84;
const EXIT_FAILURE_MODE: u32 = 1;
const ERASE_BLOCKS: u32 = 2;
const ERASE_KEY: u32 = 4;
/// Without it, a drive whose sanitize failed refuses all writes until another succeeds.
const ALLOW_EXIT: u32 = 1 << 3;

const GET_LOG_PAGE: u8 = 0x02;
/// The page 0x81, of 128 words.
const SANITIZE_STATUS: u32 = 0x81 | 127 << 16;
const COMPLETED: u8 = 1;
const IN_PROGRESS: u8 = 2;
const COMPLETED_WITHOUT_DEALLOCATION: u8 = 4;

const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub(super) trait Controller {
    /// Sends an admin command, with `argument` as its word 10, and fills `response`.
    fn admin_command(&self, opcode: u8, argument: u32, response: &mut [u8]) -> io::Result<()>;
}

/// Says whether the drive has sanitized itself. If not, it is left ready to be written.
pub(super) fn sanitize(
    drive: &impl Controller,
    size: u64,
    on_progress: OnProgress,
) -> Result<bool> {
    let mut identity = [0; 4096];
    let is_known = drive.admin_command(IDENTIFY, IDENTIFY_CONTROLLER, &mut identity).is_ok();
    let action = match identity[CAPABILITIES] {
        // The command reaches all namespaces, and another controller's may be another server's.
        _ if !is_known || identity[TOPOLOGY] & SEVERAL_CONTROLLERS != 0 => return Ok(false),
        able if able & CAN_ERASE_BLOCKS != 0 => ERASE_BLOCKS,
        able if able & CAN_ERASE_KEY != 0 => ERASE_KEY,
        _ => return Ok(false),
    };
    if drive.admin_command(SANITIZE, action | ALLOW_EXIT, &mut []).is_err() {
        return Ok(false);
    }
    loop {
        let mut log = [0; 512];
        drive
            .admin_command(GET_LOG_PAGE, SANITIZE_STATUS, &mut log)
            .context("its sanitize has no status")?;
        let [low, high, status, ..] = log;
        match status & 0b111 {
            COMPLETED | COMPLETED_WITHOUT_DEALLOCATION => return on_progress(size).map(|()| true),
            // In 65,536ths.
            IN_PROGRESS => on_progress((size >> 16) * u64::from(u16::from_le_bytes([low, high])))?,
            _ => {
                drive
                    .admin_command(SANITIZE, EXIT_FAILURE_MODE, &mut [])
                    .context("its sanitize failed")?;
                return Ok(false);
            }
        }
        thread::sleep(POLL_INTERVAL);
    }
}

/// Linux's `nvme_passthru_cmd`.
#[repr(C)]
#[derive(Default)]
struct Passthrough {
    opcode: u8,
    flags: [u8; 3],
    namespace: u32,
    words_2_and_3: [u32; 2],
    metadata: u64,
    data: u64,
    metadata_length: u32,
    data_length: u32,
    words_10_to_15: [u32; 6],
    timeout_ms: u32,
    result: u32,
}

/// `_IOWR('N', 0x41, struct nvme_passthru_cmd)`, which has the structure's size in it.
const ADMIN_COMMAND: u32 = 0xc048_4e41;
const _: () = assert!(size_of::<Passthrough>() == 0x48);

impl Controller for File {
    #[expect(unsafe_code, reason = "NVMe's admin commands have no safe interface")]
    fn admin_command(&self, opcode: u8, argument: u32, response: &mut [u8]) -> io::Result<()> {
        let mut command = Passthrough {
            opcode,
            namespace: if opcode == GET_LOG_PAGE { u32::MAX } else { 0 },
            data: if response.is_empty() { 0 } else { response.as_mut_ptr() as u64 },
            data_length: response.len() as u32,
            words_10_to_15: [argument, 0, 0, 0, 0, 0],
            ..Passthrough::default()
        };
        // SAFETY: the kernel writes only to `command` and to `response`, whose length it is given,
        // and both outlive the call.
        match unsafe { libc::ioctl(self.as_raw_fd(), ADMIN_COMMAND as _, &raw mut command) } {
            0 => Ok(()),
            -1 => Err(io::Error::last_os_error()),
            status => Err(io::Error::other(format!("the drive answered {status:#x}"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    /// Its numbers are the specification's, and not the constants above.
    struct Drive {
        cmic: u8,
        sanicap: u8,
        /// What the log says at each read, from the last to the first.
        statuses: RefCell<Vec<u8>>,
        actions: RefCell<Vec<u32>>,
    }

    impl Controller for Drive {
        fn admin_command(&self, opcode: u8, argument: u32, response: &mut [u8]) -> io::Result<()> {
            match (opcode, argument) {
                (0x06, 1) => (response[76], response[328]) = (self.cmic, self.sanicap),
                (0x02, 0x007f_0081) => {
                    (response[1], response[2]) = (0x80, self.statuses.borrow_mut().pop().unwrap());
                }
                (0x84, _) if !self.statuses.borrow().is_empty() || argument == 1 => {
                    self.actions.borrow_mut().push(argument);
                }
                _ => return Err(io::ErrorKind::Unsupported.into()),
            }
            Ok(())
        }
    }

    #[test]
    fn a_drive_counts_as_sanitized_only_once_it_says_so() {
        for (cmic, sanicap, statuses, is_done, actions, progress) in [
            (0, 0b011, &[1, 2][..], true, &[0b1010][..], &[1 << 19, 1 << 20][..]),
            (0, 0b001, &[4], true, &[0b1100], &[1 << 20]),
            (0, 0b010, &[3], false, &[0b1010, 1], &[]),
            (0, 0b010, &[], false, &[], &[]),
            (0, 0b100, &[1], false, &[], &[]),
            (2, 0b011, &[1], false, &[], &[]),
        ] {
            let statuses = statuses.to_vec().into();
            let drive = Drive { cmic, sanicap, statuses, actions: RefCell::default() };
            let told = RefCell::new(Vec::new());
            let on_progress = |bytes| {
                told.borrow_mut().push(bytes);
                Ok(())
            };
            assert_eq!(sanitize(&drive, 1 << 20, &on_progress).unwrap(), is_done);
            assert_eq!((&drive.actions.take()[..], &told.take()[..]), (actions, progress));
        }
    }
}
