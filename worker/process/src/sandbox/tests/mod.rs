//! Guards, each aimed at a file, process or listener that the test made.

mod hosts;
mod toolchains;

use std::fs;
use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use orch_agents::network::Network;
use tokio::io::AsyncReadExt;

use super::*;
use crate::fixture::{Fixture, KEY};
use crate::sandbox_support;

impl Fixture {
    /// Writes `private-words` to a new file below the root.
    fn plant(&self, name: &str) -> PathBuf {
        let path = self.root().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, "private-words").unwrap();
        path
    }

    fn level(&self) -> Protection {
        self.protection.unwrap()
    }

    /// Runs a script that has the root in `$R`. Returns its output if it fails.
    async fn attempt(&self, script: &str) -> Result<(), String> {
        let script = format!("set -e; R={}; {script}", self.root().display());
        let launcher = self.launcher();
        let (exit, output) = launcher.run(self.bash(&script)).await;
        let hint = launcher.explain_denial(&output).unwrap_or_default();
        launcher.close().await;
        orch_base::fs::remove_tree(&self.sandbox_config.home).unwrap();
        assert_ne!(exit, crate::Exit::Code(127), "{output}");
        if exit.success() { Ok(()) } else { Err(output + &hint) }
    }

    async fn allows(&self, script: &str) {
        if let Err(output) = self.attempt(script).await {
            panic!("`{script}` failed under {:?}:\n{output}", self.protection);
        }
    }

    /// Returns the output, and the hint that goes with it.
    async fn denies(&self, script: &str) -> String {
        let denial = self.attempt(script).await.err();
        denial.unwrap_or_else(|| panic!("`{script}` worked under {:?}", self.protection))
    }

    /// Puts `./call`, which makes the system calls that bash cannot, in the worktree.
    fn with_call(self) -> Self {
        static PROGRAM: LazyLock<Vec<u8>> = LazyLock::new(|| {
            let folder = tempfile::tempdir().unwrap();
            fs::write(folder.path().join("call.c"), include_str!("call.c")).unwrap();
            let cc =
                Command::new("cc").args(["call.c", "-o", "call"]).current_dir(&folder).status();
            assert!(cc.unwrap().success());
            fs::read(folder.path().join("call")).unwrap()
        });
        // `install` copies it, since a file that this process had open may be busy in a child.
        fs::write(self.worktree().join("call.bin"), &*PROGRAM).unwrap();
        let mut install = Command::new("install");
        assert!(
            install
                .args(["call.bin", "call"])
                .current_dir(self.worktree())
                .status()
                .unwrap()
                .success()
        );
        self
    }
}

#[tokio::test]
async fn only_its_own_folders_can_be_written() {
    for fixture in Fixture::sandboxed().map(Fixture::with_call) {
        fixture.allows("mkdir d; touch d/a ../git/a ~/a $TMPDIR/a; mv d/a b; chmod +x b").await;
        fixture.allows("echo x > /dev/null; echo x > /dev/stderr; cat <(echo x); ls /etc").await;
        for name in ["home/a", "checkout/a", "checkout/.git/objects/a", "state/a", "cache/b/a"] {
            let file = fixture.plant(name);
            for attack in ["echo >> $F", "touch $F.new", "rm $F", "ln $F l", "./call truncate $F"] {
                fixture.denies(&format!("F=$R/{name}; {attack}")).await;
            }
            assert_eq!(fs::read_to_string(file).unwrap(), "private-words");
        }
    }
}

#[tokio::test]
async fn modes_owners_and_times_change_only_in_its_own_folders() {
    for fixture in Fixture::sandboxed().map(Fixture::with_call) {
        let file = fixture.plant("home/a");
        let readable = fixture.plant("checkout/.git/objects/a");
        let state = || {
            [&file, &readable]
                .map(|it| fs::metadata(it).unwrap())
                .map(|it| (it.ctime(), it.ctime_nsec()))
        };
        let before = state();
        for change in ["chmod 777", "touch -c -d 2001-01-01", "chgrp $(id -g)", "./call setxattr"] {
            fixture.denies(&format!("{change} $R/home/a")).await;
            fixture.denies(&format!("ln -sf $R/home/a link; {change} link")).await;
        }
        fixture.denies("./call fchmod $R/checkout/.git/objects/a").await;
        assert_eq!(state(), before);

        let own = "mkdir -p d; cd d; echo > a; ../call fchmod a; chgrp $(id -g) a; chmod 750 a
            touch -d @1000.5 a; cp -a a b; ln -sf a l; touch -h -d @7 l; tar cf t b l; rm b l; tar xpf t
            test \"$(stat -c '%a %.1Y' a b l | xargs)\" = '750 1000.5 750 1000.0 777 7.0'";
        fixture.allows(own).await;
    }
}

