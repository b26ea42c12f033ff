//! Holds the help and the manual to the arguments as they are defined.

use std::{collections::BTreeSet, fs, path::PathBuf};

use clap::{Arg, Command, CommandFactory};

use crate::Cli;

fn checkout(path: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "..", path].iter().collect()
}

/// Every command, with the words that lead to it.
fn commands(words: String, command: &Command) -> Vec<(String, Command)> {
    let below =
        command.get_subcommands().flat_map(|sub| commands(format!("{words} {}", sub.get_name()), sub));
    [(words.clone(), command.clone())].into_iter().chain(below).collect()
}

fn arguments_of(name: &str) -> Vec<Arg> {
    Cli::command().find_subcommand(name).unwrap().get_arguments().cloned().collect()
}

#[test]
fn the_arguments_are_consistent_and_every_server_setting_has_a_variable() {
    Cli::command().debug_assert();
    for argument in ["serve", "operator"].into_iter().flat_map(arguments_of) {
        let variable = format!("PLAYPEN_{}", argument.get_long().unwrap().to_uppercase().replace('-', "_"));
        assert_eq!(argument.get_env().and_then(|name| name.to_str()), Some(variable.as_str()));
    }
}

#[test]
fn every_command_says_what_it_does_and_has_an_example_with_flags_that_it_takes() {
    let mut root = Cli::command().disable_help_subcommand(true);
    root.build();
    let all = commands("playpen".into(), &root);
    for (words, command) in &all {
        let example = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        assert!(command.get_about().is_some() && example.starts_with("Example"), "{words}");
        check_flags(&all, &example, words);
    }
}

/// Checks that each `playpen … --flag` in the text is a flag of that command.
fn check_flags(all: &[(String, Command)], text: &str, source: &str) {
    for (start, _) in text.match_indices("playpen ").filter(|(at, _)| !text[..*at].ends_with("namespace ")) {
        let line = text[start..].split(['\n', '`', '|', ';', '&', ')', '\'', '#']).next().unwrap();
        let line = line.split(" -- ").next().unwrap().to_owned() + " ";
        let named = all.iter().skip(1).filter(|(words, _)| line.starts_with(&format!("{words} ")));
        let Some((_, command)) = named.max_by_key(|(words, _)| words.len()) else { continue };
        for flag in
            line.split([' ', '=']).filter_map(|word| word.strip_prefix("--")).filter(|flag| !flag.is_empty())
        {
            assert!(
                command.get_arguments().any(|known| known.get_long() == Some(flag)),
                "{source}: --{flag} in: {line}"
            );
        }
    }
}

#[test]
fn the_manual_lists_every_command_and_uses_only_flags_that_exist() {
    let mut root = Cli::command().disable_help_subcommand(true);
    root.build();
    let all = commands("playpen".into(), &root);
    let page = fs::read_to_string(checkout("docs/command-line.md")).unwrap();
    let table = page.split("\n\n").find(|block| block.starts_with("| Command |")).unwrap();
    let listed: BTreeSet<_> =
        table.lines().flat_map(|row| row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2)).collect();
    assert_eq!(listed, root.get_subcommands().map(Command::get_name).collect());

    let pages = fs::read_dir(checkout("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.filter(|path| path.extension().is_some_and(|kind| kind == "md"));
    for page in pages.chain(["README.md", "CONTRIBUTING.md"].map(checkout)) {
        check_flags(&all, &fs::read_to_string(&page).unwrap(), &page.display().to_string());
    }
}

fn settings_table(arguments: impl Iterator<Item = Arg>) -> String {
    let row = |argument: Arg| {
        let help = argument.get_help().unwrap().to_string();
        let (meaning, default) = match help.split_once(" [default: ") {
            Some((meaning, default)) => (meaning, default.trim_end_matches(']').to_owned()),
            None => {
                let values =
                    Vec::from_iter(argument.get_default_values().iter().map(|value| value.to_string_lossy()));
                let shown = values.join(",").replace(env!("CARGO_PKG_VERSION"), "VERSION");
                (&*help, if values.is_empty() { shown } else { format!("`{shown}`") })
            }
        };
        format!("| `--{}` | {default} | {} |\n", argument.get_long().unwrap(), meaning.replace('*', r"\*"))
    };
    arguments.map(row).fold("| Flag | Default | Meaning |\n|---|---|---|\n".into(), |table, row| table + &row)
}

#[test]
fn the_page_of_settings_is_generated_from_the_flags() {
    let serve = arguments_of("serve");
    let operator = arguments_of("operator");
    let table = |of: &[Arg], other: &[Arg], is_shared| {
        settings_table(of.iter().filter(|argument| other.contains(argument) == is_shared).cloned())
    };
    let expected = format!(
        "# Settings\n\n\
         Each is a flag and a variable: `--runner-cpus` is `PLAYPEN_RUNNER_CPUS`. A bad one stops the start, and the message\n\
         names it. The chart's [values](../manifests/chart/values.yaml) set them. This page is generated from the flags.\n\n\
         ## Both servers\n\n{}\n## Only `playpen serve`\n\n{}\n## Only `playpen operator`\n\n{}",
        table(&serve, &operator, true),
        table(&serve, &operator, false),
        table(&operator, &serve, false),
    );
    let page = checkout("docs/settings.md");
    if std::env::var_os("PLAYPEN_WRITE_DOCS").is_some() {
        fs::write(&page, &expected).unwrap();
    }
    assert!(fs::read_to_string(page).unwrap() == expected, "run this test again with PLAYPEN_WRITE_DOCS=1");
}
