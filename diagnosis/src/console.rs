//! The steps of a boot, in the words that UEFI, SeaBIOS, iPXE, shim, GRUB and Linux print on the serial line.

use anstream::adapter::StripBytes;

use crate::fact::Fact;
use crate::observation::{Observation, Topic, line};

/// Bounds a line. Its start makes room, since a program that draws its screen ends no line.
const MAX_LINE_BYTES: usize = 1024;

/// The file of UEFI's shell, in every build.
const SHELL: &str = "FvFile(7C04A583-9E3E-4F1C-AD65-E05268D0B4D1)";

/// Watches a serial console.
#[derive(Debug, Default)]
pub struct ConsoleWatcher {
    escapes: StripBytes,
    line: Vec<u8>,
    /// Whether the line has been reported before its end.
    is_spent: bool,
    /// The last that a legacy BIOS has tried, which it does not name again.
    drive: String,
}

impl ConsoleWatcher {
    /// Reads the next output, however it is cut.
    pub fn see(&mut self, output: &[u8]) -> Vec<Observation> {
        let plain = Vec::from_iter(self.escapes.strip_next(output).flatten().copied());
        let mut seen = Vec::new();
        for piece in plain.split_inclusive(|byte| matches!(byte, b'\r' | b'\n')) {
            self.line.extend(piece);
            self.line.drain(..self.line.len().saturating_sub(MAX_LINE_BYTES));
            let text = String::from_utf8_lossy(&self.line).into_owned();
            let has_ended = text.ends_with(['\r', '\n']);
            if let Some(panic) = panic(text.trim()).filter(|_| has_ended) {
                seen.push(panic);
            } else if !self.is_spent {
                let step =
                    unended(text.trim_start()).or_else(|| self.ended(text.trim()).filter(|_| has_ended));
                self.is_spent = step.is_some();
                seen.extend(step);
            }
            if has_ended {
                self.line.clear();
                self.is_spent = false;
            }
        }
        seen
    }

    fn ended(&mut self, text: &str) -> Option<Observation> {
        if let Some(rest) = text.strip_prefix("BdsDxe: ") {
            return uefi(rest);
        }
        if let Some(drive) = ["Hard Disk", "DVD/CD"].iter().find(|it| text == format!("Booting from {it}..."))
        {
            self.drive = (*drive).into();
            return Some(step(format!("The BIOS tries the {drive}."), Fact::DriveTried));
        }
        if let Some(status) = text.strip_prefix("Boot failed: ") {
            return Some(failed(&self.drive, false, status));
        }
        let as_it_is = |fact| Some(step(line(text.as_bytes()), fact));
        let begins = |starts: &[&str]| starts.iter().any(|start| text.starts_with(start));
        let error = text.strip_prefix("error: ").unwrap_or_default();
        match text {
            "Booting from ROM..." => Some(step("The BIOS tries the network.", None)),
            "No more network devices" => Some(failed("the network", true, "iPXE has no NIC left")),
            _ if begins(&["No bootable device"]) => as_it_is(Some(Fact::Halted)).map(Observation::trouble),
            _ if error.contains("bad shim signature") || error.contains("has invalid signature") => {
                as_it_is(Some(Fact::NotVerified)).map(Observation::trouble)
            }
            _ if error.contains("invalid magic number")
                || begins(&["Could not "]) && text.contains(": Exec format error (") =>
            {
                as_it_is(Some(Fact::BadFormat)).map(Observation::trouble)
            }
            _ if begins(&["PXE-E", "Nothing to boot: "]) => as_it_is(None).map(Observation::trouble),
            _ if begins(&["PXELINUX ", "ISOLINUX ", "Welcome to GRUB"]) => as_it_is(None),
            _ => linux(text),
        }
    }
}

fn step(words: impl Into<String>, fact: impl Into<Option<Fact>>) -> Observation {
    Observation::new(Topic::Firmware, words, fact)
}

fn failed(option: &str, is_network: bool, status: &str) -> Observation {
    let option = line(option.as_bytes());
    let status = line(status.as_bytes());
    let words = format!("The firmware could not boot {option}: {status}.");
    step(words, Fact::Failed { option, is_network, status }).trouble()
}

