//! The files that records are written as.

use std::path::PathBuf;

use playpen_api::feed::Entry;
use serde::Serialize;

use super::{
    folder::{Artifacts, DIAGNOSIS_FILE},
    record::{Record, timeline},
    report,
};

#[derive(Serialize)]
struct Line<'a> {
    time: String,
    machine: &'a str,
    source: &'a str,
    message: &'a str,
}

/// With a fixed length, so that it sorts as text.
fn time(entry: &Entry) -> String {
    format!("{:.3}", entry.time)
}

fn lines(lines: impl Iterator<Item = String>) -> Vec<u8> {
    String::from_iter(lines.map(|line| line + "\n")).into()
}

pub(super) fn of(records: &[Record], programs: Vec<(&str, Vec<u8>)>, outcome: &str) -> Artifacts {
    let events = timeline(records).into_iter().filter_map(|(machine, entry)| {
        let line =
            Line { time: time(entry), machine, source: entry.source.as_str(), message: &entry.message };
        serde_json::to_string(&line).ok()
    });
    let mut files = vec![
        ("report.html".into(), report::page(records, outcome).into()),
        ("timeline.jsonl".into(), lines(events)),
        (DIAGNOSIS_FILE.into(), lines(records.iter().filter_map(Record::diagnosis).map(Into::into))),
    ];
    for record in records {
        // The name is a server's word.
        let folder = PathBuf::from(record.name.replace(|c: char| !c.is_ascii_alphanumeric(), "-"));
        let requests = record.entries.iter().filter(|entry| entry.is_request);
        files.push((folder.join("console.log"), record.console.clone()));
        files.push((
            folder.join("bmc.log"),
            lines(requests.map(|entry| format!("{}  {}", time(entry), entry.message))),
        ));
        files.extend(record.screen.iter().map(|png| (folder.join("screen.png"), png.to_vec())));
    }
    files.extend(programs.into_iter().map(|(name, log)| (format!("control-plane/{name}.log").into(), log)));
    Artifacts { files }
}

impl Artifacts {
    /// Those of a job that had no machine. `outcome` says why.
    pub fn without_machines(outcome: &str) -> Self {
        of(&[], Vec::new(), outcome)
    }
}
