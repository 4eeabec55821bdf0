//! The plugin's process and its installation, without Terraform.

use std::sync::Arc;

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use rcgen::{CertifiedKey, KeyPair};
use tokio::{io::AsyncReadExt, net::TcpStream};
use tokio_rustls::{
    TlsConnector,
    rustls::{ClientConfig, RootCertStore, crypto::aws_lc_rs},
};

use super::*;

const COOKIE: &str = "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2";

/// Whether the plugin begins to speak HTTP/2 to a client that has this certificate.
async fn admits(handshake: &str, client: Option<&CertifiedKey<KeyPair>>) -> bool {
    let fields = Vec::from_iter(handshake.trim().split('|'));
    let mut roots = RootCertStore::empty();
    roots
        .add(STANDARD_NO_PAD.decode(fields[5]).unwrap().into())
        .unwrap();
    let config = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
    let config = config.with_safe_default_protocol_versions().unwrap();
    let config = config.with_root_certificates(roots);
    let config = match client {
        Some(it) => {
            let key = it.signing_key.serialize_der().try_into().unwrap();
            config
                .with_client_auth_cert(vec![it.cert.der().clone()], key)
                .unwrap()
        }
        None => config.with_no_client_auth(),
    };
    assert!(fields[3].starts_with("127.0.0.1:"));
    let socket = TcpStream::connect(fields[3]).await.unwrap();
    let name = "localhost".try_into().unwrap();
    let stream = TlsConnector::from(Arc::new(config))
        .connect(name, socket)
        .await;
    in_time("the first byte", stream.unwrap().read_u8())
        .await
        .is_ok()
}

#[tokio::test]
async fn the_port_admits_only_the_certificate_that_it_was_started_with() {
    let home = tempfile::tempdir().unwrap();
    let certify = || rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let (terraform, other) = (certify(), certify());
    let variables = [
        ("TF_PLUGIN_MAGIC_COOKIE", COOKIE.to_owned()),
        ("PLUGIN_PROTOCOL_VERSIONS", "5,6".to_owned()),
        ("PLUGIN_CLIENT_CERT", terraform.cert.pem()),
    ];
    let variables = variables.map(|(name, value)| (name.to_owned(), value));
    let plugin = Process::start(home.path(), &[], &variables);
    let handshake = plugin.until_printed("|grpc|").await;
    assert!(!admits(&handshake, None).await);
    assert!(!admits(&handshake, Some(&other)).await);
    assert!(admits(&handshake, Some(&terraform)).await);

    let without_tls = Process::start(home.path(), &[], &variables[..2])
        .finish()
        .await;
    assert_says(&printed(1, without_tls), &["unset TF_DISABLE_PLUGIN_TLS"]);
}

#[tokio::test]
async fn another_platforms_build_is_laid_out_in_the_mirror() {
    let home = tempfile::tempdir().unwrap();
    let install = async |code, file| {
        let args = [
            "provider",
            "install",
            "--dir",
            "m",
            "--platform",
            "linux_arm64",
            "--from",
            file,
        ];
        printed(code, Process::start(home.path(), &args, &[]).finish().await)
    };
    assert_says(&install(1, "build").await, &["cannot read build"]);
    let version = env!("CARGO_PKG_VERSION");
    let path = format!("m/{ADDRESS}/{version}/linux_arm64/terraform-provider-runbell_v{version}");
    for content in ["first", "second"] {
        fs::write(home.path().join("build"), content).unwrap();
        assert_says(&install(0, "build").await, &[&path, "required_providers"]);
        assert_eq!(
            fs::read_to_string(home.path().join(&path)).unwrap(),
            content
        );
    }
}

#[tokio::test]
async fn a_releases_archive_names_its_platform_and_must_be_of_this_version() {
    let (home, version) = (tempfile::tempdir().unwrap(), env!("CARGO_PKG_VERSION"));
    let install = async |code, name: &str| {
        fs::write(home.path().join(name), release_archive("the program")).unwrap();
        let args = ["provider", "install", "--dir", "m", "--from", name];
        printed(code, Process::start(home.path(), &args, &[]).finish().await)
    };
    assert_says(
        &install(2, "runbell-0.0.1-darwin_arm64.tar.gz").await,
        &[version],
    );
    install(0, &format!("runbell-{version}-darwin_arm64.tar.gz")).await;
    let path = format!("m/{ADDRESS}/{version}/darwin_arm64/terraform-provider-runbell_v{version}");
    assert_eq!(
        fs::read_to_string(home.path().join(path)).unwrap(),
        "the program"
    );
}
