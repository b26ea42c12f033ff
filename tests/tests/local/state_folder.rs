//! Which folders `playpen serve` takes for its state.

use playpen_tests::{LocalServer, Shell, contract::Site};
use rustix::process::Signal;

const IDLE: &str = "--runner-amd64-count=0";

#[tokio::test]
async fn a_folder_with_files_of_its_own_is_refused_and_left_as_it_was() {
    let shell = Shell::default();
    let contents = "find theirs -type f -exec grep -H . {} + -o -print | sort";
    for files in [
        "notes.txt",
        "kubeconfig",
        "lock",
        "ca.crt ca.key token",
        "machines/playpen-a-0123456789ab/a claims/a",
    ] {
        let make = format!(
            "rm -rf theirs; for file in {files}; do echo mine | install -D /dev/stdin theirs/$file; done"
        );
        let before = shell.script(&format!("{make}; {contents}")).await.success();
        shell
            .script("playpen serve --state-dir theirs")
            .await
            .failure(1, &["files of its own", "--state-dir"]);
        assert_eq!(shell.script(contents).await.success(), before);
    }
}

#[tokio::test]
async fn a_new_file_system_is_taken_and_stays_a_state_folder_whatever_is_added_or_one_part_deleted() {
    let mut shell = Shell::default();
    for change in [
        "mkdir -p state/lost+found",
        "touch state/pools.yaml; mkdir state/machines/playpen-notes; rm state/lock",
        "rmdir state/machines/playpen-notes state/machines",
        "rm state/token",
    ] {
        shell.script(change).await.success();
        let mut server = LocalServer::start_in(shell, &[IDLE]).await;
        server.stop(Signal::TERM).await.success();
        shell = server.shell;
    }
    LocalServer::start_in(shell, &[IDLE]).await.close().await;
}
