//! Lists the tests that start a server, so that `.ci/run` can repeat just those on other versions.

use std::fs::File;
use std::io::Write;
use std::{env, thread};

/// Adds the calling test's name to the file that `REDIS_TESTS_FILE` names, if it is set.
pub(crate) fn note_test() {
    // A test's thread has the test's path for its name, which a runtime's workers do not.
    let is_path = |name: &&str| {
        name.chars()
            .all(|c| c.is_alphanumeric() || "_:".contains(c))
    };
    let thread = thread::current();
    let test = thread.name().filter(is_path).expect(
        "a server was started on a thread that is not named for its test, which would then run on \
         only one version; start it on the test's own thread, or give this thread the test's name",
    );
    if let Some(path) = env::var_os("REDIS_TESTS_FILE") {
        let file = File::options().append(true).create(true).open(path);
        // In one write, since other tests append too.
        file.and_then(|mut file| file.write_all(format!("{test}\n").as_bytes()))
            .expect("REDIS_TESTS_FILE to be writable");
    }
}
