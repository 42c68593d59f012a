//! Finds the rules that may apply to a request, without looking at the others.
//!
//! The index is a tree. Each edge is a `when` condition, and a rule sits at the end of the path that
//! its conditions spell. A request follows only the edges that it meets, with one lookup for each
//! source at a node, and matches the routes of the nodes that it reaches.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use ipnet::IpNet;
use smallvec::SmallVec;

use super::conditions::{Accepted, CompiledCondition};
use crate::{
    RequestInfo,
    route::{Match, Route, RouteMap},
    uid::{Context, Source},
};

/// This bounds the recursion. A rule's further conditions are tested once it is found.
const MAX_DEPTH: usize = 16;

/// One of a rule's routes. For one rule, the more specific sorts first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RuleRoute {
    pub(crate) rule: usize,
    rank: usize,
}

#[derive(Default)]
pub(crate) struct RuleIndex {
    /// The rules that have no routes.
    unrouted: Vec<usize>,
    routed: RouteMap<RuleRoute>,
    /// By the spelling of their source.
    edges: BTreeMap<String, (Source, Edges)>,
}

/// A node's edges that test one source. Each number is a position in `children`.
#[derive(Default)]
struct Edges {
    children: Vec<RuleIndex>,
    /// Rules with equal conditions share a child.
    by_condition: HashMap<Accepted, usize>,
    if_present: Option<usize>,
    by_value: HashMap<Vec<u8>, Vec<usize>>,
    by_range: HashMap<IpNet, Vec<usize>>,
    /// Those of the keys of `by_range`.
    prefix_lengths: BTreeSet<u8>,
}

impl RuleIndex {
    pub(super) fn insert(
        &mut self,
        rule: usize,
        all: &[CompiledCondition],
        mut routes: Vec<Route>,
    ) {
        let mut path = Vec::from_iter(all.iter().filter(|one| is_indexed(one)));
        path.sort_by_cached_key(|condition| condition.source.to_string());
        let mut node = self;
        for condition in path.into_iter().take(MAX_DEPTH) {
            let entry = node.edges.entry(condition.source.to_string());
            let (_, edges) = entry.or_insert_with(|| (condition.source.clone(), Edges::default()));
            node = edges.child(&condition.accepted);
        }
        if routes.is_empty() {
            node.unrouted.push(rule);
        }
        routes.sort_by_cached_key(Route::generality);
        for (rank, route) in routes.into_iter().enumerate() {
            node.routed.insert(route, RuleRoute { rule, rank });
        }
    }

    /// Calls `found` for each route that matches, and for each rule with no routes, in no particular
    /// order. The caller still has to test the rule's conditions, since not all are in the index.
    #[inline]
    pub(crate) fn for_each_candidate<'a>(
        &'a self,
        request: &RequestInfo<'_>,
        mut found: impl FnMut(RuleRoute, Option<Match<'a>>),
    ) {
        self.visit(request, &mut found);
    }

    fn visit<'a>(
        &'a self,
        request: &RequestInfo<'_>,
        found: &mut impl FnMut(RuleRoute, Option<Match<'a>>),
    ) {
        for &rule in &self.unrouted {
            found(RuleRoute { rule, rank: 0 }, None);
        }
        (self.routed).for_each_match(&request.target, |route, &rule| found(rule, Some(route)));
        for (source, edges) in self.edges.values() {
            for child in edges.follow(source, request) {
                edges.children[child].visit(request, found);
            }
        }
    }
}

impl Edges {
    fn child(&mut self, accepted: &Accepted) -> &mut RuleIndex {
        let new = self.children.len();
        let child = *self.by_condition.entry(accepted.clone()).or_insert(new);
        if child == new {
            self.children.push(RuleIndex::default());
            match accepted {
                Accepted::Any => self.if_present = Some(new),
                Accepted::Values(values) => values.iter().for_each(|value| {
                    self.by_value.entry(value.clone()).or_default().push(new);
                }),
                Accepted::Ranges(ranges) => ranges.iter().for_each(|range| {
                    self.by_range.entry(range).or_default().push(new);
                    self.prefix_lengths.insert(range.prefix_len());
                }),
            }
        }
        &mut self.children[child]
    }

    /// The children whose condition the request meets, each once.
    fn follow(&self, source: &Source, request: &RequestInfo<'_>) -> SmallVec<[usize; 4]> {
        let (mut children, route) = (SmallVec::new(), None);
        source.for_each_value(&Context { request, route }, |value| {
            children.extend(self.if_present.filter(|_| !value.is_empty()));
            children.extend(self.by_value.get(value).into_iter().flatten().copied());
        });
        for &length in &self.prefix_lengths {
            // These differ for a NAT64 address, which ranges of either family can hold.
            let forms = request.address().into_iter().chain(request.client_ip());
            let ranges = forms.flat_map(|ip| IpNet::new(ip, length));
            let met = ranges.filter_map(|range| self.by_range.get(&range.trunc()));
            children.extend(met.flatten().copied());
        }
        children.sort_unstable();
        children.dedup();
        children
    }
}

/// A closure, or a value that depends on the rule's own route, cannot be shared between rules.
fn is_indexed(condition: &CompiledCondition) -> bool {
    let source = &condition.source;
    !condition.is_unless && !matches!(source, Source::Custom(_) | Source::Path(_) | Source::Route)
}
