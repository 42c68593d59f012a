use foldhash::HashMap;
use ratelimit_redis::internal::checked_amount;

use super::PolicyError;
use crate::{
    RequestInfo,
    route::{Match, RouteMap},
    settings::{RequestFn, RuleSettings},
};

/// What each request costs under one rule.
pub(crate) struct Costs {
    by_route: RouteMap<Entry>,
    computed: Option<RequestFn<u64>>,
    fixed: u64,
}

#[derive(Clone, Copy, Default)]
struct Entry {
    /// The most specific is lowest.
    rank: usize,
    cost: u64,
    /// Whether it has a path, and a request might cost more without it.
    is_discount: bool,
}

impl Costs {
    pub(super) fn new(rule: &RuleSettings) -> Result<Self, PolicyError> {
        let checked = |cost| checked_amount("cost", cost).map_err(|e| PolicyError::new("cost", e));
        let (mut entries, mut shapes) = (Vec::new(), HashMap::default());
        for (text, cost) in &rule.route_costs {
            let route = super::route("cost", text)?;
            if let Some(earlier) = shapes.insert(route.shape(), text) {
                let message = format!("{earlier:?} and {text:?} set the same cost twice; keep one");
                return Err(PolicyError::new("cost", message).at(text));
            }
            entries.push((route, checked(*cost).map_err(|error| error.at(text))?));
        }
        entries.sort_by_cached_key(|(route, _)| route.generality());
        let mut by_route = RouteMap::default();
        let mut highest = rule.cost_with.as_ref().map_or(rule.cost, |_| u64::MAX);
        for (rank, (route, cost)) in entries.into_iter().enumerate().rev() {
            let entry = Entry {
                rank,
                cost,
                is_discount: (cost == 0 || cost < highest) && route.template().is_some(),
            };
            by_route.insert(route, entry);
            highest = highest.max(cost);
        }
        Ok(Self {
            by_route,
            computed: rule.cost_with.clone(),
            fixed: checked(rule.cost)?,
        })
    }

    /// An unusual spelling of an entry's path may reach another handler, so it can raise the cost
    /// but not lower it. A free request has none: only the rule's fixed cost of 0 is one that is
    /// settled afterwards.
    #[inline]
    pub(crate) fn of(&self, request: &RequestInfo<'_>) -> Option<u64> {
        let unless_free = |cost: u64| (cost > 0).then_some(cost);
        let (mut cost, mut from_rank) = (None, 0);
        while let Some((route, entry)) = self.most_specific(request, from_rank) {
            cost = cost.max(unless_free(entry.cost));
            if !entry.is_discount || request.target.spells(route) {
                return cost;
            }
            from_rank = entry.rank + 1;
        }
        cost.max(match &self.computed {
            None => Some(self.fixed),
            Some(cost) => unless_free(cost(request)),
        })
    }

    fn most_specific(
        &self,
        request: &RequestInfo<'_>,
        from_rank: usize,
    ) -> Option<(Match<'_>, Entry)> {
        let mut best: Option<(Match<'_>, Entry)> = None;
        self.by_route
            .for_each_match(&request.target, |route, &entry| {
                if entry.rank >= from_rank && best.is_none_or(|(_, best)| entry.rank < best.rank) {
                    best = Some((route, entry));
                }
            });
        best
    }

    /// The cost where there is no request to look at.
    pub(crate) fn fixed(&self) -> u64 {
        self.fixed
    }
}
