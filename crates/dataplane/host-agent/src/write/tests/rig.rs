//! Images, disks and a web server, all in one temporary directory and on loopback.

use std::{
    env, fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
    thread,
    time::Duration,
};

use hangar_egress::Egress;
use hangar_host_protocol::ConfigDrive;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{BootPartition, Downloader, Progress, Target, install};

pub(super) const MIB: usize = 1 << 20;
pub(super) const IMAGE_SIZE: usize = 8 * MIB;
pub(super) const DISK_SIZE: usize = 44 * MIB;
/// What the image's partitions cover.
pub(super) const CONTENT: std::ops::Range<usize> = MIB / 2..7 * MIB;
pub(super) const USER_DATA: &str = "#cloud-config\nhostname: one\n";

pub(super) struct Rig {
    directory: TempDir,
    origin: String,
    pub quirks: Arc<Mutex<Quirks>>,
}

#[derive(Default)]
pub(super) struct Quirks {
    /// The next answers break off after this many bytes each.
    pub breaks: Vec<usize>,
    pub ignores_range: bool,
    /// The next request is redirected to this origin.
    pub detour: Option<String>,
    /// The next answer is chunked, and so does not tell its length.
    pub hides_length: bool,
    /// Takes the place of the file after one answer.
    pub successor: Option<Vec<u8>>,
    /// The first byte that each request asked for.
    pub asked: Vec<usize>,
    /// Whether the disk had a partition table during any request.
    pub saw_a_table: bool,
}

impl Rig {
    /// With `image`, a raw image whose table is of the kind `label`, and `disk`, full of old data.
    pub(super) fn new(label: &str) -> Self {
        let directory = TempDir::new().unwrap();
        let mut rig = Self { directory, origin: String::new(), quirks: Arc::default() };
        rig.origin = rig.mirror();

        fs::write(rig.path("disk"), vec![0xa5; DISK_SIZE]).unwrap();
        let image = fs::File::create(rig.path("image")).unwrap();
        image.set_len(IMAGE_SIZE as u64).unwrap();
        let text: String = (0..30_000_u64).map(|n| format!("{}\n", n.pow(3))).collect();
        for offset in [MIB - 5000, 2 * MIB - 100_000, 6 * MIB + 77] {
            image.write_all_at(text.as_bytes(), offset as u64).unwrap();
        }
        rig.run(&format!("printf 'label: {label}\n1MiB,2MiB,U\n3MiB,4MiB,L\n' | sfdisk image"));
        rig
    }

    /// Starts a server of the same files with ETags of its own, and gives its origin.
    pub(super) fn mirror(&self) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap());
        let root = self.path("");
        let quirks = Arc::clone(&self.quirks);
        thread::spawn(move || serve(&listener, &root, &quirks));
        origin
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub(super) fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub(super) fn url(&self, name: &str) -> String {
        format!("{}/{name}", self.origin)
    }

    pub(super) fn run(&self, script: &str) -> String {
        run_in(self.directory.path(), script)
    }

    /// Installs the file `name`, with its true checksum unless `fields` has another.
    pub(super) fn install(&self, name: &str, fields: Value) -> Result<BootPartition, String> {
        let checksum = self.run(&format!("md5sum {name} | cut -c-32"));
        let mut image = json!({ "url": self.url(name), "checksum": checksum });
        image.as_object_mut().unwrap().extend(fields.as_object().cloned().unwrap_or_default());
        let egress = Egress { exempt: vec!["127.0.0.1/32".parse().unwrap()], ..Egress::default() };
        let downloader = Downloader::new(&egress, Duration::ZERO).unwrap();
        let user_data = Some(USER_DATA.into());
        let drive = ConfigDrive { meta_data: "{}".into(), network_data: None, user_data };
        let mut target = Target::open(&self.path("disk"), 512, Vec::new()).unwrap();
        let image = serde_json::from_value(image).unwrap();
        install(&downloader, &image, &drive, &mut target, &Progress::default())
            .map_err(|e| e.to_string())
    }

    /// Installs the file `name` over old data, compares the disk with `image`, and gives the first
    /// byte that each request asked for.
    pub(super) fn writes(&self, name: &str) -> Vec<usize> {
        fs::write(self.path("disk"), vec![0xa5; DISK_SIZE]).unwrap();
        self.install(name, json!({})).unwrap();
        assert!(self.read("disk")[CONTENT] == self.read("image")[CONTENT], "{name} differs");
        std::mem::take(&mut self.quirks.lock().asked)
    }

    pub(super) fn refuses(&self, name: &str, fields: Value, words: &str) {
        let message = self.install(name, fields).unwrap_err();
        assert!(message.contains(words), "{name}: {message}");
        assert_eq!(self.run("blkid --probe disk || [ $? = 2 ]"), "", "after: {message}");
    }
}

