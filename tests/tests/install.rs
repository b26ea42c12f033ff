//! `cargo install` from a git URL, and the packages of that program. It builds what is committed, in release mode.

use std::process::Command;

use playpen_tests::{Program, Shell, built, repository};

#[tokio::test]
async fn the_program_runs_a_machine_outside_the_checkout_however_it_was_installed() {
    let mut shell = Shell::default();
    // Beside the other builds, so that a second run need not compile the dependencies again.
    let target = built("playpen").ancestors().nth(2).unwrap().to_owned();
    // Cargo takes a git checkout for unchanged, and would install what it built from an earlier commit.
    let mut clean = Command::new(env!("CARGO"));
    clean.args(["clean", "--release", "--workspace", "--target-dir"]).arg(&target);
    assert!(clean.status().unwrap().success());
    let url = format!("file://{}", repository("").display());
    let mut install = Command::new(env!("CARGO"));
    install.args(["install", "--locked", "--git", &url, "playpen", "--root"]).arg(shell.path("installed"));
    let output = install.arg("--target-dir").arg(target).current_dir(shell.path("")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let mut package = Command::new(repository("hack/package"));
    package.arg("--binary").arg(shell.path("installed/bin/playpen"));
    let packages = Program::start(package).wait().await.success();
    let (tarball, deb) = packages.trim().split_once('\n').unwrap();
    shell.run(&["tar", "--extract", "--one-top-level=tarball", "--file", tarball]).await.success();
    shell.run(&["dpkg-deb", "--extract", deb, "deb"]).await.success();

    for prefix in ["installed", "tarball", "deb/usr"] {
        shell.set("PATH", format!("{}/bin:/usr/local/bin:/usr/bin:/bin", shell.path(prefix).display()));
        let job = r#"playpen run --local -- sh -c 'playpen boot pxe && playpen power on && playpen console --until "Start PXE"'"#;
        assert!(shell.script(job).await.success().contains("Start PXE"), "{prefix}");
        shell.assert_tidy();
    }
}
