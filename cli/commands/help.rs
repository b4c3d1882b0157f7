//! The examples in `--help`, and shell completions.

use clap::CommandFactory;
use clap::builder::styling::Style;
use tosac::Result;

use super::{Command, terminal};

const OVERVIEW: &str = "\
tosac inspect model.onnx
tosac run model.onnx --input x.npy
tosac compile model.onnx -o net";

const EXIT_STATUS: &str = "The exit status is 0 for success, 1 for a refusal or a failed check, and 2 for wrong usage.";

/// By command.
const EXAMPLES: &[(&str, &str)] = &[
    (
        "compile",
        "tosac compile model.onnx -o net
tosac compile model.onnx -o net --target vulkan --dim seq=1..512
tosac compile model.onnx -o net --library x86_64-linux,x86_64-windows,aarch64-macos
tosac compile keywords.tflite -o firmware/keywords --cpu cortex-m4
tosac compile model.onnx -o net --report net.html",
    ),
    (
        "run",
        "tosac run model.onnx --input x.npy --output results
tosac run net --input ids=ids.npy --input mask=batch.npz:attention_mask
tosac run resnet.onnx -i cat.jpg --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225 --labels classes.txt",
    ),
    (
        "bench",
        "tosac bench model.onnx --threads 1
tosac bench model.onnx --shape ids=1x128 --profile
tosac bench net --input x.npy --json",
    ),
    (
        "verify",
        "tosac verify model.onnx
tosac verify model.tflite --target vulkan --input x.npy",
    ),
    (
        "eval",
        "tosac eval model.tflite --data x.npy --labels y.npy
tosac eval model.onnx --data mnist.npz:x_test --labels mnist.npz:y_test
tosac eval net --data pictures --labels classes.txt --std 255",
    ),
    ("inspect", "tosac inspect model.onnx\ntosac inspect model.tflite --json"),
    (
        "tune",
        "tosac tune model.onnx --shape ids=1x128\ntosac tune model.onnx --precision f16 -o tuning.json\ntosac tune model.onnx --target c -o tuning.json",
    ),
    ("devices", "tosac devices\ntosac devices --json > gpus.json"),
    (
        "completions",
        "tosac completions bash > ~/.local/share/bash-completion/completions/tosac
tosac completions zsh > ~/.zfunc/_tosac
tosac completions fish > ~/.config/fish/completions/tosac.fish",
    ),
];

fn examples(lines: &str) -> String {
    let heading = Style::new().bold().underline();
    format!("{heading}Examples:{heading:#}\n  {}", lines.replace('\n', "\n  "))
}

pub fn overview() -> String {
    format!("{}\n\n{EXIT_STATUS}", examples(OVERVIEW))
}

/// The command line's definition, with each command's examples.
pub fn definition() -> clap::Command {
    Command::command().mut_subcommands(|command| match EXAMPLES.iter().find(|(name, _)| *name == command.get_name()) {
        Some((_, lines)) => command.after_help(examples(lines)),
        None => command,
    })
}

#[derive(clap::Args)]
pub struct Completions {
    /// The shell that the script is for
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn execute(self) -> Result<()> {
        // clap_complete panics if it cannot write, as on a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut definition(), "tosac", &mut script);
        terminal::print_bytes(&script)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_examples_that_parse() {
        for command in definition().get_subcommands() {
            assert!(command.get_after_help().is_some(), "{} has no examples", command.get_name());
        }
        for line in EXAMPLES.iter().flat_map(|(_, lines)| lines.lines()).chain(OVERVIEW.lines()) {
            let parsed = definition().try_get_matches_from(line.split(' ').take_while(|&word| word != ">"));
            assert!(parsed.is_ok(), "{line}: {parsed:?}");
        }
    }
}
