//! The serial line and the keyboard.

use playpen_api::Architecture::{self, Amd64, Arm64};

use crate::Rig;

#[tokio::test]
async fn a_script_types_on_the_console_by_flags_or_a_pipe_and_keeps_its_own_input() {
    let rig = Rig::new(Amd64).await;
    rig.claimed.script(r"playpen console --send 'lost\n'").await.failure(1, &["the machine is off"]);
    rig.claimed.script("echo lost | playpen console").await.failure(1, &["the machine is off"]);
    rig.run(&format!("playpen media insert '{}/boot.iso'", rig.media.display())).await;
    rig.boot("cd").await;
    let steps = r"--until 'guest: ready' --until '# ' --send 'echo $((6*7)); sleep 999\n' --until 42 --send '\x03' --until '# '";
    assert!(rig.run(&format!("playpen console {steps}")).await.contains("42\r\n"));
    rig.run(r"playpen console --send 'echo $((7*7))\n'; playpen console --until 49").await;
    rig.run("echo 'echo $((8*8))' | playpen console --until 64").await;
    rig.run("(sleep 1; echo 'echo $((9*9))') | timeout 200 playpen console --until 81").await;

    let script = r"bash <<'END'
timeout 200 playpen console --send 'echo $((5*5))\n' --until 25
echo the rest of the script
END";
    assert!(rig.run(script).await.ends_with("\nthe rest of the script\n"));
}

async fn the_keyboard_reaches_the_firmware(architecture: Architecture) {
    let rig = Rig::new(architecture).await;
    rig.claimed.script("playpen key f2").await.failure(1, &["power it on first"]);
    rig.claimed.script("playpen type é").await.failure(1, &["US keyboard", "é"]);
    rig.claimed.script("playpen key entre").await.failure(2, &["\"enter\""]);
    rig.boot("hdd").await;
    rig.run("playpen console --until 'Shell> '").await;
    // The shell prints on the serial line too. It would take the other characters for its own.
    let text = "The-quick_BROWN.fox,0123456789!@$&*()+={}[]:;'?/~`";
    let typed = rig.claimed.start(&["playpen", "type", &format!("echo x{text}y")]).wait().await;
    typed.success();
    rig.run("playpen key backspace Z enter").await;
    rig.claimed.terminal().await.expect(&format!("\nx{text}Z")).await;

    rig.run("playpen boot setup; playpen key ctrl-alt-delete; playpen console --until 'Select Entry'").await;
    rig.run("playpen key down down enter; playpen console --until 'Boot Manager Menu'").await;
}

#[tokio::test]
async fn the_keyboard_reaches_amd64_firmware() {
    the_keyboard_reaches_the_firmware(Amd64).await;
}

#[tokio::test]
async fn the_keyboard_reaches_arm64_firmware() {
    the_keyboard_reaches_the_firmware(Arm64).await;
}
