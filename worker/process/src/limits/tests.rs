//! Each limit stops a command that would otherwise wait, and spares one below it.

use orch_agents::size::Size;

use super::Excess;
use crate::Exit;
use crate::fixture::Fixture;

const MEGABYTE: u64 = 1 << 20;

#[tokio::test]
async fn memory_is_summed_over_the_whole_tree() {
    let limit = Size(40 * MEGABYTE);
    // `tail` holds a line in memory until it ends.
    let hold = |count| {
        format!(
            "for _ in {{1..{count}}}; do {{ head -c 15M /dev/zero; sleep $NAP; }} | tail -n1 >/dev/null & done; wait"
        )
    };
    for mut fixture in Fixture::with_and_without_namespaces() {
        fixture.sandbox_config.sandbox.memory = Some(limit);
        let launcher = fixture.launcher();
        let (exit, _) = launcher.run(fixture.bash(&format!("NAP=600; {}", hold(4)))).await;
        assert_eq!(exit, Exit::OverLimit(Excess::Memory(limit)));
        assert!(launcher.run(fixture.bash(&format!("NAP=0.3; {}", hold(1)))).await.0.success());
    }
}

#[tokio::test]
async fn processes_count_even_after_they_leave_their_parent() {
    for mut fixture in Fixture::with_and_without_namespaces() {
        fixture.sandbox_config.sandbox.processes = Some(10);
        let script = "for _ in {1..20}; do (setsid sleep 600 &); done; sleep 600";
        let (exit, _) = fixture.launcher().run(fixture.bash(script)).await;
        assert_eq!(exit, Exit::OverLimit(Excess::Processes(10)));
    }
}

#[tokio::test]
async fn disk_adds_up_over_commands_and_folders_and_can_be_freed() {
    let limit = Size(8 * MEGABYTE);
    for mut fixture in Fixture::with_and_without_namespaces() {
        fixture.sandbox_config.sandbox.disk = Some(limit);
        let launcher = fixture.launcher();
        let run = async |script| launcher.run(fixture.bash(script)).await.0;
        assert!(run("head -c 6M /dev/zero > ~/a; ln ~/a ~/twin").await.success());
        let endless = "while head -c 1M /dev/zero >> $TMPDIR/b; do sleep 0.02; done";
        assert_eq!(run(endless).await, Exit::OverLimit(Excess::Disk(limit)));
        assert!(run("rm $TMPDIR/b; head -c 1M /dev/zero > c").await.success());
    }
}