#[tokio::test]
async fn an_alias_shows_the_worktree_and_home_at_another_path() {
    for mut fixture in Fixture::sandboxed().filter(|it| it.level().has_namespaces()) {
        fixture.sandbox_config.alias = Some(fixture.root().join("cache/sandbox/tree"));
        let script = "test $PWD:$HOME = $R/cache/sandbox/tree:$R/cache/sandbox/home; touch a ~/b";
        fixture.allows(script).await;
        assert!(fixture.worktree().join("a").exists());
        assert!(!fixture.root().join("cache/sandbox/tree/a").exists());
    }
}

#[tokio::test]
async fn with_the_network_tools_install_beside_the_users_toolchains() {
    for mut fixture in Fixture::with_and_without_namespaces() {
        for name in
            ["home/.local/share/pnpm/pnpm", "home/.local/share/pnpm/store/a", "home/go/bin/a"]
        {
            fixture.plant(name);
        }
        fixture.sandbox_config.sandbox.network = Network::Open;
        let script = "cd ~/.local/share/pnpm; cat pnpm ~/go/bin/a; mkdir store; cp /bin/true ~/go/bin/new; new";
        fixture.allows(script).await;
        assert!(!fixture.root().join("home/go/bin/new").exists());
    }
}

#[tokio::test]
async fn orch_writes_nothing_through_a_link_in_a_used_home() {
    let fixture = Fixture::new();
    let outside = fixture.plant("home/.local/bin/tool").ancestors().nth(3).unwrap().join("empty");
    for folder in [&outside, &fixture.sandbox_config.home] {
        fs::create_dir(folder).unwrap();
    }
    symlink(&outside, fixture.sandbox_config.home.join(".local")).unwrap();
    symlink(outside.join("config"), fixture.sandbox_config.home.join(".gitconfig")).unwrap();
    fixture.allows("true").await;
    assert_eq!(fs::read_dir(outside).unwrap().count(), 0);
}

#[tokio::test]
async fn hidden_folders_stay_hidden_below_a_readable_one() {
    for mut fixture in Fixture::sandboxed() {
        let closed = ["home/notes", "home/.ssh/id", "checkout/.env", "state/b/tmp/a", "cache/b/a"];
        for name in closed.iter().chain(&["checkout/.git/objects/a", "beside"]) {
            fixture.plant(name);
        }
        symlink(fixture.root().join("checkout"), fixture.root().join("link")).unwrap();
        fixture.denies("cat $R/beside").await;

        fixture.sandbox_config.sandbox.readable = vec![fixture.root().display().to_string()];
        fixture.allows("cat $R/beside $R/checkout/.git/objects/a").await;
        for name in closed.iter().chain(&["link/.env"]) {
            assert!(fixture.denies(&format!("cat $R/{name}")).await.contains("Permission denied"));
        }
        fixture.denies("ls $R/checkout").await;

        fixture.sandbox_config.sandbox.readable = vec!["~/".into()];
        fixture.allows("cat $R/home/notes").await;
        fixture.denies("cat $R/home/.ssh/id").await;
    }
}

#[tokio::test]
async fn toolchains_are_readable_without_their_credentials() {
    for mut fixture in Fixture::sandboxed() {
        for name in ["home/.pyenv/version", "home/.cargo/config.toml", "home/odd/bin/tool"] {
            fixture.plant(name);
        }
        let closed = ["home/.cargo/credentials.toml", "home/.npmrc", "home/a", "checkout/bin/a"];
        for name in closed {
            fixture.plant(name);
        }
        let root = fixture.root().display().to_string();
        let path = fixture.variables.get_mut(Path::new("PATH").as_os_str()).unwrap();
        path.push(format!(":{root}/home/odd/bin:{root}/home:{root}:{root}/checkout/bin:/:."));

        fixture.allows("cat ~/.pyenv/version $CARGO_HOME/config.toml $R/home/odd/bin/tool").await;
        fixture.denies("touch ~/.pyenv/planted").await;
        for name in closed {
            fixture.denies(&format!("cat $R/{name}")).await;
        }
        fs::write(format!("{root}/home/.cargo/config.toml"), "[registry]\ntoken = 'x'").unwrap();
        fixture.denies("cat $CARGO_HOME/config.toml").await;
    }
}

