//! The program that the ISO's kernel starts as `/init`.

use std::{
    io::{self, Write},
    process,
};

use anyhow::{Result, bail};
use hangar_host_agent::system;
use hangar_host_protocol::{SLOT_MARKER, SLOT_SIZE};

fn main() -> Result<()> {
    match std::env::args().nth(1).as_deref() {
        Some("empty-slot") => {
            let mut slot = SLOT_MARKER.to_vec();
            slot.resize(SLOT_SIZE, b' ');
            Ok(io::stdout().write_all(&slot)?)
        }
        Some(system::WORK) => system::work(),
        _ if process::id() == 1 => system::init(),
        _ => bail!("this program runs only as the init of Hangar's ISO"),
    }
}
