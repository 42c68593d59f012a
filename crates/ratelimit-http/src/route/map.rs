use foldhash::HashMap;
use smallvec::{SmallVec, smallvec};

use super::{
    Match, Target,
    template::{Route, Segment},
};
use crate::test_request::TestRequest;

/// Finds all the routes that a request matches, at a cost that the others do not add to.
///
/// It errs toward a match: segments are decoded and spare slashes are ignored, so that every
/// spelling that can reach a handler meets that handler's rules.
#[derive(Default)]
pub(crate) struct RouteMap<T> {
    /// A trie of segments. The root is first, unless there are no routes.
    nodes: Vec<Node<T>>,
}

#[derive(Default)]
struct Node<T> {
    literals: HashMap<Box<[u8]>, usize>,
    parameter: Option<usize>,
    /// The routes that end here.
    ends: ByMethod<T>,
    /// The routes that take whatever follows.
    rests: ByMethod<T>,
}

/// Groups of routes. Those in one group have the same method.
#[derive(Default)]
struct ByMethod<T>(Vec<Vec<(Route, T)>>);

type Nodes = SmallVec<[usize; 4]>;

impl<T: Default> RouteMap<T> {
    pub(crate) fn insert(&mut self, route: Route, value: T) {
        if self.nodes.is_empty() {
            self.nodes.push(Node::default());
        }
        let mut at = 0;
        for segment in &route.segments {
            let fresh = self.nodes.len();
            let node = &mut self.nodes[at];
            at = match segment {
                Segment::Empty => continue,
                Segment::Rest(_) => return node.rests.insert(route, value),
                Segment::Parameter(_) => *node.parameter.get_or_insert(fresh),
                Segment::Literal { decoded, .. } => {
                    *node.literals.entry(decoded.clone()).or_insert(fresh)
                }
            };
            if at == fresh {
                self.nodes.push(Node::default());
            }
        }
        self.nodes[at].ends.insert(route, value);
    }

    /// Calls `found` for each route that matches the whole path, and then for each that matches it
    /// without its prefix.
    #[inline]
    pub(crate) fn for_each_match<'m>(
        &'m self,
        target: &Target<'_>,
        mut found: impl FnMut(Match<'m>, &'m T),
    ) {
        if !self.nodes.is_empty() {
            self.walk(target, false, &mut found);
            self.walk(target, true, &mut found);
        }
    }

    fn walk<'m>(
        &'m self,
        target: &Target<'_>,
        is_nested: bool,
        found: &mut impl FnMut(Match<'m>, &'m T),
    ) {
        let Some(segments) = target.segments(is_nested) else {
            return;
        };
        let (mut reached, mut passed): (Nodes, Nodes) = (smallvec![0], Nodes::new());
        for (index, segment) in segments.iter().enumerate() {
            // An empty segment may be a spare slash, or, unless it is last, a parameter's value.
            let may_be_value = !segment.is_empty() || index + 1 < segments.len();
            let mut next = Nodes::new();
            for &at in &reached {
                let node = &self.nodes[at];
                if !node.rests.0.is_empty() {
                    add(&mut passed, Some(at));
                }
                let literal = if segment.is_empty() {
                    Some(at)
                } else {
                    node.literals.get(&**segment).copied()
                };
                add(&mut next, literal);
                add(&mut next, node.parameter.filter(|_| may_be_value));
            }
            reached = next;
        }
        let ends = reached.iter().map(|&at| &self.nodes[at].ends);
        let rests = passed.iter().map(|&at| &self.nodes[at].rests);
        for (route, value) in ends.chain(rests).flat_map(|set| set.covering(target)) {
            found(Match { route, is_nested }, value);
        }
    }

    /// Whether the request is one of these routes in its ordinary spelling.
    #[inline]
    pub(crate) fn matches_strictly(&self, target: &Target<'_>) -> bool {
        let mut matches = false;
        self.for_each_match(target, |found, _| matches |= target.spells(found));
        matches
    }

    /// Whether one of these routes takes every request that is `route` in its ordinary spelling.
    pub(crate) fn includes(&self, route: &Route) -> bool {
        // A parameter's own text, such as `{id}`, matches a parameter and no literal.
        let path = route.example_path();
        let example = TestRequest::new(route.method.unwrap_or_default(), &path);
        let target = Target::new(&example);
        let mut includes = false;
        self.for_each_match(&target, |Match { route: own, .. }, _| {
            includes |= own.is_spelled_by(&path) && (own.has_rest() || !route.has_rest());
        });
        includes
    }
}

fn add(nodes: &mut Nodes, node: Option<usize>) {
    nodes.extend(node.filter(|node| !nodes.contains(node)));
}

impl<T> ByMethod<T> {
    fn insert(&mut self, route: Route, value: T) {
        let mut groups = self.0.iter_mut();
        match groups.find(|group| group[0].0.method == route.method) {
            Some(group) => group.push((route, value)),
            None => self.0.push(vec![(route, value)]),
        }
    }

    fn covering(&self, target: &Target<'_>) -> impl Iterator<Item = &(Route, T)> {
        let groups = self.0.iter();
        groups
            .filter(|group| target.has_method(group[0].0.method))
            .flatten()
    }
}
