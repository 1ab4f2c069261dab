//! Just enough HTTP for containerd and curl to read the [`registry`]: one request a connection.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;

use crate::{oci, registry};

pub(crate) fn answer(mut stream: TcpStream) -> io::Result<()> {
    let mut lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let request = lines.next().unwrap_or_default();
    lines.take_while(|header| !header.is_empty()).for_each(drop);

    let mut words = request.split(' ');
    let (method, target) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    let found = registry::locate(target).filter(|(path, _)| path.is_file());
    let ("GET" | "HEAD", Some((path, media_type))) = (method, found) else {
        eprintln!("not found: {request}");
        return stream.write_all(b"HTTP/1.1 404 Not Found\r\nConnection: close\r\n\r\n");
    };

    let mut file = File::open(&path)?;
    let mut headers = vec![
        "Connection: close".to_owned(),
        format!("Content-Type: {media_type}"),
        format!("Content-Length: {}", file.metadata()?.len()),
    ];
    if media_type == oci::MANIFEST_TYPE {
        headers.push(format!("Docker-Content-Digest: sha256:{}", oci::sha256_of_file(&path)?));
    }
    stream.write_all(format!("HTTP/1.1 200 OK\r\n{}\r\n\r\n", headers.join("\r\n")).as_bytes())?;
    if method == "GET" {
        io::copy(&mut file, &mut stream)?;
    }
    Ok(())
}
