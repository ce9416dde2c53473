//! The event loop for a [`Standalone`] caller.

use std::time::Instant;

use orch_core::Standalone;
use orch_core::effect::{Effect, Input};
use orch_protocol::link::Link;

use super::calls::Calls;
use super::sleep_until;
use crate::store::Writer;

/// Answers the calls of `work` until it is done.
pub(crate) async fn serve_alone<T>(
    ledger: &mut Standalone,
    store: &mut Writer,
    work: impl AsyncFnOnce(&Link) -> T,
) -> T {
    let mut calls = Calls::new();
    let link = calls.link(ledger.caller());
    let mut work = std::pin::pin!(work(&link));
    let mut inputs = Vec::new();
    loop {
        for effect in ledger.step(Instant::now(), std::mem::take(&mut inputs)) {
            match effect {
                Effect::Write(batch) => {
                    inputs.push(Input::Written(store.write(&ledger.state().info.id, batch).0));
                }
                Effect::Answer(call, answer) => inputs.extend(calls.answer(call, answer)),
                _ => {}
            }
        }
        if inputs.is_empty() {
            tokio::select! {
                result = &mut work => return result,
                () = calls.arrival() => inputs = calls.take(drop),
                () = sleep_until(ledger.next_wakeup()) => {}
            }
        }
    }
}
