//! A TCP relay whose connections can be made to fall silent, as a network's do.

use std::sync::{
    Arc,
    atomic::{AtomicU16, Ordering},
};

use tokio::{
    net::{TcpListener, TcpStream},
    sync::Notify,
};

pub struct Relay {
    /// The URL that it was given, with its own address.
    pub url: String,
    silence: Arc<Notify>,
    cut: Arc<Notify>,
    port: Arc<AtomicU16>,
}

impl Relay {
    pub async fn to(url: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (mut url, silence) = (url.parse::<url::Url>().unwrap(), Arc::new(Notify::new()));
        let (port, cut) = (
            Arc::new(AtomicU16::new(url.port().unwrap())),
            Arc::new(Notify::new()),
        );
        let (target, silenced, was_cut) = (port.clone(), silence.clone(), cut.clone());
        url.set_port(Some(listener.local_addr().unwrap().port()))
            .unwrap();
        tokio::spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                let (port, silenced, was_cut) = (
                    target.load(Ordering::Relaxed),
                    silenced.clone(),
                    was_cut.clone(),
                );
                tokio::spawn(async move {
                    let mut far = TcpStream::connect(("127.0.0.1", port)).await?;
                    near.set_nodelay(true).and(far.set_nodelay(true))?;
                    tokio::select! {
                        copied = tokio::io::copy_bidirectional(&mut near, &mut far) => copied.map(drop),
                        () = silenced.notified() => std::future::pending().await,
                        () = was_cut.notified() => Ok(()),
                    }
                });
            }
        });
        Self {
            url: url.into(),
            silence,
            cut,
            port,
        }
    }

    /// New connections go there, as after a change of DNS.
    pub fn point_at(&self, url: &str) {
        self.port.store(
            url.parse::<url::Url>().unwrap().port().unwrap(),
            Ordering::Relaxed,
        );
    }

    pub fn cut(&self) {
        self.cut.notify_waiters();
    }

    /// Those that are open stay open, and carry nothing more. New ones work.
    pub fn silence(&self) {
        self.silence.notify_waiters();
    }
}
