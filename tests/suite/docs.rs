//! The manual's Rust blocks are doctests of this package; these tests keep that complete.

use std::{fs, path::Path};

use tower_ratelimit_redis::{Gate, Policy};

/// Each page's path from the root of the repository, and its text.
fn pages() -> Vec<(String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let files_in = |directory: &'static str| {
        let entries = fs::read_dir(root.join(directory)).unwrap();
        entries.map(move |entry| format!("{directory}{}", entry.unwrap().file_name().display()))
    };
    files_in("")
        .filter(|page| page.ends_with(".md"))
        .chain(files_in("docs/").filter(|page| page.ends_with(".md")))
        .map(|page| (page.clone(), fs::read_to_string(root.join(page)).unwrap()))
        .collect()
}

/// Each fenced block's info string and text.
fn blocks(page: &str) -> Vec<(&str, String)> {
    let is_fence = |line: &&str| line.trim_start().starts_with("```");
    let mut lines = page.lines();
    let mut blocks = Vec::new();
    while let Some(fence) = lines.find(is_fence) {
        let text: Vec<_> = lines.by_ref().take_while(|line| !is_fence(line)).collect();
        blocks.push((fence.trim().trim_start_matches('`'), text.join("\n")));
    }
    blocks
}

#[test]
fn every_page_is_a_doctest() {
    let listed = include_str!("../src/lib.rs");
    for (page, _) in pages() {
        assert!(
            listed.contains(&format!("\"{page}\"")),
            "add {page} to tests/src/lib.rs"
        );
    }
}

#[test]
fn no_rust_block_is_ignored() {
    for (page, text) in pages() {
        let ignored = blocks(&text)
            .into_iter()
            .find(|(info, _)| info.contains("ignore"));
        assert_eq!(
            ignored, None,
            "{page}: mark it no_run, so that it is compiled"
        );
    }
}

#[test]
fn every_policy_block_is_a_valid_policy() {
    let mut checked = 0;
    for (page, text) in pages() {
        for (info, block) in blocks(&text) {
            let is_policy = ["[[rule]]", "[store]", "[http]"]
                .iter()
                .any(|table| block.contains(table));
            if info == "toml" && is_policy {
                // A block that shows only some rules leaves the proxies to the rest of its file.
                let is_whole = block.contains("[store]") || block.contains("[http]");
                let gate = block.parse().and_then(|policy: Policy| {
                    let limiter = policy.store().memory()?;
                    Gate::new(
                        limiter,
                        if is_whole {
                            policy
                        } else {
                            policy.trusted_hops(0)
                        },
                    )
                });
                gate.unwrap_or_else(|error| panic!("{page}: {error}\n{block}"));
                checked += 1;
            }
        }
    }
    assert!(checked > 0, "the manual shows no policy");
}

/// A page's lines outside its fenced blocks.
fn prose(page: &str) -> impl Iterator<Item = &str> {
    let mut is_fenced = false;
    page.lines().filter(move |line| {
        let is_fence = line.trim_start().starts_with("```");
        is_fenced ^= is_fence;
        !is_fenced && !is_fence
    })
}

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let title = heading.trim_start_matches('#').trim().to_lowercase();
    let kept = |c: &char| c.is_alphanumeric() || matches!(c, ' ' | '-' | '_');
    let title: String = title.chars().filter(kept).collect();
    title.replace(' ', "-")
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let mut broken = Vec::new();
    for (page, text) in pages() {
        let own = root.join(&page);
        let links = prose(&text).flat_map(|line| line.split("](").skip(1));
        let targets = links.filter_map(|rest| Some(rest.split_once(')')?.0));
        for target in targets.filter(|target| !target.contains("://")) {
            let (file, fragment) = target.split_once('#').unwrap_or((target, ""));
            let path = match file {
                "" => own.clone(),
                _ => own.parent().unwrap().join(file),
            };
            let has_heading = || {
                let text = fs::read_to_string(&path).unwrap();
                prose(&text).any(|line| line.starts_with('#') && anchor(line) == fragment)
            };
            if !path.exists() || !(fragment.is_empty() || has_heading()) {
                broken.push(format!("{page}: {target}"));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_links_to_every_page() {
    let readme = include_str!("../../README.md");
    for (page, _) in pages().iter().filter(|(page, _)| page != "README.md") {
        assert!(readme.contains(&format!("({page})")), "link to {page}");
    }
}
