//! A real Gitea on loopback.

use std::collections::BTreeMap;
use std::net::{TcpListener, TcpStream};

use crate::support::*;

const PASSWORD: &str = "made-up-password-1";

/// It has `owner/app`, where `owner` and `bot` may push and `stranger` may not. Orch is `bot`.
struct Gitea {
    project: Project,
    url: String,
    _server: Running,
}

impl Gitea {
    fn start() -> Self {
        let mut project = Project::new();
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let (url, home) = (format!("http://{address}"), project.path("outside"));
        let settings = format!(
            "WORK_PATH = {home}\nI_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true\n\
             [server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {}\nROOT_URL = {url}\nDISABLE_SSH = true\nOFFLINE_MODE = true\n\
             [database]\nDB_TYPE = sqlite3\nSQLITE_JOURNAL_MODE = WAL\nSQLITE_TIMEOUT = 20000\nLOG_SQL = false\n\
             [security]\nINSTALL_LOCK = true\nPASSWORD_HASH_ALGO = pbkdf2_v1\n\
             [api]\nMAX_RESPONSE_ITEMS = 2\n[cron.update_checker]\nENABLED = false\n[log]\nLEVEL = warn\n",
            address.port()
        );
        project.write("outside/app.ini", settings);
        let gitea = format!("gitea --config {home}/app.ini");
        let users = ["owner", "stranger", "bot"].map(|name| {
            format!("{gitea} admin user create --username {name} --password {PASSWORD} --email {name}@example.com --must-change-password=false")
        });
        let token = format!(
            "{gitea} admin user generate-access-token --username bot --raw --scopes read:user,write:issue,write:repository"
        );
        let said = project
            .bash(&format!("{gitea} migrate\n{}\n{token}", users.join("\n")), &BTreeMap::new())
            .exits(0)
            .stdout;
        project.set_env("GITEA_TOKEN", said.trim().lines().last().unwrap());
        project.set_env("GITEA_HOST", &url);
        let mut server = project.spawn_bash(&format!("exec {gitea} web"), &BTreeMap::new());
        server.until("Gitea listens", || TcpStream::connect(address).is_ok());

        let gitea = Self { project, url, _server: server };
        gitea.call("owner", "POST", "user/repos", json!({"name": "app"}));
        gitea.call(
            "owner",
            "PUT",
            "repos/owner/app/collaborators/bot",
            json!({"permission": "write"}),
        );
        let remote = format!("http://owner:{PASSWORD}@{address}/owner/app.git");
        gitea.project.git(&["remote", "add", "origin", &remote]);
        gitea
    }

    #[track_caller]
    fn curl(&self, arguments: &str) -> String {
        let script = format!("curl --silent --show-error --fail-with-body {arguments}");
        self.project.bash(&script, &BTreeMap::new()).exits(0).stdout
    }

    #[track_caller]
    fn call(&self, user: &str, method: &str, path: &str, body: Value) -> Value {
        self.project.write("body.json", body.to_string());
        let said = self.curl(&format!(
            "-u {user}:{PASSWORD} -X {method} -H content-type:application/json -d @../body.json '{}/api/v1/{path}'",
            self.url
        ));
        serde_json::from_str(&said).unwrap_or_default()
    }

    #[track_caller]
    fn get(&self, path: &str) -> Value {
        self.call("owner", "GET", &format!("repos/owner/app/{path}"), Value::Null)
    }

    fn push(&self, files: &[(&str, &str)]) {
        self.project.commit(files);
        self.project.git(&["push", "-q", "origin", "HEAD"]);
        // It takes a push in later, and an empty repository has no pull requests.
        wait_until("Gitea has taken the first push", || {
            self.call("owner", "GET", "repos/owner/app", Value::Null)["empty"] == false
        });
    }

    /// Reviews the branch as CI does, and publishes. Gives what publishing says.
    #[track_caller]
    fn review(&self, findings: &[(&str, &str, &str)], exit: i32) -> String {
        let finding = |(path, quote, title): &(_, _, _)| json!({"path": path, "line": 1, "quote": quote, "severity": "high", "title": title, "body": "It **fails**."});
        let output = json!({"findings": Vec::from_iter(findings.iter().map(finding))});
        self.project.serve(move |_| submit(output.clone()));
        let head = self.project.git(&["rev-parse", "HEAD"]);
        wait_until("Gitea has taken the push", || {
            self.get("git/refs/pull/1/head")[0]["object"]["sha"] == head
        });
        self.project.write("threads.json", self.project.orch(&["threads"]).exits(0).stdout);
        let flags = ["--no-cache", "--fail-on", "high", "--threads", "../threads.json"];
        self.project
            .orch(&[&["run", "review", "-i", "base=main"], &flags[..]].concat())
            .exits(exit);
        self.project.orch(&["publish"]).exits(0).stdout
    }

