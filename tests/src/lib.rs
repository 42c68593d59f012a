//! Compiles the Rust blocks of the manual as doctests.

macro_rules! pages {
    ($($module:ident: $path:literal,)+) => {$(
        #[cfg(doctest)]
        #[doc = include_str!(concat!("../../", $path))]
        mod $module {}
    )+};
}

pages! {
    architecture: "docs/architecture.md",
    changelog: "CHANGELOG.md",
    clients: "docs/clients.md",
    command: "docs/command.md",
    contributing: "CONTRIBUTING.md",
    deploying: "docs/deploying.md",
    handlers: "docs/handlers.md",
    migrating: "docs/migrating.md",
    on_call: "docs/on-call.md",
    performance: "docs/performance.md",
    plans: "docs/plans.md",
    policy_file: "docs/policy-file.md",
    readme: "README.md",
    replay: "docs/replay.md",
    rules: "docs/rules.md",
    start: "docs/start.md",
}
