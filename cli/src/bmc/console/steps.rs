//! `--until` and `--send`, in the order in which they were given.

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, builder::NonEmptyStringValueParser};

use crate::flags::values;

pub(super) enum Step {
    Until(String),
    Send(String),
}

pub(super) struct Steps(pub Vec<Step>);

impl Args for Steps {
    fn augment_args(command: Command) -> Command {
        let step = |name: &'static str, help: &'static str| {
            let argument = Arg::new(name).long(name).help(help).value_name("TEXT").action(ArgAction::Append);
            argument.allow_hyphen_values(true).value_parser(NonEmptyStringValueParser::new())
        };
        command
            .arg(step(
                "until",
                "Show the console as plain text, until the machine has printed this. Repeatable",
            ))
            .arg(step(
                "send",
                r"Type this. In it, \n is Enter, \x03 is Ctrl-C and \\ is a backslash. Repeatable",
            ))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Steps {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |name| {
            matches
                .indices_of(name)
                .into_iter()
                .flatten()
                .zip(matches.get_many::<String>(name).into_iter().flatten())
        };
        let waits = given("until").map(|(place, text)| (place, Step::Until(text.clone())));
        let sends = given("send").map(|(place, text)| (place, Step::Send(values::keys(text))));
        let mut steps = Vec::from_iter(waits.chain(sends));
        steps.sort_by_key(|(place, _)| *place);
        Ok(Self(steps.into_iter().map(|(_, step)| step).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|steps| *self = steps)
    }
}