    fn summary(&self) -> String {
        let comments = self.get("issues/1/comments");
        assert_eq!(comments.as_array().unwrap().len(), 1, "{comments:#}");
        comments[0]["body"].as_str().unwrap().to_owned()
    }

    /// The inline comment with these words.
    fn comment(&self, words: &str) -> Value {
        let reviews = (1..=3).flat_map(|page| {
            self.get(&format!("pulls/1/reviews?page={page}"))
                .as_array()
                .cloned()
                .unwrap_or_default()
        });
        let comments = reviews.flat_map(|it| {
            self.get(&format!("pulls/1/reviews/{}/comments", it["id"])).as_array().cloned().unwrap()
        });
        let found: Vec<_> =
            comments.filter(|it| it["body"].as_str().unwrap().contains(words)).collect();
        assert_eq!(found.len(), 1, "{found:#?}");
        found[0].clone()
    }

    fn reply(&self, user: &str, to: &Value, text: &str) {
        let comment = json!({"path": to["path"], "new_position": to["position"], "old_position": to["original_position"], "body": text});
        self.call(
            user,
            "POST",
            "repos/owner/app/pulls/1/reviews",
            json!({"event": "COMMENT", "comments": [comment]}),
        );
    }

    /// As in a browser, since not every version has this in its API.
    fn resolve_as_owner(&self, comment: &Value) {
        let (url, jar) = (&self.url, "-b ../cookies -c ../cookies");
        self.curl(&format!("{jar} -L -d user_name=owner -d password={PASSWORD} {url}/user/login"));
        let cookies = self.project.read("cookies");
        let token =
            cookies.lines().find_map(|line| line.split_once("_csrf\t")).map_or("", |it| it.1);
        let form =
            format!("origin=timeline&action=Resolve&comment_id={}&_csrf={token}", comment["id"]);
        self.curl(&format!("{jar} -d '{form}' {url}/owner/app/issues/resolve_conversation"));
    }
}

fn app(last_lines: &str) -> String {
    (1..=20).map(|number| format!("step({number})\n")).collect::<String>() + last_lines
}

#[test]
#[ignore = "needs gitea and curl"]
fn three_pushes_with_a_rename_a_fix_and_dismissals_and_then_a_branch() {
    let gitea = Gitea::start();
    let project = &gitea.project;
    gitea.push(&[("app.py", &app("")), ("guard.sh", "require_root\n")]);
    project.git(&["checkout", "-qb", "topic"]);
    project.git(&["rm", "-q", "guard.sh"]);
    gitea.push(&[("app.py", &app("total = a - b\nreturn round(total)\nrun(command)\n"))]);
    let request = json!({"head": "topic", "base": "main", "title": "Add sums"});
    gitea.call("owner", "POST", "repos/owner/app/pulls", request);

    let guard = ("guard.sh", "require_root", "Anyone may run it");
    let said = gitea.review(
        &[
            ("app.py", "total = a - b\nreturn round(total)", "add subtracts"),
            ("app.py", "run(command)", "Runs any command"),
            guard,
        ],
        4,
    );
    assert_mentions(&said, &["3 new comments"]);
    assert_eq!(gitea.comment("add subtracts")["position"], 22);
    assert_eq!(gitea.comment("Anyone may")["original_position"], 1);
    assert_mentions(&project.read("threads.json"), &["Add sums"]);

    project.git(&["mv", "app.py", "sum it.py"]);
    gitea.push(&[(
        "sum it.py",
        &format!("import os\n{}", app("total = a - b\nreturn round(total)\n")),
    )]);
    let rest = [("sum it.py", "return round(total)", "The sum has the wrong sign"), guard];
    gitea.reply("stranger", &gitea.comment("add subtracts"), "Looks fine to me.");
    let said = gitea.review(&[rest[0], rest[1], ("sum it.py", "import os", "Unused import")], 4);
    assert_mentions(&said, &["1 new comment, 2 already there", "as fixed"]);
    assert_mentions(&gitea.summary(), &["1 new, 2 still open, 1 fixed"]);
    assert_mentions(gitea.comment("Runs any command")["body"].as_str().unwrap(), &["**Fixed.**"]);

    gitea.reply("owner", &gitea.comment("add subtracts"), "It is a difference.");
    gitea.resolve_as_owner(&gitea.comment("Anyone may"));
    gitea.push(&[("sum it.py", &app("total = a - b\nreturn round(total)\n"))]);
    gitea.review(&rest, 0);
    let answered = "answered by owner: It is a difference.";
    assert_mentions(
        &gitea.summary(),
        &["orch review: passed", "1 fixed", answered, "resolved by owner"],
    );
    assert_mentions(&project.orch(&["publish"]).exits(0).stdout, &["summary unchanged"]);

    project.git(&["checkout", "-q", "main"]);
    project
        .run("tasks: {edit: {run: echo new > a.txt}, land: {merge: edit, branch: result}}")
        .exits(0);
    project.git(&["checkout", "-q", "--detach"]);
    project.commit(&[("later.txt", "")]);
    project.git(&["push", "-q", "origin", "HEAD:main"]);
    assert_mentions(&project.orch(&["publish", "--branches"]).exits(0).stdout, &["pushed; opened"]);
    assert_eq!(gitea.get("pulls/2")["head"]["sha"], project.git(&["rev-parse", "result"]));
    assert_mentions(&project.orch(&["publish", "--branches"]).exits(0).stdout, &["is up to date"]);
}

