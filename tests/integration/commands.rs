//! Help, the version and shell completions.

use std::process::Command;

use crate::support::Pgwake;

fn output(arguments: &[&str]) -> String {
    Pgwake::spawn(arguments).finish().expect(0, &[]).stdout
}

fn commands() -> Vec<String> {
    let help = output(&["--help"]);
    let lines = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names = lines.map(|line| line[2..].split(' ').next().unwrap());
    names.filter(|name| !["", "help"].contains(name)).map(String::from).collect()
}

#[test]
fn every_command_has_examples_that_it_accepts() {
    assert_eq!(output(&["--version"]), concat!("pgwake ", env!("CARGO_PKG_VERSION"), "\n"));
    let (commands, folder) = (commands(), tempfile::tempdir().unwrap());
    assert!(commands.len() >= 7, "{commands:?}");
    for command in commands {
        let help = output(&[&command, "--help"]);
        let examples = help.split_once("Examples:\n").unwrap_or_else(|| panic!("{command} has no examples")).1;
        for example in examples.lines().take_while(|line| !line.is_empty()) {
            let words = example.trim().split("  ").next().unwrap().split(['|', '>']).next().unwrap();
            let words: Vec<_> = words.split_whitespace().collect();
            assert_eq!(words[..2], ["pgwake", &command]);
            // The files that it names do not exist there.
            let run = Command::new(env!("CARGO_BIN_EXE_pgwake")).args(&words[1..]).current_dir(&folder).output();
            let log = String::from_utf8(run.unwrap().stderr).unwrap();
            assert!(!log.contains("--help"), "{example}: {log}");
        }
    }
}

#[test]
fn bash_completes_commands_and_options() {
    let script = output(&["completions", "bash"]);
    let complete = |words: &[&str]| {
        let (line, at) = (words.join(" "), words.len() - 1);
        let ask = format!("_pgwake pgwake {} {}; echo \"${{COMPREPLY[*]}}\"", words[at], words[at - 1]);
        let program = format!("{script}\nCOMP_WORDS=({line}); COMP_CWORD={at}; {ask}");
        String::from_utf8(Command::new("bash").args(["-c", &program]).output().unwrap().stdout).unwrap()
    };
    assert_eq!(complete(&["pgwake", "sta"]), "status\n");
    assert_eq!(complete(&["pgwake", "tail", "--fo"]), "--follow\n");
    for shell in ["zsh", "fish"] {
        let script = output(&["completions", shell]);
        assert!(commands().iter().all(|command| script.contains(command)), "{shell}");
    }
    Pgwake::spawn(&["completions", "dos"]).finish().expect(2, &["possible values"]);
}
