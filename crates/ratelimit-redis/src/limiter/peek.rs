//! Reads several accounts at once.

use futures_util::future::try_join_all;

use super::{Limiter, adjust::PEEK};
use crate::{
    Check, Error, Usage, check,
    store::op::{Failure, Overridden, Queries, Query},
};

impl Limiter {
    /// [Peeks](Self::peek) at up to 10,000 limits and uids in one round trip, and gives their
    /// usages in the order of the checks. It spends nothing, whatever their costs.
    ///
    /// Checks of the same limit and uid count as one.
    ///
    /// ```
    /// # use ratelimit_redis::{Check, Limit, Limiter, Quota};
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let limiter = Limiter::memory();
    /// let sms = Limit::new("sms", Quota::per_day(10));
    /// limiter.check(&sms, "ada").await?.into_result()?;
    ///
    /// let team = ["ada", "grace"].map(|member| Check::new(&sms, member));
    /// let usages = limiter.peek_all(team).await?;
    /// assert_eq!([usages[0].used(), usages[1].used()], [Some(1), Some(0)]);
    /// # Ok(()) }
    /// ```
    pub fn peek_all<'a, C: IntoIterator<Item = Check<'a>>>(
        &'a self,
        checks: C,
    ) -> impl Future<Output = Result<Vec<Usage>, Error>> + Send + use<'a, C> {
        // Collected now, so that the future is `Send` whatever the iterator is.
        let checks: Vec<_> = checks.into_iter().map(|check| check.cost(0)).collect();
        async move {
            let (mut peeks, mut all) = (Queries::new(), Vec::new());
            for Query { mut op, .. } in check::takes(&checks, &self.0.digester)? {
                op.action = PEEK;
                let op = self.overridden(op).await;
                if op.overridden == Overridden::Unlimited {
                    all.push(Usage::unlimited(op));
                } else {
                    self.send_owed(&op);
                    peeks.push(op.into());
                }
            }
            let (usages, failed) = self.fall_back(self.read_all(peeks).await?);
            if let Some(error) = failed.iter().find_map(Query::error) {
                return Err(error);
            }
            all.extend(usages.into_iter().map(Usage::into_peek));
            all.sort_by_key(|usage| usage.op.position);
            Ok(all)
        }
    }

    async fn read_all(&self, mut peeks: Queries) -> Result<Queries, Error> {
        let store = &self.0.store;
        if !peeks.is_empty() && store.redis().is_some_and(|redis| redis.is_one_call(&peeks)) {
            peeks = store.apply(peeks).await?;
            if peeks
                .iter()
                .all(|peek| peek.answer != Err(Failure::CrossShard))
            {
                return Ok(peeks);
            }
        }
        // Peeks need not be decided together, so every shard is asked at once.
        peeks.sort_by_key(|peek| peek.op.uid.0);
        let by_uid = peeks.chunk_by(|a, b| a.op.uid == b.op.uid);
        let replies = try_join_all(by_uid.map(|peeks| store.apply(peeks.into()))).await?;
        let mut answered: Queries = replies.into_iter().flatten().collect();
        answered.sort_by_key(|peek| peek.op.position);
        Ok(answered)
    }
}