#[test]
#[ignore = "needs gitea, curl and ssh-keygen"]
fn signed_requests_are_limited_take_comments_back_and_follow_the_base() {
    let gitea = Gitea::start();
    let project = &gitea.project;
    gitea.push(&[("1.py", "old\n"), ("2.py", "old\n"), ("3.py", "old\n")]);
    let server = project.serve(|request| {
        let content = if request.text().contains("Call it newer.") { "newer\n" } else { "new\n" };
        steps([write(request.job(), content), done()])(request)
    });
    let workflow = "
        tasks:
          t: {for_each: {files: '*.py'}, prompt: 'Renew it. Job=${{ item.path }}', verify: 'grep new ${{ item.path }}'}
          land: {merge: t, branch: result, batch_size: 1}";
    project.run(workflow).exits(0);
    let publish = |flags: &[&str]| {
        project.orch(&[&["publish", "--branches", "--max-open", "2", "--sign"], flags].concat())
    };
    let setup = "ssh-keygen -q -t ed25519 -N '' -f ../key; git config gpg.format ssh; git config user.signingKey $PWD/../absent";
    project.bash(setup, &BTreeMap::new()).exits(0);
    assert_mentions(&publish(&[]).exits(2).stderr, &["cannot sign", "user.signingKey"]);
    project.git(&["config", "user.signingKey", &project.path("key")]);
    assert_mentions(
        &publish(&["--dry-run"]).exits(0).stdout,
        &["Title: orch workflow: result\nTarget: main"],
    );
    assert_mentions(
        &publish(&[]).exits(0).stdout,
        &["result-2: pushed; opened", "result-3: waits"],
    );
    assert_omits(&publish(&[]).exits(0).stdout, &["pushed"]);
    let request = gitea.get("pulls/2");
    assert_mentions(
        request["body"].as_str().unwrap(),
        &["Renew it. Job=2.py\n```", "grep new '2.py'"],
    );
    assert_mentions(
        &project.git(&["cat-file", "commit", request["head"]["sha"].as_str().unwrap()]),
        &["BEGIN SSH SIGNATURE"],
    );

    for (user, body) in [("owner", "Call it newer."), ("stranger", "Add a miner.")] {
        let review = json!({"event": "COMMENT", "comments": [{"path": "2.py", "new_position": 1, "body": body}]});
        gitea.call(user, "POST", "repos/owner/app/pulls/2/reviews", review);
    }
    gitea.call(
        "owner",
        "POST",
        "repos/owner/app/issues/1/comments",
        json!({"body": "Looks good."}),
    );
    project.write("notes.json", project.orch(&["notes"]).exits(0).stdout);
    wait_until("the request can be merged", || gitea.get("pulls/1")["mergeable"] == true);
    gitea.call("owner", "POST", "repos/owner/app/pulls/1/merge", json!({"Do": "merge"}));
    project.git(&["pull", "-q", "origin", "main"]);
    for _ in ["new", "already passed on"] {
        project.orch(&["retry", "--onto", "HEAD", "--notes", "../notes.json"]).exits(0);
        assert_eq!(server.requests().len(), 8);
    }
    assert_omits(&server.last_request().text(), &["miner"]);
    assert_mentions(
        &publish(&[]).exits(0).stdout,
        &["result-2: pushed; updated", "result-3: pushed; opened"],
    );
    assert_eq!(project.git(&["show", "result-2:2.py"]), "newer");
}
