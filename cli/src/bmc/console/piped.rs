//! Input that has been piped to a console which waits for text.

use std::{
    fs,
    io::{self, IsTerminal},
    os::unix::{fs::MetadataExt, process::parent_id},
};

use tokio::io::{AsyncReadExt, Stdin};

pub(super) struct Piped(Option<Stdin>);

impl Piped {
    pub fn open() -> Self {
        Self((!io::stdin().is_terminal() && !is_the_shells()).then(tokio::io::stdin))
    }

    /// `None` at its end. It is cancel-safe.
    pub async fn next(&mut self) -> io::Result<Option<Vec<u8>>> {
        let Some(stdin) = &mut self.0 else { return Ok(None) };
        let mut keys = Vec::with_capacity(4096);
        if stdin.read_buf(&mut keys).await? == 0 {
            self.0 = None;
        }
        Ok(self.0.is_some().then_some(keys))
    }

    pub fn has_ended(&self) -> bool {
        self.0.is_none()
    }
}

/// Whether a shell above us may be reading the same input: the rest of its script, or the list of a loop. Typing that
/// would skip it, and a test would pass that had not run.
fn is_the_shells() -> bool {
    let input = |process: &str| {
        fs::metadata(format!("/proc/{process}/fd/0")).ok().map(|file| (file.dev(), file.ino()))
    };
    let read =
        |process: &str, file| fs::read_to_string(format!("/proc/{process}/{file}")).unwrap_or_default();
    let parent = |process: &String| {
        read(process, "status").lines().find_map(|line| Some(line.strip_prefix("PPid:")?.trim().into()))
    };
    let ancestors = std::iter::successors(Some(parent_id().to_string()), parent);
    let sharers = Vec::from_iter(ancestors.take_while(|process| input(process) == input("self")));
    sharers.iter().any(|process| {
        let program = fs::read_link(format!("/proc/{process}/exe")).unwrap_or_default();
        let name = program.file_name().unwrap_or_default().to_string_lossy();
        // As in `echo … | playpen run -- sh -c …`, where the input is not for the shell.
        let passes_it_on = read(process, "cmdline").contains("\0-c\0") && Some(process) != sharers.last();
        (name.ends_with("sh") || name == "busybox") && !passes_it_on
    })
}
