//! A running `haldane ui`.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use super::{Process, run};

pub struct Ui {
    /// Its first line of output.
    pub link: String,
    pub process: Process,
}

impl Ui {
    /// `command` is `haldane ui` with its flags.
    pub fn start(command: &mut Command) -> Self {
        let mut process = Process(command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
        let link = BufReader::new(process.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { link, process }
    }

    /// The link to another page, whose path has no leading slash.
    pub fn url(&self, path: &str) -> String {
        self.link.replace("/?", &format!("/{path}?"))
    }
}

/// The status, and the headers and the body, that curl gets with these flags.
pub fn fetch(url: &str, flags: &[&str]) -> (u16, String) {
    let reply = run(Command::new("curl").args(["-sSi", "--noproxy", "*", url]).args(flags), "").ok();
    (reply.split(' ').nth(1).unwrap().parse().unwrap(), reply)
}
