//! A task's own `timeout`.

use orch_agents::failure::{Failure, FailureKind};

use super::TaskContext;

/// Cancels `work` at the timeout, waits for it to stop, and reports that as a timeout failure.
pub(super) async fn within<T>(
    task: &TaskContext<'_>,
    mut work: impl Future<Output = T> + Unpin,
    failure_of: fn(&mut T) -> Option<&mut Failure>,
) -> T {
    let Some(timeout) = task.assignment.timeout else { return work.await };
    match tokio::time::timeout(timeout, &mut work).await {
        Ok(result) => return result,
        Err(_) if task.cancel.is_cancelled() => return work.await,
        Err(_) => task.cancel.cancel(),
    }
    let mut result = work.await;
    if let Some(failure) = failure_of(&mut result).filter(|it| it.kind == FailureKind::Cancelled) {
        let message = format!(
            "it did not finish within its timeout of {timeout:?}; \
             `orch resume --retry-failed` gives it that long again"
        );
        *failure = Failure::new(FailureKind::Timeout, message);
    }
    result
}
