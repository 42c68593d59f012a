use std::fs;

use tempfile::NamedTempFile;

use super::{start_in_memory, statuses_for_one_phone, varied_statuses};
use crate::harness::until;

const POLICY: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../examples/policy-file/policy.toml"
);

#[tokio::test]
async fn it_reloads_and_serves_metrics() {
    let policy = fs::read_to_string(POLICY).unwrap();
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, &policy).unwrap();
    let server = start_in_memory(example!("policy-file").arg(file.path()));
    assert_eq!(statuses_for_one_phone(&server).await, [200, 200, 429]);
    assert_eq!(server.get("/search").statuses(2).await, [200, 429]);
    let metrics = server.get("/metrics").send().await.body;
    assert!(metrics.contains(r#"rule="search-trial""#), "{metrics}");

    fs::write(&file, policy.replace("5/minute", "50/minute")).unwrap();
    until("the file is reloaded", async || {
        server.get("/").send().await.quota("api") == 50
    })
    .await;
}

#[tokio::test]
async fn a_forwarded_address_counts_only_behind_a_stated_proxy() {
    let direct = start_in_memory(example!("policy-file").arg(POLICY));
    assert_eq!(
        varied_statuses(direct.get("/search"), 3).await,
        [200, 200, 429]
    );

    let proxied = start_in_memory(example!("policy-file").arg(POLICY).env("TRUSTED_HOPS", "1"));
    assert_eq!(varied_statuses(proxied.get("/search"), 3).await, [200; 3]);
}
