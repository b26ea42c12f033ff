//! `playpen console` on a real terminal.

use playpen_api::Architecture;
use playpen_tests::LocalServer;

#[tokio::test]
async fn every_key_but_one_goes_to_the_machine_and_the_terminal_is_put_back() {
    let (server, claimed) = LocalServer::lend(Architecture::Amd64, &[]).await;
    // Ctrl-C, then down and enter in the firmware's menu, then Ctrl-].
    let script = format!(
        r#"cd '{}'; playpen boot setup; playpen power on
        shows() {{ until grep -aqs "$1" screen; do sleep 0.1; done; }}
        {{ shows 'Select Entry'; printf '\003\033[B\r'; shows 'Devices List'; printf '\035'; shows 'left with'; }} |
          script --quiet --return --command 'stty -g >before; playpen console; echo "left with $?"; stty -g >after' \
            /dev/null >screen
        cmp before after; grep -a 'left with' screen"#,
        server.shell.path("").display()
    );
    assert!(claimed.script(&script).await.success().contains("left with 0"));
}