/// What is printed before a wait, with no end to its line.
fn unended(text: &str) -> Option<Observation> {
    let ways = ["PXE over IPv4", "PXE over IPv6", "HTTP Boot over IPv4", "HTTP Boot over IPv6"];
    if let Some(rest) = text.strip_prefix(">>Start ") {
        return ways
            .iter()
            .find(|way| rest.starts_with(**way))
            .map(|way| step(format!("The firmware tries {way}."), None));
    }
    if text.contains("Verification failed: (0x1A) Security Violation") {
        return Some(step("shim refused the next file: Security Violation.", Fact::NotVerified).trouble());
    }
    // Not `Last login: `.
    let (host, _) = text.split_once(" login: ").filter(|(host, _)| *host != "Last" && !host.contains(' '))?;
    Some(step(format!("{} offers a login.", line(host.as_bytes())), Fact::LoginPrompted))
}

/// As in `failed to load Boot0001 "Disk 1" from PciRoot(0x0)/Pci(0x2,0x0): Not Found`.
fn uefi(text: &str) -> Option<Observation> {
    if text.starts_with("No bootable option") {
        return Some(step("The firmware has nothing left to boot.", Fact::Halted).trouble());
    }
    let (verb, rest) = text.split_once(" Boot")?;
    let (option, path) = rest.split_once('"')?.1.split_once("\" from ")?;
    match verb {
        "starting" if path.contains(SHELL) => Some(step("The firmware started its shell.", Fact::Halted)),
        "starting" if option == "UiApp" => Some(step("The firmware opened its setup.", Fact::Started)),
        "starting" => Some(step(format!("The firmware started {}.", line(option.as_bytes())), Fact::Started)),
        "failed to load" | "failed to start" => {
            Some(failed(option, path.contains("/MAC("), path.rsplit_once(": ")?.1))
        }
        _ => None,
    }
}

/// The kernel does not begin a new line for it, so it may follow a prompt.
fn panic(text: &str) -> Option<Observation> {
    let (before, reason) = text.split_once("Kernel panic - not syncing: ")?;
    let reason = (before.is_empty() || before.ends_with("] ")).then(|| line(reason.as_bytes()))?;
    Some(step(format!("The kernel panicked: {reason}"), Fact::Panicked(reason)).trouble())
}

fn linux(mut text: &str) -> Option<Observation> {
    // The time, and in some builds the thread.
    while let Some((_, rest)) = text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        text = rest.trim_start();
    }
    let version = text.strip_prefix("Linux version ")?.split(' ').next()?;
    Some(step(format!("Linux {} started.", line(version.as_bytes())), Fact::KernelStarted))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_are_found_once_through_escape_codes_however_the_output_is_cut() {
        let output = "\x1b[2J\x1b[01;01HBdsDxe: failed to load Boot0001 \"Disk 1\" from Pci(0x2,0x0): Not Found\r\n\
            >>Start PXE over IPv4.....\r\n\
            BdsDxe: starting Boot0002 \"PXE\" from Pci(0x1,0x0)/MAC(525400BFAB1D,0x1)/Uri(http://a:secret@b/)\r\n\
            [    0.000000][    T0] Linux version 6.1.0 (builder)\r\n\
            node login: root\r\nLast login: today\r\n# echo 'Kernel panic - not syncing: no'\r\n\
            / # [ 9.1] Kernel panic - not syncing: \x1b[31mit is né\r\n[ 9.2] ---[ end Kernel panic - not syncing: it ]---\r\n";
        for size in 1..=output.len() {
            let mut watcher = ConsoleWatcher::default();
            let seen = output.as_bytes().chunks(size).flat_map(|piece| watcher.see(piece));
            assert_eq!(
                Vec::from_iter(seen.map(|seen| seen.message)),
                [
                    "The firmware could not boot Disk 1: Not Found.",
                    "The firmware tries PXE over IPv4.",
                    "The firmware started PXE.",
                    "Linux 6.1.0 started.",
                    "node offers a login.",
                    "The kernel panicked: it is né",
                ],
                "{size}"
            );
        }
    }

    #[test]
    fn a_line_without_end_keeps_little() {
        let mut watcher = ConsoleWatcher::default();
        (0..100).for_each(|_| assert_eq!(watcher.see(&[b'x'; 999]), []));
        assert_eq!(watcher.line.len(), MAX_LINE_BYTES);
    }
}
