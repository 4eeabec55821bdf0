use runbell::sim::{Requests, RunSpec};

use super::assert_alive;
use crate::support::*;

const UPLOAD: &str = "POST /v1/configurations?workspace=acme/web";
const CHUNKED: &str = "Transfer-Encoding: chunked\r\nConnection: close\r\n";
const GZIP: &[u8] = &[0x1f, 0x8b];

fn archives(rig: &Rig) -> Vec<Vec<u8>> {
    let versions = rig.sim.versions_in(WEB).into_iter();
    Vec::from_iter(versions.filter_map(|it| it.archive))
}

#[tokio::test]
async fn an_upload_is_passed_on_as_it_comes() {
    let rig = Rig::scripted(RunSpec::default()).await;
    let mut upload = Raw::request(&rig, UPLOAD, CHUNKED).await;
    upload.send_chunk(GZIP).await;
    eventually("TFE to hear of it", async || {
        rig.sim.count(&Requests::post("/configuration-versions$")) == 1
    })
    .await;
    let rest = Vec::from_iter((0..3_000_000_u32).map(|it| (it % 251) as u8));
    upload.send_chunk(&rest).await;
    upload.send_chunk(&[]).await;

    assert_eq!(upload.status().await, Some(201));
    assert!(archives(&rig) == [[GZIP, &rest].concat()]);
}

#[tokio::test]
async fn no_part_of_a_broken_or_oversized_upload_becomes_a_configuration() {
    let rig = Rig::scripted(RunSpec::default()).await;
    let mut broken = Raw::request(&rig, UPLOAD, CHUNKED).await;
    broken.send_chunk(GZIP).await;
    broken.stop_sending().await;
    assert!(matches!(broken.status().await, None | Some(400)));

    let mut large = Raw::request(&rig, UPLOAD, CHUNKED).await;
    large.send_chunk(GZIP).await;
    for _ in 0..100 {
        large.send_chunk(&vec![0; 1 << 20]).await;
    }
    large.send_chunk(&[]).await;
    assert_eq!(large.status().await, Some(413));
    assert!(large.rest().await.contains("at most 100 MiB"));

    assert!(archives(&rig).is_empty());
    assert_alive(&rig, "run-1").await;
}
