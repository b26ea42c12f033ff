//! Lab files and the short flags, with no server or with a private one.

use playpen_tests::{LocalServer, Shell, contract::Site, repository};
use serde_json::json;

#[tokio::test]
async fn check_names_the_machines_or_the_file_the_line_and_the_nearest_key() {
    let shell = Shell::default();
    let each = format!(
        "for file in '{}'/*; do playpen lab check \"$file\"; done",
        repository("examples/labs").display()
    );
    assert_eq!(shell.script(&each).await.success(), "node-0\nnode-1\nserver\nx86\narm\n");
    assert_eq!(shell.script("playpen lab check <(true)").await.success(), "machine0\n");

    std::fs::write(shell.path("lab.yaml"), "machines:\n  - name: a\n    memroy: 8G\n").unwrap();
    let words = ["lab.yaml: line 3: machines[0].memroy", "\"memory\""];
    shell.script("playpen lab check lab.yaml").await.failure(1, &words);
    shell.script("playpen alloc --key k --lab lab.yaml").await.failure(1, &words);
    shell.script("playpen run --local --lab lab.yaml -- true").await.failure(125, &words);
    shell.script("playpen lab check /dev/zero").await.failure(1, &["/dev/zero", "256 KiB"]);
    shell.script("playpen lab check missing.yaml").await.failure(1, &["missing.yaml", "No such file"]);

    let schema = shell.script("playpen lab schema").await.json();
    assert_eq!(schema["definitions"]["DiskSpec"]["additionalProperties"], false);
}

#[tokio::test]
async fn a_wrong_short_flag_is_named() {
    let shell = Shell::default();
    for (flags, words) in [
        ("--memory 8", ["--memory", "128Mi"]),
        ("--disk 1Gi,nvm", ["--disk", "nvme"]),
        ("--disk 9Ti", ["--disk", "8Ti"]),
        ("--lab lab.yaml --cpus 2", ["--lab", "--cpus"]),
    ] {
        shell.script(&format!("playpen run --local {flags} -- true")).await.failure(125, &words);
    }
}

#[tokio::test]
async fn a_private_server_grows_to_the_largest_machine_and_leaves_the_others_as_its_flags_say() {
    let shell = Shell::default();
    let lab = "machines: [{cpus: 3, memory: 600Mi, disks: [{size: 30Gi}, {}]}, {pool: large}]";
    std::fs::write(shell.path("lab.yaml"), lab).unwrap();
    let show = r#"jq '[.machines[] | [.cpus, .memoryBytes, .disks[].sizeBytes]]' "$PLAYPEN_ALLOC""#;
    let run = shell.run(&["playpen", "run", "--local", "--lab=lab.yaml", "--", "sh", "-c", show]).await;
    assert_eq!(run.json(), json!([[3, 600 << 20, 30_u64 << 30, 20_u64 << 30], [1, 512 << 20, 20_u64 << 30]]));
    shell.assert_tidy();
}

#[tokio::test]
async fn a_private_server_takes_disks_that_are_larger_together_than_one_may_be() {
    let job = r#"playpen run --local --disk 5Ti --disk 5Ti -- sh -ec '
        jq ".machines[0].disks | length" "$PLAYPEN_ALLOC"; playpen fault --machine 0 disk --disk 1; playpen fault'"#;
    assert!(Shell::default().script(job).await.success().starts_with("2\n"));
}

#[tokio::test]
async fn a_bare_flag_leaves_the_files_version_of_a_control_plane_and_addons_may_have_a_pool() {
    let server = LocalServer::open().await;
    std::fs::write(server.shell.path("lab.yaml"), "{controlPlane: {version: '1.2'}, machines: [{}]}")
        .unwrap();
    server
        .shell
        .script("playpen run --local --lab lab.yaml --control-plane -- true")
        .await
        .failure(125, &["1.2"]);
    let addons = "playpen run --control-plane-addons --control-plane-pool nowhere -- true";
    server.shell.script(addons).await.failure(125, &["nowhere"]);
    server.close().await;
}
