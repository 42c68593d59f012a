//! The clock steps back, as Redis's can in a failover.

use super::rig::*;
use crate::{Ban, Quota, Verdict};

const HOUR: f64 = 3_600.0;

on_both_stores! {
    async fn refill_goes_on_from_the_new_time_and_one_more_quota_passes(rig) {
        for limit in each_rate(5) {
            assert_eq!(rig.at(HOUR).admitted(&limit, 5).await, 5);
            assert_eq!(rig.at(0.0).admitted(&limit, 9).await, 5, "{limit:?}");
            let wait = rig.check(&limit).await.retry_after().unwrap();
            assert!(wait <= secs(72), "{limit:?} {wait:?}");
            assert!(rig.advance(wait).check(&limit).await.is_allowed(), "{limit:?}");
        }
    }

    async fn a_small_step_mints_nothing(rig) {
        let month = limit(Quota::token_bucket(5, secs(30 * 86_400)));
        for (limit, step) in each_rate(5).into_iter().map(|limit| (limit, 1.0)).chain([(month, HOUR)]) {
            assert_eq!(rig.at(HOUR).admitted(&limit, 4).await, 4);
            assert_eq!(rig.at(HOUR - step).admitted(&limit, 4).await, 1, "{limit:?}");
        }
    }

    async fn a_ban_does_not_grow_by_the_step(rig) {
        let api = limit(Quota::per_minute(5)).ban(Ban::lasting(secs(60)));
        rig.at(HOUR).limiter.ban(&api, UID).await.unwrap();
        assert_eq!(rig.at(0.0).check(&api).await.verdict(), Verdict::Banned { wait: secs(60) });
        assert!(rig.at(60.0).check(&api).await.is_allowed());
    }

    async fn a_refusal_from_before_the_step_does_not_count_for_an_hour(rig) {
        let api = limit(Quota::per_minute(1)).ban(Ban::lasting(secs(600)).after(2, secs(10)));
        assert_eq!(rig.at(HOUR).admitted(&api, 2).await, 1);
        assert_eq!(rig.at(30.0).admitted(&api, 1).await, 1);
        assert_eq!(rig.check(&api).await.verdict(), later(secs(60)));
    }

    async fn a_pause_does_not_grow_by_the_step(rig) {
        let api = limit(Quota::per_minute(5)).max_wait(millis(1));
        rig.at(HOUR).limiter.pause(&api, UID, secs(5)).await.unwrap();
        assert_eq!(rig.at(HOUR - 1.0).check(&api).await.verdict(), later(secs(6)));
        assert!(rig.at(0.0).check(&api).await.is_allowed());
        assert!(rig.at(HOUR).check(&api).await.is_allowed());
    }
}
