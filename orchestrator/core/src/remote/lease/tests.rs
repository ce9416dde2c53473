use std::rc::Rc;

use super::*;

#[track_caller]
fn claim<Guard: Default>(lease: &mut Lease<Guard>, delivery: u64) -> Epoch {
    match lease.claim(format!("w{delivery}"), delivery) {
        Claim::Granted(epoch) => epoch,
        other => panic!("{other:?}"),
    }
}

fn pass<Guard: Default>(lease: &mut Lease<Guard>, ticks: u64) -> Vec<(RequestId, Charge)> {
    (0..ticks).flat_map(|_| lease.tick()).map(|it| (it.request, it.charge)).collect()
}

fn failure(lease: &mut Lease<()>, cancellation: Cancellation) -> Option<FailureKind> {
    lease.conclude(cancellation).map(|ending| ending.unwrap_err().kind)
}

#[test]
fn a_live_holder_keeps_its_task_when_the_ticket_is_delivered_again() {
    let mut lease = Lease::<()>::default();
    let epoch = claim(&mut lease, 1);
    for _ in 0..3 {
        pass(&mut lease, DOUBTED - 1);
        assert_eq!(lease.claim("w2".into(), 2), Claim::Held);
        lease.on_heartbeat(epoch, false);
    }
    assert_eq!(claim(&mut lease, 1), epoch, "a claim may be repeated");
    assert!(lease.take_lost().is_empty());
}

#[test]
fn a_silent_holder_is_fenced_and_its_heartbeats_count_for_nobody() {
    let mut lease = Lease::<Rc<()>>::default();
    let stale = claim(&mut lease, 1);
    let guard = Rc::downgrade(lease.guard(stale).unwrap());
    pass(&mut lease, DOUBTED);
    let current = claim(&mut lease, 2);
    assert!(guard.upgrade().is_none() && !lease.is_current(stale));
    assert_eq!(lease.on_grant(stale, RequestId(1)).unwrap_err().charge, Charge::Free);
    assert!(!lease.release(stale, Some(Outcome::default())));

    pass(&mut lease, LOST - 1);
    assert!(lease.is_current(current));
    lease.on_heartbeat(stale, false);
    pass(&mut lease, 1);
    assert_eq!(lease.take_lost(), ["w1", "w2"]);
}

#[test]
fn a_lost_workers_bill_is_waited_for_and_then_given_up() {
    let mut lease = Lease::<()>::default();
    let epoch = claim(&mut lease, 1);
    let [reported, silent] = [1, 2].map(RequestId);
    lease.on_grant(epoch, reported).and(lease.on_grant(epoch, silent)).unwrap();
    assert_eq!(pass(&mut lease, LOST + GRACE - 1), []);
    let report = abandoned(reported, Charge::Free);
    assert!(lease.take_charge(&report) && !lease.take_charge(&report));
    assert_eq!(pass(&mut lease, 1), [(silent, Charge::unknown())]);
}

#[test]
fn a_worker_that_ends_pays_only_for_the_grants_that_reached_its_task() {
    let mut lease = Lease::<()>::default();
    let epoch = claim(&mut lease, 1);
    let [used, unused] = [1, 2].map(RequestId);
    lease.on_grant(epoch, used).and(lease.on_grant(epoch, unused)).unwrap();
    let charges = std::iter::from_fn(|| lease.settle_next(epoch, &[used])).map(|it| it.charge);
    assert_eq!(charges.collect::<Vec<_>>(), [Charge::unknown(), Charge::Free]);
}

#[test]
fn a_cancelled_task_waits_only_for_a_worker_that_is_stopping_it() {
    let mut lease = Lease::default();
    let epoch = claim(&mut lease, 1);
    assert_eq!(failure(&mut lease, Cancellation::Requested), None);
    lease.on_heartbeat(epoch, true);
    assert_eq!(failure(&mut lease, Cancellation::Overdue), None);
    lease.on_heartbeat(epoch, false);
    assert_eq!(failure(&mut lease, Cancellation::Overdue), Some(FailureKind::Cancelled));
    assert_eq!(lease.claim("w".into(), 2), Claim::Gone);
}

#[test]
fn only_losses_make_a_task_hopeless() {
    let mut lease = Lease::default();
    for delivery in 0..u64::from(MAX_LOSSES) {
        assert_eq!(failure(&mut lease, Cancellation::None), None);
        let epoch = claim(&mut lease, delivery);
        lease.release(epoch, None);
        claim(&mut lease, delivery);
        pass(&mut lease, LOST);
    }
    assert_eq!(lease.claim("w".into(), 99), Claim::Gone);
    assert_eq!(failure(&mut lease, Cancellation::None), Some(FailureKind::Workspace));
}
