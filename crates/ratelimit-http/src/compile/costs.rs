use foldhash::HashMap;
use ratelimit_redis::internal::checked_amount;

use super::PolicyError;
use crate::{
    RequestInfo, Rule,
    route::{Match, RouteMap},
    rule::Cost,
};

/// What each request costs under one rule.
pub(crate) struct Costs {
    by_route: RouteMap<Entry>,
    otherwise: Cost,
}

#[derive(Clone, Copy)]
struct Entry {
    /// The most specific is lowest.
    rank: usize,
    cost: u64,
    /// Whether it has a path, and a request might cost more without it.
    is_discount: bool,
}

impl Costs {
    pub(super) fn new(rule: &Rule) -> Result<Self, PolicyError> {
        if let Cost::Fixed(cost) = rule.cost {
            check_cost(cost)?;
        }
        let mut entries = Vec::new();
        for (text, cost) in &rule.route_costs {
            let route = super::route("cost", text)?;
            check_cost(*cost).map_err(|error| error.at(text))?;
            entries.push((route, text, *cost));
        }
        let mut shapes = HashMap::default();
        for (route, text, _) in &entries {
            if let Some(earlier) = shapes.insert(route.shape(), text) {
                let message = format!("{earlier:?} and {text:?} set the same cost twice; keep one");
                return Err(PolicyError::new("cost", message).at(text));
            }
        }
        entries.sort_by_cached_key(|(route, ..)| route.generality());
        let mut highest = match rule.cost {
            Cost::Fixed(cost) => cost,
            Cost::Computed(_) => u64::MAX,
        };
        let ranked = entries.into_iter().enumerate().rev();
        let by_route = RouteMap::new(ranked.map(|(rank, (route, _, cost))| {
            let is_discount = (cost == 0 || cost < highest) && route.template().is_some();
            highest = highest.max(cost);
            (
                route,
                Entry {
                    rank,
                    cost,
                    is_discount,
                },
            )
        }));
        Ok(Self {
            by_route,
            otherwise: rule.cost.clone(),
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
        cost.max(match &self.otherwise {
            Cost::Fixed(cost) => Some(*cost),
            Cost::Computed(cost) => unless_free(cost(request)),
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
        match self.otherwise {
            Cost::Fixed(cost) => cost,
            Cost::Computed(_) => 1,
        }
    }
}

fn check_cost(cost: u64) -> Result<(), PolicyError> {
    checked_amount("cost", cost).map_err(|error| PolicyError::new("cost", error))?;
    Ok(())
}