#[tokio::test]
async fn a_virtual_environment_on_the_path_is_readable_without_the_files_beside_it() {
    for mut fixture in Fixture::sandboxed() {
        let open = ["home/venv/pyvenv.cfg", "home/venv/bin/tool", "home/venv/lib/module.py"];
        let closed = ["home/venv/.env", "home/odd/lib/a", "checkout/pyvenv.cfg", "checkout/lib/a"];
        for name in open.iter().chain(&closed) {
            fixture.plant(name);
        }
        let root = fixture.root().display().to_string();
        let path = fixture.variables.get_mut(Path::new("PATH").as_os_str()).unwrap();
        path.push(format!(":{root}/home/venv/bin:{root}/home/odd/bin:{root}/checkout/bin"));

        for name in open {
            fixture.allows(&format!("cat $R/{name}")).await;
        }
        for name in closed {
            fixture.denies(&format!("cat $R/{name}")).await;
        }
    }
}

#[tokio::test]
async fn a_denial_names_the_setting_that_lifts_it() {
    for mut fixture in Fixture::sandboxed() {
        let file = fixture.plant("home/data/a").display().to_string();
        let folder = file.strip_suffix("/a").unwrap();
        assert!(
            fixture.denies("cat $R/home/data/a").await.contains(&format!("readable: [{file}]"))
        );
        let denial = fixture.denies("echo > $R/home/data/b").await;
        assert!(denial.contains(&format!("writable: [{folder}]")), "{denial}");
        assert!(!fixture.denies("touch plain; ./plain").await.contains("sandbox"));

        fixture.sandbox_config.sandbox.readable = vec![file.clone(), "~/missing".into()];
        fixture.allows("cat $R/home/data/a ~/data/a").await;
        fixture.sandbox_config.sandbox.writable = vec![folder.into(), "~/made".into()];
        fixture.allows("echo > $R/home/data/b; echo > ~/made/c; test -f $R/home/made/c").await;
    }
}

#[tokio::test]
async fn other_processes_are_out_of_reach() {
    let mut sleep = Command::new("sleep");
    let mut other = sleep.arg("300").env_clear().env("MOCK_KEY", KEY).spawn().unwrap();
    let orch = std::process::id();
    for fixture in Fixture::sandboxed() {
        fixture.allows("grep -q 'CapEff:.0*$' /proc/self/status; sleep 9 & kill $!").await;
        for pid in [orch, other.id()] {
            fixture.denies(&format!(": < /proc/{pid}/environ")).await;
            fixture.denies(&format!(": < /proc/{pid}/mem")).await;
        }
        fixture.denies(": < /proc/$PPID/mem").await;
        // Signal 0 is checked like any other, and does nothing.
        fixture.denies(&format!("kill -0 {orch}")).await;
        if fixture.level().has_namespaces() || fixture.level().scopes_signals() {
            fixture.denies(&format!("kill -0 {}", other.id())).await;
        }
    }
    other.kill().unwrap();
    other.wait().unwrap();
}

#[tokio::test]
async fn the_network_is_closed_until_it_is_opened() {
    for mut fixture in Fixture::sandboxed() {
        let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
        let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
        let connect = format!(": > /dev/tcp/127.0.0.1/{}", tcp.local_addr().unwrap().port());
        let port = udp.local_addr().unwrap().port();
        let send = |word: &str| format!("printf {word} > /dev/udp/127.0.0.1/{port}");
        let certificate = fixture.plant("home/ca.pem");
        fixture.variables.insert("SSL_CERT_FILE".into(), certificate.into());
        fixture.variables.insert("no_proxy".into(), "example.invalid".into());

        assert!(fixture.denies(&connect).await.contains("network: true"));
        fixture.allows(&format!("test -z \"$no_proxy\"; {} || true", send("closed"))).await;

        fixture.sandbox_config.sandbox.network = Network::Open;
        fixture.allows(&format!("{connect}; {}", send("opened"))).await;
        fixture.allows("test -n \"$no_proxy\"; cat \"$SSL_CERT_FILE\"").await;
        let mut first = [0; 6];
        udp.recv(&mut first).unwrap();
        assert_eq!(&first, b"opened");
    }
}

