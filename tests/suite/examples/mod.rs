//! Runs each example as its own process, as its opening comment suggests and as a client that varies
//! what it sends.

/// The command that runs an example in memory, on a free port.
macro_rules! example {
    ($name:literal) => {
        std::process::Command::new(env!(concat!("CARGO_BIN_EXE_tested-", $name)))
            .env("PORT", "0")
            .env_remove("REDIS_URL")
    };
}

mod basic;
mod chat;
mod flash_sale;
mod llm_gateway;
mod login;
mod outbound;
mod policy_file;
mod saas_tiers;
mod tonic;

use std::{fs, path::Path, process::Command};

use crate::harness::{Process, Request};

fn start_in_memory(command: &mut Command) -> Process {
    let process = Process::start(command);
    assert!(process.greeting.contains("counting in memory"));
    process
}

/// The headers with which a client claims to be somebody else, a new one for each `number`.
fn false_identity(number: u8) -> [(&'static str, String); 7] {
    [
        ("x-forwarded-for", format!("198.51.100.{number}")),
        ("x-real-ip", format!("198.51.100.{number}")),
        ("forwarded", format!("for=198.51.100.{number}")),
        ("user-agent", format!("agent/{number}")),
        ("authorization", format!("Bearer made-up-{number}")),
        ("x-api-key", format!("made-up-{number}")),
        ("x-session", format!("made-up-{number}")),
    ]
}

/// Sends a request `times` times, each with another [`false_identity`] after its own headers.
async fn varied_statuses(request: Request, times: u8) -> Vec<u16> {
    let mut statuses = Vec::new();
    for number in 0..times {
        let headers = false_identity(number).into_iter();
        let varied = headers.fold(request.clone(), |request, (name, value)| {
            request.header(name, value)
        });
        statuses.push(varied.status().await);
    }
    statuses
}

/// Asks for a code under three spellings of one number.
async fn statuses_for_one_phone(server: &Process) -> [u16; 3] {
    let code = async |phone| server.post(&format!("/codes/{phone}")).status().await;
    [code("555").await, code("+555").await, code("00555").await]
}

#[test]
fn every_example_is_tested() {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = fs::read_dir(package.join("suite/examples")).unwrap();
    let tests: String = files
        .map(|file| fs::read_to_string(file.unwrap().path()).unwrap())
        .collect();
    for entry in fs::read_dir(package.join("../examples")).unwrap() {
        let call = format!("example!({:?})", entry.unwrap().file_name());
        assert!(tests.contains(&call), "no {call}");
    }
}
