//! A load balancer that is a proxy: it connects to a node port itself, and closes what is quiet.
//!
//! Only data counts as activity. TCP keepalives do not, as with AWS's classic load balancers.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::time::timeout;

pub(super) async fn serve(listener: TcpListener, node_port: SocketAddr, idle_limit: Duration) {
    while let Ok((client, _)) = listener.accept().await {
        tokio::spawn(forward(client, node_port, idle_limit));
    }
}

async fn forward(mut client: TcpStream, to: SocketAddr, idle_limit: Duration) -> io::Result<()> {
    let mut server = TcpStream::connect(to).await?;
    [&client, &server].iter().try_for_each(|stream| stream.set_nodelay(true))?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let activity = Notify::new();
    let copying = async {
        tokio::try_join!(
            copy(from_client, to_server, &activity),
            copy(from_server, to_client, &activity)
        )
    };
    let silence = async { while timeout(idle_limit, activity.notified()).await.is_ok() {} };
    tokio::select! {
        copied = copying => copied.map(drop),
        () = silence => {
            tracing::info!(%to, "dropped an idle connection");
            Ok(())
        }
    }
}

async fn copy(
    mut from: impl AsyncReadExt + Unpin,
    mut to: impl AsyncWriteExt + Unpin,
    activity: &Notify,
) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(64 << 10);
    while from.read_buf(&mut buffer).await? > 0 {
        activity.notify_one();
        to.write_all(&buffer).await?;
        buffer.clear();
    }
    to.shutdown().await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_connection_is_carried_until_it_falls_silent() {
        let (front, back) = (TcpListener::bind("127.0.0.1:0"), TcpListener::bind("127.0.0.1:0"));
        let (front, back) = (front.await.unwrap(), back.await.unwrap());
        let mut client = TcpStream::connect(front.local_addr().unwrap()).await.unwrap();
        client.write_all(b"hello").await.unwrap();
        tokio::spawn(serve(front, back.local_addr().unwrap(), Duration::from_secs(1)));

        let mut received = String::new();
        back.accept().await.unwrap().0.read_to_string(&mut received).await.unwrap();
        assert_eq!(received, "hello");
    }
}
