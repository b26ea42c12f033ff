//! `report.html`: one file that has no script, and fetches nothing. `maud` escapes all that is put in it.

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use playpen_api::feed::Entry;
use sha2::{Digest, Sha256};

use super::record::{Record, timeline};
use crate::page::{ICON, STYLE};

/// Bounds the BMC's requests that are shown, and the other lines of the timeline. The files have the earlier ones.
const MAX_ROWS: usize = 3000;

/// The same for each console.
const MAX_CONSOLE_BYTES: usize = 512 << 10;

pub(super) fn page(records: &[Record], outcome: &str) -> String {
    let style_hash = BASE64_STANDARD.encode(Sha256::digest(STYLE));
    let policy = format!(
        "default-src 'none'; style-src 'sha256-{style_hash}'; img-src data:; base-uri 'none'; form-action 'none'"
    );
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(policy);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Playpen report" }
                link rel="icon" href=(ICON);
                style { (PreEscaped(STYLE)) }
            }
            body {
                header .top {
                    h1 { "Playpen " span .muted { "report" } }
                    span .muted { (Timestamp::now().strftime("%Y-%m-%d %H:%M:%S UTC")) }
                }
                main {
                    (diagnosis(records, outcome))
                    @if !records.is_empty() {
                        (events(records))
                    }
                    @for record in records {
                        (machine(record))
                    }
                }
            }
        }
    };
    page.into_string()
}

fn diagnosis(records: &[Record], outcome: &str) -> Markup {
    let found = Vec::from_iter(records.iter().filter_map(Record::diagnosis));
    html! {
        section #diagnosis .card {
            h2 { "Diagnosis" }
            @for message in &found {
                p .finding { (message) }
            }
            @if found.is_empty() && records.iter().any(|record| record.state.is_some()) {
                p .clear { "No fault shows in the last boot." }
            }
            p #outcome { (outcome) }
            @for record in records {
                @if let Some(flaw) = &record.flaw {
                    p .muted { "The last moments of " (record.name) " may be missing: " (flaw) "." }
                }
            }
        }
    }
}

fn events(records: &[Record]) -> Markup {
    let all = timeline(records);
    let mut room = [MAX_ROWS; 2];
    let mut has_room = |entry: &Entry| {
        let room = &mut room[usize::from(entry.is_request)];
        std::mem::replace(room, room.saturating_sub(1)) > 0
    };
    let newest_first = Vec::from_iter(all.iter().rev().filter(|(_, entry)| has_room(entry)));
    let cut = all.len() - newest_first.len();
    html! {
        section .card .timeline {
            div .heading {
                h2 { "Timeline" }
                label { input #requests type="checkbox" checked; " Requests to the BMC" }
            }
            @if cut > 0 {
                p .muted { (cut) " earlier lines were cut here. timeline.jsonl has them." }
            }
            div .from-end tabindex="0" role="group" aria-label="Timeline, in UTC" {
                ol #timeline {
                    @for (machine, entry) in newest_first.into_iter().rev() {
                        li .request[entry.is_request] .trouble[entry.is_trouble] {
                            time { (entry.time.strftime("%H:%M:%S%.3f")) }
                            span .machine { (machine) }
                            span .source data-source=(entry.source.as_str()) { (entry.source.as_str()) }
                            span .message { (entry.message) }
                        }
                    }
                }
            }
        }
    }
}

fn machine(record: &Record) -> Markup {
    let is_on = record.state.as_ref().map(|state| state.is_on);
    let (cut, shown) = record.console.split_at(record.console.len().saturating_sub(MAX_CONSOLE_BYTES));
    html! {
        section .card {
            div .heading {
                h2 {
                    (record.name) " "
                    @if let Some(is_on) = is_on {
                        span .pill .good[is_on] { @if is_on { "On" } @else { "Off" } " at the end" }
                    }
                }
            }
            div .pair {
                div {
                    h3 { "Last screen" }
                    div .screen {
                        @if let Some(png) = &record.screen {
                            img alt={"The last screen of " (record.name)} src={"data:image/png;base64," (BASE64_STANDARD.encode(png))};
                        } @else {
                            p .cover { "It showed no screen." }
                        }
                    }
                }
                div {
                    h3 { "Serial console" }
                    div .terminal .transcript .from-end tabindex="0" role="group" aria-label={"The serial console of " (record.name)} {
                        pre {
                            @if !cut.is_empty() {
                                "[playpen: " (cut.len()) " bytes were cut here; console.log has them]\n"
                            }
                            @if shown.is_empty() { "[It printed nothing.]" }
                            (plain(shown))
                        }
                    }
                }
            }
        }
    }
}

/// Without escape codes, control characters or runs of empty lines.
fn plain(output: &[u8]) -> String {
    let text = anstream::adapter::strip_bytes(output).into_vec();
    let text = String::from_utf8_lossy(&text).replace(|c: char| c.is_control() && !"\r\n\t".contains(c), "");
    // What follows a carriage return would have been drawn over the line.
    let mut lines =
        Vec::from_iter(text.lines().flat_map(|line| line.trim_end().split('\r')).map(str::trim_end));
    lines.dedup_by(|line, before| line.is_empty() && before.is_empty());
    lines.join("\n").trim_matches('\n').into()
}
