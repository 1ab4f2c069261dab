//! Writing a raw image, with its checksum and config drive, beside `curl | dd` with neither.
//!
//! Both read from one server on loopback, and write over a file that stands for the disk.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpListener,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use hangar_egress::Egress;
use hangar_host_agent::{Downloader, Progress, Target, install};
use hangar_host_protocol::ConfigDrive;
use serde_json::json;

const MIB: u64 = 1 << 20;
const IMAGE_MIB: u64 = 2048;
const ROUNDS: usize = 5;
const TARGET: f64 = 0.9;
const MEMORY_TARGET_MIB: u64 = 64;

fn main() -> Result<()> {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let [image, disk] = ["image", "disk"].map(|name| directory.path().join(name));
    make_image(&image)?;
    let checksum = shell(&format!("sha256sum < '{}' | cut -c-64", image.display()))?;
    let url = serve(image)?;
    File::create(&disk)?.set_len((IMAGE_MIB + 64) * MIB)?;

    let egress = Egress { exempt: vec!["127.0.0.1/32".parse()?], ..Egress::default() };
    let downloader = Downloader::new(&egress, Duration::ZERO)?;
    let spec = serde_json::from_value(json!({ "url": url, "checksum": checksum }))?;
    let drive = ConfigDrive { meta_data: "{}".into(), network_data: None, user_data: None };
    let pipe = format!(
        "curl --silent --fail --noproxy '*' {url} | dd of='{}' bs=1M iflag=fullblock conv=notrunc,fsync",
        disk.display()
    );
    let mut baseline = Vec::new();
    let mut agent = Vec::new();
    // The first round allocates the file's blocks, and does not count.
    for _ in 0..=ROUNDS {
        baseline.push(speed(|| shell(&pipe))?);
        let mut target = Target::open(&disk, 512, Vec::new())?;
        agent.push(speed(|| {
            Ok(install(&downloader, &spec, &drive, &mut target, &Progress::default())?)
        })?);
    }

    println!("Writing {IMAGE_MIB} MiB of random bytes, in MiB/s: the median of {ROUNDS} rounds");
    let baseline = summarise("curl | dd", &mut baseline)?;
    let ratio = summarise("host agent, with SHA-256", &mut agent)? / baseline;
    println!("{:<26}{ratio:>6.2}  (target: {TARGET} or more)", "ratio");
    let peak = peak_mib()?;
    println!("{:<26}{peak:>6}  (target: under {MEMORY_TARGET_MIB})", "peak memory, MiB");
    ensure!(ratio >= TARGET && peak < MEMORY_TARGET_MIB, "a target was missed");
    Ok(())
}

/// Random bytes, so that no block can be skipped, under an MBR with one EFI system partition.
fn make_image(path: &Path) -> Result<()> {
    let mut image = File::create(path)?;
    io::copy(&mut File::open("/dev/urandom")?.take(IMAGE_MIB * MIB), &mut image)?;
    let entry = [0, 0xef, 2048, 2048_u32].map(u32::to_le_bytes).concat();
    image.write_all_at(&[&entry[..], &[0; 48], &[0x55, 0xaa]].concat(), 446)?;
    Ok(image.sync_all()?)
}

fn serve(image: PathBuf) -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}/image", listener.local_addr()?);
    thread::spawn(move || {
        listener.incoming().try_for_each(|stream| {
            let mut stream = stream?;
            let length = IMAGE_MIB * MIB;
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            write!(
                stream,
                "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n"
            )?;
            io::copy(&mut BufReader::with_capacity(1 << 18, File::open(&image)?), &mut stream)
                .map(drop)
        })
    });
    Ok(url)
}

fn speed<T>(write: impl FnOnce() -> Result<T>) -> Result<f64> {
    let start = Instant::now();
    write().map(|_| IMAGE_MIB as f64 / start.elapsed().as_secs_f64())
}

fn summarise(name: &str, speeds: &mut Vec<f64>) -> Result<f64> {
    speeds.remove(0);
    speeds.sort_by(f64::total_cmp);
    let median = *speeds.get(ROUNDS / 2).context("no rounds")?;
    println!("{name:<26}{median:>6.0}  (all: {speeds:.0?})");
    Ok(median)
}

/// Of this whole process, the server included.
fn peak_mib() -> Result<u64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    Ok(peak.context("no VmHWM")?.trim().parse::<u64>()? / 1024)
}

fn shell(script: &str) -> Result<String> {
    let output = Command::new("bash").args(["-o", "pipefail", "-c", script]).output()?;
    ensure!(output.status.success(), "`{script}`: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}
