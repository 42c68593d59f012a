//! Compiles the Rust blocks of the manual as doctests.

macro_rules! pages {
    ($($module:ident: $path:literal,)+) => {$(
        #[cfg(doctest)]
        #[doc = include_str!(concat!("../../", $path))]
        mod $module {}
    )+};
}

pages! {
    algorithms: "docs/algorithms.md",
    architecture: "docs/architecture.md",
    clients: "docs/clients.md",
    command: "docs/command.md",
    concepts: "docs/concepts.md",
    handlers: "docs/handlers.md",
    incidents: "docs/incidents.md",
    layers: "docs/layers.md",
    logs: "docs/logs.md",
    migrating: "docs/migrating.md",
    monitoring: "docs/monitoring.md",
    operations: "docs/operations.md",
    overrides: "docs/overrides.md",
    performance: "docs/performance.md",
    plans: "docs/plans.md",
    policy_file: "docs/policy-file.md",
    readme: "README.md",
    changelog: "CHANGELOG.md",
    recipes: "docs/recipes.md",
    redis: "docs/redis.md",
    replay: "docs/replay.md",
    responses: "docs/responses.md",
    rules: "docs/rules.md",
    testing: "docs/testing.md",
    tolerance: "docs/tolerance.md",
    waiting: "docs/waiting.md",
}
