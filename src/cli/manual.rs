//! Generates the manual's list of commands from their help.

use clap::{Arg, Command};

use crate::generated::table;

const TOP: &str = "# Commands

This page is generated from `muster --help`. [The command line](cli.md) explains what the commands have in common.

Every command takes these options:
";

fn row(argument: &Arg) -> [String; 2] {
    let value = match argument.get_value_names() {
        Some([name, ..]) => name.to_string(),
        _ => argument.get_id().as_str().to_uppercase(),
    };
    let short = argument.get_short().map(|it| format!("-{it}, ")).unwrap_or_default();
    let takes_value = argument.get_action().takes_values();
    let name = match argument.get_long() {
        Some(long) if takes_value => format!("{short}--{long} {value}"),
        Some(long) => format!("{short}--{long}"),
        None if argument.is_positional() => value,
        None => short.replace(", ", ""),
    };
    let mut help = argument.get_help().unwrap_or_else(|| panic!("{name} has no help")).to_string();
    let choices = argument.get_possible_values();
    if takes_value && !choices.is_empty() {
        help += &format!(
            " [one of: {}]",
            Vec::from_iter(choices.iter().map(|it| it.get_name())).join(", ")
        );
    }
    if let [default] = argument.get_default_values()
        && takes_value
        && !default.is_empty()
        && !argument.is_hide_default_value_set()
    {
        help += &format!(" [default: {}]", default.display());
    }
    help.extend(argument.get_env().map(|name| format!(" [variable: `{}`]", name.display())));
    [format!("`{name}`"), help]
}

fn arguments(command: &Command, are_global: bool) -> String {
    let shown = command.get_arguments().filter(|it| {
        it.is_global_set() == are_global && !it.is_hide_set() && it.get_id() != "help"
    });
    table(["Argument", "Meaning"], &Vec::from_iter(shown.map(row)))
}

fn sections(parent: &Command, heading: &str) -> String {
    let shown = parent.get_subcommands().filter(|it| !it.is_hide_set() && it.get_name() != "help");
    String::from_iter(shown.map(|command| {
        let about = command.get_long_about().or(command.get_about()).unwrap().to_string();
        let name = command.get_bin_name().unwrap();
        let body = if command.has_subcommands() {
            sections(command, &format!("{heading}#"))
        } else {
            let usage = command.clone().render_usage().to_string().replace("Usage: ", "");
            format!("\n```text\n{usage}\n```\n{}", arguments(command, false))
        };
        format!("\n{heading} {name}\n\n{}.\n{body}", about.trim_end_matches('.'))
    }))
}

pub fn page(mut muster: Command) -> String {
    muster.build();
    format!("{TOP}{}{}", arguments(&muster, true), sections(&muster, "##"))
}
