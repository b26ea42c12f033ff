//! `cargo install` from a git URL. It builds what is committed, in release mode.

use std::process::Command;

use playpen_tests::{Shell, built, repository};

#[tokio::test]
async fn the_installed_program_runs_a_machine_outside_the_checkout() {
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

    shell.set("PATH", format!("{}:/usr/local/bin:/usr/bin:/bin", shell.path("installed/bin").display()));
    let seen =
        shell.script("playpen run --local -- sh -c 'playpen power on && playpen power'").await.success();
    assert_eq!(seen, "on\n");
    shell.assert_tidy();
}
