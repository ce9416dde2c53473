//! Orch learns what a command changed by watching. Whatever the command did, its commit must be
//! what git's own scan finds, and the next task in the slot must get a clean tree.

use std::process::Command;

use crate::support::*;

const TASKS: usize = 8;
const NAMES: [&str; 12] =
    ["a", "b", "d", "d/a", "d/s", "d/s/a", "e", "e/a", "e/s/a", "new", "new/s/a", "out/a"];

/// It reads before it writes, so that on some file systems not even the file's times change.
const MMAP: &str = "#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>
int main(int count, char **names) {
    int file = open(names[1], O_RDWR);
    volatile char *page = mmap(0, 1, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    return page == MAP_FAILED || (page[0] = page[0] + 1, 0);
}";

fn random_step(random: &mut fastrand::Rng) -> String {
    let (p, q, n) = (random.choice(NAMES).unwrap(), random.choice(NAMES).unwrap(), random.u16(..));
    let step = match random.u8(..16) {
        0 => format!("echo {n} >> {p}"),
        1 => format!("mkdir -p $(dirname {p}) && echo {n} > {p}"),
        2 => format!("rm -rf {p}"),
        3 => format!("mv -T {p} {q}"),
        4 => format!("git mv -k {p} {q}"),
        5 => format!("mv -T {p} swap && mv -T {q} {p} && mv -T swap {q}"),
        6 => format!("mv -T {p} away && {{ echo {n} >> away/a; mv -T away {p}; }}"),
        7 => format!("rm -rf {p} && ln -s {q} {p}"),
        8 => format!("ln {p} {q} && echo {n} >> {q}"),
        9 => {
            format!("mkdir hidden && {{ ln {p} hidden/l && echo {n} >> hidden/l; rm -r hidden; }}")
        }
        10 => format!("chmod u+x {p} || chmod -R go-r d"),
        11 => format!("test -s {p} && mmap {p}"),
        12 => format!("cp -p {p} ~/old && sed -i s/x/y/ {p} && touch -r ~/old {p}"),
        13 => format!("mkdir -p {p} && touch {p}/burst{{1..200}} && rm {p}/burst?*[1-9]"),
        14 => format!("for _ in {{1..9000}}; do echo {n} > {p}; done"),
        _ => format!("echo {p} >> .gitignore"),
    };
    format!("{{ {step}; }} 2>/dev/null || true\n")
}

/// With an index that knows no file's times, so git reads every file. Git would keep the files of a
/// folder that has become a link to itself, so those are removed first.
const GIT_FINDS: &str = "export GIT_INDEX_FILE=$TMPDIR/index; git read-tree HEAD
    git status --porcelain --ignored > $TMPDIR/status
    for f in $(git ls-files); do test -e $f -o -L $f || git update-index --force-remove $f; done
    git add --all";

#[test]
fn a_commit_holds_what_git_status_finds_and_a_reset_leaves_nothing() {
    for seed in seeds(3) {
        let (mut project, mut random) = (Project::new(), fastrand::Rng::with_seed(seed));
        let files = ["a", "b", "d/a", "d/s/a", "e/a", "e/s/a"].map(|name| (name, "x\n"));
        project.commit(&[&files[..], &[(".gitignore", "out\n")]].concat());
        project.write("outside/mmap.c", MMAP);
        let cc = Command::new("cc")
            .args(["mmap.c", "-o", "mmap"])
            .current_dir(project.path("outside"))
            .status();
        assert!(cc.unwrap().success());
        project.set_env(
            "PATH",
            &format!("{}:{}", project.path("outside"), std::env::var("PATH").unwrap()),
        );

        let task = |_| {
            let steps: String =
                (0..random.usize(1..10)).map(|_| random_step(&mut random)).collect();
            let before = format!(
                "git diff-index --exit-code HEAD; ({GIT_FINDS}); ! grep . $TMPDIR/status || exit"
            );
            json!({"run": format!("{before}\n{steps}{GIT_FINDS}; git write-tree"), "output": "lines"})
        };
        let tasks: Vec<_> = (0..TASKS).map(task).collect();
        let named: Value =
            tasks.iter().enumerate().map(|(at, it)| (format!("t{at}"), it.clone())).collect();
        let report = project.run(&json!({"concurrency": 1, "tasks": named}).to_string()).report(0);

        for (task, written) in report.tasks.iter().zip(tasks) {
            let commit = task.commit.as_ref().unwrap_or(&report.base);
            let tree = project.git(&["rev-parse", &format!("{commit}^{{tree}}")]);
            assert_eq!(
                task.output,
                json!([tree]),
                "seed {seed}:\n{}",
                written["run"].as_str().unwrap()
            );
        }
    }
}
