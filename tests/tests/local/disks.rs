//! Disk images, with machines that stay off.

use playpen_tests::{LocalServer, contract::Site};

/// Makes `in.raw`, of 40 MiB and 100 bytes, with data at both ends and a hole between.
const MAKE: &str =
    "head -c 3000000 /dev/urandom >in.raw; truncate -s 40M in.raw; yes | head -c 100 >>in.raw || true";

#[tokio::test]
async fn an_image_of_any_kind_replaces_all_of_a_disk_and_comes_out_the_same() {
    let server = LocalServer::open().await;
    let script = format!(
        r#"{MAKE}
        qemu-img convert -O qcow2 in.raw plain.qcow2
        qemu-img convert -O qcow2 -c in.raw 'called raw.img'
        qemu-img convert -O qcow2 -o compat=0.10,cluster_size=512 in.raw old.qcow2
        head -c 64M /dev/urandom >full.raw
        playpen up --key k --disk 1Gi --disk 64Mi,nvme; trap 'playpen down --key k' EXIT
        export PLAYPEN_KEY=k
        for image in in.raw plain.qcow2 'called raw.img' old.qcow2; do
            playpen disk import full.raw --disk 1; playpen disk import "$image" --disk 1
            playpen disk export out.IMG --disk 1; playpen disk export out --disk 1
            qemu-img compare -q -F raw out.IMG in.raw; qemu-img compare -q -f qcow2 -F raw out in.raw; qemu-img check -q out
        done
        playpen disk export blank.qcow2 --format RAW
        stat -c '%a %s' out.IMG blank.qcow2; du -m out out.IMG blank.qcow2 | cut -f 1"#
    );
    assert_eq!(server.shell.script(&script).await.success(), "600 67108864\n600 1073741824\n4\n3\n0\n");
    server.close().await;
}

#[tokio::test]
async fn what_is_no_plain_image_is_refused_before_a_claim_and_leaves_a_disk_as_it_was() {
    let server = LocalServer::open().await;
    let shell = &server.shell;
    let make = "qemu-img create -q -f qcow2 -b in.raw -F raw backed; qemu-img create -q -f qcow2 -o data_file=data split 1M
        qemu-img convert -O vmdk in.raw vmdk; gzip -k in.raw; touch empty; truncate -s 65M large
        qemu-img convert -O qcow2 -c -o compression_type=zstd in.raw zstd; printf 'QFI\\373' >stub
        qemu-img convert -O qcow2 in.raw cut; head -c 100000 cut >no-list; head -c 270000 cut >no-table; truncate -s 2M cut
        qemu-img create -q -f qcow2 --object secret,id=s,data=x -o encrypt.format=aes,encrypt.key-secret=s secret 1M
        playpen up --key k --disk 64Mi; playpen disk import --key k in.raw";
    shell.script(&format!("{MAKE}\n{make}")).await.success();
    for (image, problem) in [
        ("backed", "has a backing file, \"in.raw\""),
        ("split", "its data is in another file"),
        ("secret", "it is encrypted"),
        ("cut", "cut short"),
        ("no-list", "cut short"),
        ("no-table", "cut short"),
        ("vmdk", "is a VMDK"),
        ("in.raw.gz", "unpack it"),
        ("zstd", "qemu-img convert"),
        ("stub", "if it is whole"),
        ("empty", "it is empty"),
        ("missing", "No such file"),
        ("tmp", "not a plain file"),
        ("large", "65Mi"),
    ] {
        shell.script(&format!("playpen disk import --key k {image}")).await.failure(1, &[problem]);
        let lab = format!("echo 'machines: [{{disks: [{{size: 64Mi, image: {image}}}]}}]' >lab.yaml");
        shell.script(&format!("{lab}; playpen lab check lab.yaml")).await.failure(1, &[image, problem]);
        // The server would refuse that pool, if it were asked.
        let run = "playpen run --lab lab.yaml --wait 0 --pool none -- true";
        shell.script(run).await.failure(125, &[image, problem]);
    }
    for (command, problem) in [
        ("playpen disk import in.raw --disk 1", "no disk 1: its last is 0"),
        ("playpen disk export /dev/null", "not a plain file"),
        ("playpen disk export missing/out", "not found"),
        ("playpen power on; playpen disk import in.raw", "power it off first"),
    ] {
        shell.script(&format!("export PLAYPEN_KEY=k; {command}")).await.failure(1, &[problem]);
    }
    shell
        .script("playpen disk export --key k out; qemu-img compare -F raw out in.raw; playpen down --key k")
        .await
        .success();
    server.close().await;
}

#[tokio::test]
async fn a_labs_image_is_there_when_the_command_starts_and_is_never_written_twice() {
    let server = LocalServer::open().await;
    let shell = &server.shell;
    let make = "mkdir labs; printf first >labs/a.raw; printf later >later.raw
        echo 'machines: [{count: 2, disks: [{size: 1Mi}, {size: 1Mi, image: a.raw}]}]' >labs/lab.yaml";
    shell.script(make).await.success();
    let show = "sh -ec 'playpen disk export -m 1 --disk 1 out.raw; head -c 5 out.raw; playpen disk import -m 1 --disk 1 later.raw'";
    let twice = format!(
        "playpen alloc --key a --lab labs/lab.yaml >/dev/null; playpen connect --key a -- {show}
        playpen alloc --key a --lab labs/lab.yaml >/dev/null; playpen connect --key a -- {show}"
    );
    assert_eq!(shell.script(&twice).await.success(), "firstlater");
    let other = "sed s/a.raw/later.raw/ labs/lab.yaml >other.yaml; playpen alloc --key a --lab other.yaml; playpen connect --key a -- true";
    shell.script(other).await.failure(125, &["started from a.raw", "release it"]);
    shell
        .script("playpen dealloc --key a; playpen run --lab other.yaml --cold -- true")
        .await
        .failure(125, &["--cold needs --from"]);
    assert_eq!(shell.script(&format!("playpen run --lab labs/lab.yaml -- {show}")).await.success(), "first");

    let up = format!("playpen up --key k --lab labs/lab.yaml; playpen exec --key k -- {show}; rm labs/a.raw");
    assert_eq!(shell.script(&up).await.success(), "first");
    shell.kill_daemon(false, rustix::process::Signal::KILL).await;
    assert_eq!(
        shell.script(&format!("playpen exec --key k -- {show}; playpen down --key k")).await.success(),
        "later"
    );
    server.close().await;
}
