//! Finds the rules that may apply to a request, without looking at the others.
//!
//! The index is a tree. Each edge is a `when` condition, and a rule sits at the end of the path that
//! its conditions spell. A request follows only the edges that it meets, with one lookup for each
//! source at a node, and matches the routes of the nodes that it reaches.

use std::collections::BTreeSet;

use foldhash::HashMap;
use ipnet::IpNet;
use smallvec::{SmallVec, smallvec};

use super::conditions::{Accepted, CompiledCondition};
use crate::{
    RequestInfo,
    condition::Effect,
    route::{Match, Route, RouteMap},
    uid::{Context, Source},
};

/// One of a rule's routes. For one rule, the more specific sorts first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RuleRoute {
    pub(crate) rule: usize,
    rank: usize,
}

/// A position in [`RuleIndex::nodes`].
type NodeId = usize;
type NodeIds = SmallVec<[NodeId; 4]>;

const ROOT: NodeId = 0;

pub(crate) struct RuleIndex {
    nodes: Vec<Node>,
}

struct Node {
    /// The rules that have no routes.
    unrouted: Vec<usize>,
    routed: RouteMap<RuleRoute>,
    edges: Vec<Edges>,
}

/// A node's edges that test one source.
struct Edges {
    source: Source,
    if_present: Option<NodeId>,
    by_value: HashMap<Vec<u8>, Vec<NodeId>>,
    by_range: HashMap<IpNet, Vec<NodeId>>,
    /// Those of the keys of `by_range`.
    prefix_lengths: BTreeSet<u8>,
}

impl RuleIndex {
    /// Calls `found` for each route that matches, and for each rule with no routes, in no particular
    /// order. The caller still has to test the rule's conditions, since not all are in the index.
    pub(crate) fn for_each_candidate<'a>(
        &'a self,
        request: &RequestInfo<'_>,
        mut found: impl FnMut(RuleRoute, Option<Match<'a>>),
    ) {
        let mut pending: NodeIds = smallvec![ROOT];
        while let Some(id) = pending.pop() {
            let node = &self.nodes[id];
            for &rule in &node.unrouted {
                found(RuleRoute { rule, rank: 0 }, None);
            }
            node.routed
                .for_each_match(&request.target, |route, &rule| found(rule, Some(route)));
            for edges in &node.edges {
                pending.extend(edges.follow(request));
            }
        }
    }
}

impl Node {
    fn new() -> Self {
        Self {
            unrouted: Vec::new(),
            routed: RouteMap::new([]),
            edges: Vec::new(),
        }
    }
}

impl Edges {
    fn new(source: Source) -> Self {
        Self {
            source,
            if_present: None,
            by_value: HashMap::default(),
            by_range: HashMap::default(),
            prefix_lengths: BTreeSet::new(),
        }
    }

    fn insert(&mut self, accepted: &Accepted, child: NodeId) {
        match accepted {
            Accepted::Any => self.if_present = Some(child),
            Accepted::Values(values) => {
                for value in values {
                    self.by_value.entry(value.clone()).or_default().push(child);
                }
            }
            Accepted::Ranges(ranges) => {
                for range in ranges.iter() {
                    self.by_range.entry(range).or_default().push(child);
                    self.prefix_lengths.insert(range.prefix_len());
                }
            }
        }
    }

    /// The children whose condition the request meets, each once.
    fn follow(&self, request: &RequestInfo<'_>) -> NodeIds {
        let mut children = NodeIds::new();
        let context = Context {
            request,
            route: None,
        };
        self.source.for_each_value(&context, |value| {
            children.extend(self.if_present.filter(|_| !value.is_empty()));
            children.extend(self.by_value.get(value).into_iter().flatten().copied());
        });
        for &length in &self.prefix_lengths {
            // These differ for a NAT64 address, which ranges of either family can hold.
            let forms = [request.address(), request.client_ip()]
                .into_iter()
                .flatten();
            let ranges = forms.flat_map(|ip| IpNet::new(ip, length));
            children.extend(
                ranges
                    .filter_map(|range| self.by_range.get(&range.trunc()))
                    .flatten()
                    .copied(),
            );
        }
        children.sort_unstable();
        children.dedup();
        children
    }
}

/// Lets rules with equal conditions share their edges.
pub(super) struct RuleIndexBuilder {
    nodes: Vec<Node>,
    /// The position in [`Node::edges`] of a source, by its spelling.
    positions: HashMap<(NodeId, String), usize>,
    children: HashMap<(NodeId, usize, Accepted), NodeId>,
}

impl RuleIndexBuilder {
    pub(super) fn new() -> Self {
        Self {
            nodes: vec![Node::new()],
            positions: HashMap::default(),
            children: HashMap::default(),
        }
    }

    pub(super) fn insert(
        &mut self,
        rule: usize,
        conditions: &[CompiledCondition],
        mut routes: Vec<Route>,
    ) {
        let mut path: Vec<_> = conditions.iter().filter(|one| is_indexed(one)).collect();
        path.sort_by_cached_key(|condition| condition.source.to_string());
        let id = path
            .into_iter()
            .fold(ROOT, |parent, condition| self.child(parent, condition));
        let node = &mut self.nodes[id];
        if routes.is_empty() {
            node.unrouted.push(rule);
        }
        routes.sort_by_cached_key(Route::generality);
        for (rank, route) in routes.into_iter().enumerate() {
            node.routed.insert(route, RuleRoute { rule, rank });
        }
    }

    fn child(&mut self, parent: NodeId, condition: &CompiledCondition) -> NodeId {
        let (source, accepted) = (&condition.source, &condition.accepted);
        let new_id = self.nodes.len();
        let edges = &mut self.nodes[parent].edges;
        let position = *self
            .positions
            .entry((parent, source.to_string()))
            .or_insert_with(|| {
                edges.push(Edges::new(source.clone()));
                edges.len() - 1
            });
        let id = *self
            .children
            .entry((parent, position, accepted.clone()))
            .or_insert(new_id);
        if id == new_id {
            edges[position].insert(accepted, id);
            self.nodes.push(Node::new());
        }
        id
    }

    pub(super) fn build(self) -> RuleIndex {
        RuleIndex { nodes: self.nodes }
    }
}

/// A closure, or a value that depends on the rule's own route, cannot be shared between rules.
fn is_indexed(condition: &CompiledCondition) -> bool {
    condition.effect == Effect::When
        && !matches!(
            condition.source,
            Source::Custom(_) | Source::Path(_) | Source::Route
        )
}