pub(crate) fn run_in(directory: &Path, script: &str) -> String {
    let [tools, path] = ["HANGAR_DISK_TOOLS", "PATH"].map(|v| env::var(v).unwrap_or_default());
    let mut shell = Command::new("sh");
    shell.env("PATH", format!("{tools}:{path}:/usr/sbin")).current_dir(directory);
    let output = shell.args(["-ec", script]).output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    let hint = "`cargo xtask test` brings the tools that these tests need";
    assert!(output.status.success(), "`{script}` failed ({hint}): {message}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}

fn serve(listener: &TcpListener, root: &Path, quirks: &Mutex<Quirks>) {
    let port = listener.local_addr().unwrap().port();
    for mut stream in listener.incoming().flatten() {
        let lines = BufReader::new(&stream).lines().map(Result::unwrap);
        let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        let path = head[0].split(' ').nth(1).unwrap();
        if let Some(mirror) = quirks.lock().detour.take() {
            stream.write_all(&answer(&format!("302 Found\r\nLocation: {mirror}{path}"))).unwrap();
            continue;
        }
        let file = root.join(&path[1..]);
        let Ok(body) = fs::read(&file) else {
            stream.write_all(&answer("404 Not Found")).unwrap();
            continue;
        };
        let range = head.iter().find_map(|line| line.strip_prefix("range: bytes="));
        let asked = range.map_or(0, |range| range.trim_end_matches('-').parse().unwrap());
        let mut quirks = quirks.lock();
        quirks.asked.push(asked);
        let mut signature = [0; 2];
        fs::File::open(root.join("disk")).unwrap().read_exact_at(&mut signature, 510).unwrap();
        quirks.saw_a_table |= signature == [0x55, 0xaa];

        let total = body.len();
        let from = if quirks.ignores_range { 0 } else { asked };
        let status = match from {
            0 => "200 OK".into(),
            _ => format!("206 Partial\r\nContent-Range: bytes {from}-{}/{total}", total - 1),
        };
        let length = total - from;
        let tag = quirks.successor.is_some();
        let sent = if quirks.breaks.is_empty() { length } else { quirks.breaks.remove(0) };
        if let Some(successor) = quirks.successor.take() {
            fs::write(file, successor).unwrap();
        }
        let (framing, chunk) = if std::mem::take(&mut quirks.hides_length) {
            ("Transfer-Encoding: chunked".into(), format!("{length:x}\r\n"))
        } else {
            (format!("Content-Length: {length}"), String::new())
        };
        drop(quirks);
        let head = answer(&format!("{status}\r\n{framing}\r\nETag: \"{port}-{tag}\""));
        // A client that refuses the image hangs up.
        stream.write_all(&[&head, chunk.as_bytes(), &body[from..from + sent]].concat()).ok();
    }
}

fn answer(status_and_headers: &str) -> Vec<u8> {
    format!("HTTP/1.1 {status_and_headers}\r\nConnection: close\r\n\r\n").into()
}
