//! One number, which a guest keeps in each of the four places that it can.

use playpen_tests::Terminal;

/// With an empty password.
const SESSION: &str = "00000009 40000009 0000 00 0000";
const VARIABLES: &str = "/sys/firmware/efi/efivars";
const VENDOR: &str = "5f0c9c1e-7b0a-4d53-9d0e-3a1f6c2b8e47";

async fn tpm(terminal: &mut Terminal, command: String) -> String {
    let answer = terminal.ask_tpm(&command).await;
    assert_eq!(&answer[12..20], "00000000", "{command}");
    answer
}

/// Makes the TPM's counter, and leaves every mark at 1.
pub async fn begin(terminal: &mut Terminal) {
    tpm(
        terminal,
        format!("8002 0000002d 0000012a 40000001 {SESSION} 0000 000e 01000001 000b 02040014 0000 0008"),
    )
    .await;
    advance(terminal, 1).await;
}

/// Counts the TPM's up, and writes `number` to the others. The disk's goes past the guest's cache.
pub async fn advance(terminal: &mut Terminal, number: u8) {
    tpm(terminal, format!("8002 0000001f 00000134 01000001 01000001 {SESSION}")).await;
    // Linux makes a variable immutable, and this guest has no chattr. So each number gets a variable of its own.
    let write = [
        format!("printf {number} >/tmp/mark"),
        format!(r"printf '\7\0\0\0=' >{VARIABLES}/Mark{number}-{VENDOR}"),
        "dd if=/tmp/mark of=/dev/vda bs=512 conv=sync oflag=direct status=none".into(),
    ];
    let write = write.join("; ");
    assert_eq!(terminal.run(&write).await, "");
}

/// Those in memory, on the disk, in UEFI's variable and in the TPM. One that is missing is 0.
pub async fn read(terminal: &mut Terminal) -> [u8; 4] {
    let mut marks = [0; 4];
    // Each mount asks the firmware what it has.
    let variables =
        format!("umount {VARIABLES}; mount -t efivarfs none {VARIABLES}; ls {VARIABLES} | grep -c ^Mark");
    let places = ["cat /tmp/mark", "dd if=/dev/vda count=1 iflag=direct status=none | head -c 1", &variables];
    for (mark, place) in marks.iter_mut().zip(places) {
        *mark = terminal.run(place).await.parse().unwrap_or(0);
    }
    let counter =
        tpm(terminal, format!("8002 00000023 0000014e 01000001 01000001 {SESSION} 0008 0000")).await;
    marks[3] = u8::from_str_radix(&counter[46..48], 16).unwrap();
    marks
}
