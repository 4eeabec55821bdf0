//! A bare connection, for what a sound HTTP client would not do.

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpSocket, TcpStream},
};

use super::{ADMIN, Rig, in_time};

pub struct Raw(BufReader<TcpStream>);

impl Raw {
    /// Its receive buffer is small, so that what it does not read soon backs up.
    pub async fn open(url: &str) -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_recv_buffer_size(4096).unwrap();
        let address = url.trim_start_matches("http://").parse().unwrap();
        let stream = in_time("a connection", socket.connect(address)).await;
        Self(BufReader::with_capacity(512, stream.unwrap()))
    }

    /// Sends the head of a request, as the admin. Each of `headers` ends in CRLF.
    pub async fn request(rig: &Rig, method_and_path: &str, headers: &str) -> Self {
        let mut raw = Self::open(&rig.url).await;
        let head = format!(
            "{method_and_path} HTTP/1.1\r\nHost: runbell\r\nAuthorization: Bearer {ADMIN}\r\n{headers}\r\n"
        );
        raw.send(head.as_bytes()).await;
        raw
    }

    /// Does nothing once the service has hung up.
    pub async fn send(&mut self, bytes: &[u8]) {
        let _ = in_time("room to write", self.0.write_all(bytes)).await;
    }

    pub async fn send_chunk(&mut self, bytes: &[u8]) {
        let size = format!("{:x}\r\n", bytes.len());
        self.send(&[size.as_bytes(), bytes, b"\r\n"].concat()).await;
    }

    pub async fn stop_sending(&mut self) {
        self.0.shutdown().await.unwrap();
    }

    /// `None` if the service hangs up without an answer.
    pub async fn status(&mut self) -> Option<u16> {
        let mut line = String::new();
        in_time("an answer", self.0.read_line(&mut line))
            .await
            .ok()?;
        Some(line.split(' ').nth(1)?.parse().unwrap())
    }

    /// Whatever comes until the service hangs up.
    pub async fn rest(&mut self) -> String {
        let mut text = String::new();
        let _ = in_time("the end", self.0.read_to_string(&mut text)).await;
        text
    }
}
