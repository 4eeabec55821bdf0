//! A private authority, and TLS in front of a plain server.

use std::sync::Arc;

use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};

/// In PEM, for 127.0.0.1.
pub struct Certificates {
    pub authority: String,
    pub certificate: String,
    pub key: String,
}

impl Certificates {
    pub fn new() -> Self {
        let mut authority = rcgen::CertificateParams::default();
        authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        authority
            .distinguished_name
            .push(rcgen::DnType::CommonName, "Test authority");
        let authority =
            rcgen::CertifiedIssuer::self_signed(authority, rcgen::KeyPair::generate().unwrap())
                .unwrap();
        let (key, subject) = (
            rcgen::KeyPair::generate().unwrap(),
            rcgen::CertificateParams::new(["127.0.0.1".to_owned()]),
        );
        let certificate = subject.unwrap().signed_by(&key, &authority).unwrap().pem();
        Self {
            authority: authority.pem(),
            certificate,
            key: key.serialize_pem(),
        }
    }
}

/// Puts TLS in front of `upstream`, and returns its URL and its authority's certificate.
pub async fn serve_tls(upstream: String) -> (String, String) {
    let Certificates {
        authority,
        certificate,
        key,
    } = Certificates::new();
    let chain = vec![CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap()];
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap();
    let provider = Arc::new(tokio_rustls::rustls::crypto::aws_lc_rs::default_provider());
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .unwrap();

    let acceptor = TlsAcceptor::from(Arc::new(config));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            if let Ok(mut client) = acceptor.accept(socket).await {
                let mut upstream = TcpStream::connect(&upstream).await.unwrap();
                tokio::spawn(async move {
                    tokio::io::copy_bidirectional(&mut client, &mut upstream).await
                });
            }
        }
    });
    (url, authority)
}
