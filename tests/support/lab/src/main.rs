//! `hangar-lab`: the steps that must happen in a process of their own, started by the library.

fn main() -> anyhow::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    hangar_lab::supervise(&arguments)
}