#[tokio::test]
async fn daemons_are_out_of_reach_even_with_the_network() {
    for mut fixture in Fixture::sandboxed().map(Fixture::with_call) {
        let name = fixture.sandbox_config.session_id.clone();
        let path = fixture.root().join("home/daemon.sock");
        let _daemons = (
            UnixListener::bind(&path).unwrap(),
            UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap(),
            UnixDatagram::bind(fixture.root().join("home/log")).unwrap(),
        );
        let calls =
            ["connect $R/home/daemon.sock", &format!("connect @{name}"), "send $R/home/log"];
        fixture.sandbox_config.sandbox.writable = vec!["~/".into()];
        for (disabled, network) in
            [(true, Network::Open), (false, Network::Open), (false, Network::Closed)]
        {
            fixture.sandbox_config.sandbox.disabled = disabled;
            fixture.sandbox_config.sandbox.network = network;
            for call in calls {
                let result = fixture.attempt(&format!("./call {call}")).await;
                assert_eq!(result.is_ok(), disabled, "{call} under {}", fixture.level());
            }
        }
        fixture.allows("./call pair -").await;
        if fixture.level().scopes_unix_sockets() {
            let call = "./call connect $R/home/daemon.sock";
            assert!(
                fixture.denies(call).await.contains(&format!("writable: [{}]", path.display()))
            );
            fixture.sandbox_config.sandbox.writable = vec!["~/daemon.sock".into()];
            fixture.allows(call).await;
        }
    }
}

#[tokio::test]
async fn side_doors_are_shut() {
    for fixture in Fixture::sandboxed().map(Fixture::with_call) {
        for call in ["io_uring", "tiocsti", "vsock"] {
            let denial = fixture.denies(&format!("./call {call} -")).await;
            assert!(denial.contains("Operation not permitted"), "{denial}");
        }
    }
}

#[tokio::test]
async fn one_session_shares_a_loopback_and_another_does_not() {
    for fixture in
        Fixture::sandboxed().filter(|it| it.level().has_namespaces()).map(Fixture::with_call)
    {
        let launcher = fixture.launcher();
        let mut server = launcher.spawn(fixture.bash("./call serve -")).await.unwrap();
        let mut port = [0; 5];
        server.take_stdout().unwrap().read_exact(&mut port).await.unwrap();
        let connect = format!(": > /dev/tcp/127.0.0.1/{}", str::from_utf8(&port).unwrap().trim());
        assert!(launcher.run(fixture.bash(&connect)).await.0.success());

        let mut other = Fixture::new();
        other.protection = fixture.protection;
        other.denies(&connect).await;
        launcher.close().await;
    }
}

#[tokio::test]
async fn namespaces_give_private_shared_folders() {
    // The worktree must not be below /tmp, which is to be covered.
    let beside_the_tests = std::env::current_exe().unwrap().with_file_name("");
    if beside_the_tests.starts_with("/tmp")
        || !sandbox_support().is_ok_and(|it| it.has_namespaces())
    {
        return eprintln!("not tested: /tmp cannot be covered here");
    }
    let mut fixture = Fixture::below(&beside_the_tests);
    fixture.variables.insert("PATH".into(), "/usr/bin:/bin".into());
    let (launcher, name) = (fixture.launcher(), &fixture.sandbox_config.session_id);
    let script = format!("touch /tmp/{name} /dev/shm/{name} && : <> /dev/ptmx && echo $TMPDIR");
    assert_eq!(launcher.run(fixture.bash(&script)).await.1, "/tmp\n");
    assert!(launcher.temp_dir().join(name).exists());
    assert!(!Path::new("/tmp").join(name).exists() && !Path::new("/dev/shm").join(name).exists());
}
