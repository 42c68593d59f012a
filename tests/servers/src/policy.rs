/// A policy's text, with what a server needs and most tests are not about: a prefix, and that there is no
/// proxy. It leaves either as it is if the policy has it.
pub fn complete_policy(policy: &str) -> String {
    let add = |policy: String, table: &str, line: &str| match policy.split_once(table) {
        Some((before, after)) => format!("{before}{table}\n{line}{after}"),
        None => format!("{policy}\n{table}\n{line}\n"),
    };
    let mut policy = policy.to_owned();
    if !policy.split_whitespace().any(|word| word == "prefix") {
        policy = add(policy, "[store]", "prefix = \"ratelimit\"");
    }
    if !policy.contains("trusted_") {
        policy = add(policy, "[http]", "trusted_hops = 0");
    }
    policy
}
