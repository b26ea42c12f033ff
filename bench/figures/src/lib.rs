//! Prints a benchmark's figures as a table and as one line of JSON.

use comfy_table::{Table, presets};
use serde_json::{Map, Value};

/// What a figure should be.
pub enum Target {
    /// No more than this.
    AtMost(f64),
    /// No less than this.
    AtLeast(f64),
}

/// Takes each figure's name, its value and its target. A missed target is marked, and is no error.
pub fn print(figures: impl IntoIterator<Item = (impl Into<String>, f64, Option<Target>)>) {
    let mut table = Table::new();
    let mut json = Map::new();
    table.load_style(presets::NOTHING).set_header(["FIGURE", "VALUE", "TARGET"]);
    for (name, value, target) in figures {
        let name = name.into();
        let verdict = |met| if met { "met" } else { "MISSED" };
        let target = match target {
            Some(Target::AtMost(most)) => format!("at most {most}: {}", verdict(value <= most)),
            Some(Target::AtLeast(least)) => format!("at least {least}: {}", verdict(value >= least)),
            None => String::new(),
        };
        let value = (value * 1000.0).round() / 1000.0;
        table.add_row([name.clone(), value.to_string(), target]);
        json.insert(name, value.into());
    }
    println!("{}\n{}", table.trim_fmt(), Value::Object(json));
}
