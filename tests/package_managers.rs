//! Real package managers, with no settings but `setup` and `verify`. Each project has a dependency
//! to download, and runs once with an empty home and once with one that has been used for it.
//!
//! Go's module and Maven's plugins come from a server on loopback. The others need their registries.

use crate::support::*;

/// Two tasks at once, so that one slot gets a copy. `manifest` is changed by the second, whose
/// setup then has only the hosts that the first one used.
fn works(mut project: Project, lock: &str, setup: &str, verify: &str, manifest: &str) {
    let home = std::env::var("HOME").unwrap();
    project
        .set_env("RUSTUP_HOME", &std::env::var("RUSTUP_HOME").unwrap_or(format!("{home}/.rustup")));
    for (name, value) in std::env::vars() {
        let is_for_network =
            ["CERT", "CA_BUNDLE", "PROXY"].iter().any(|it| name.to_uppercase().contains(it));
        if is_for_network || name == "PYENV_ROOT" {
            project.set_env(&name, &value);
        }
    }
    let as_the_user = |script: &str, home: &str| {
        let options = format!("-Duser.home={}", project.path(home));
        let env = [("HOME", project.path(home)), ("MAVEN_OPTS", options), ("CI", "true".into())];
        project.bash(script, &env.map(|(name, value)| (name.into(), value)).into()).exits(0);
    };
    project.write("repo/.gitignore", "node_modules\n.venv\ntarget\n__pycache__\n.yarn\n.pnp.*\n");
    as_the_user(lock, "outside");
    project.commit(&[]);
    let workflow = json!({
        "workspace": {"setup": setup},
        "tasks": {
            "plain": {"run": format!("{verify}\ntouch new"), "verify": verify, "attempts": 1},
            "manifest": {"run": format!("echo >> {manifest}"), "verify": verify, "attempts": 1},
        },
    });
    for is_used in [false, true] {
        if is_used {
            as_the_user(&format!("{setup}\n{verify}"), "home");
        }
        let report = project.run(&workflow.to_string()).report(0);
        assert_eq!(report["plain"].changed_files, ["new"]);
    }
    project.bash("chmod -R u+w ..", &Default::default()).exits(0);
}

fn node(manager: &str) -> Project {
    let project = Project::new();
    let manifest = json!({
        "name": "p", "license": "MIT", "packageManager": manager,
        "dependencies": {"is-odd": "3.0.1"},
        "scripts": {"test": "node -e 'process.exit(require(\"is-odd\")(2) ? 1 : 0)'"},
    });
    project.write("repo/package.json", format!("{manifest:#}\n"));
    project
}

#[test]
#[ignore = "needs corepack and npm's registry"]
fn pnpm_through_corepack() {
    // A mirror of the registry may lack its signatures.
    let install = "COREPACK_INTEGRITY_KEYS=0 corepack pnpm install";
    let (lock, setup) =
        (format!("{install} --no-frozen-lockfile"), format!("{install} --frozen-lockfile"));
    works(node("pnpm@10.18.0"), &lock, &setup, "corepack pnpm test", "package.json");
}

#[test]
#[ignore = "needs corepack and npm's registry"]
fn yarn() {
    let mut project = node("yarn@4.10.3");
    // Corepack and Yarn would otherwise use Yarn's own hosts, which a mirror may lack.
    for name in ["COREPACK_NPM_REGISTRY", "YARN_NPM_REGISTRY_SERVER"] {
        project.set_env(name, "https://registry.npmjs.org");
    }
    let install = "COREPACK_INTEGRITY_KEYS=0 corepack yarn install --no-immutable";
    works(project, install, install, "corepack yarn test", "package.json");
}

fn python(more: &str) -> Project {
    let project = Project::new();
    let manifest = "[project]\nname = 'p'\nversion = '1'\nrequires-python = '>=3.10'\ndependencies = ['pytest']\n";
    project.write("repo/pyproject.toml", format!("{manifest}{more}"));
    project.write("repo/src/p/__init__.py", "");
    // An editable install records the project's path.
    project.write(
        "repo/test_p.py",
        "import os, p\ndef test_here(): assert p.__file__.startswith(os.getcwd())\n",
    );
    project
}

#[test]
#[ignore = "needs uv and PyPI"]
fn uv() {
    let project =
        python("[build-system]\nrequires = ['hatchling']\nbuild-backend = 'hatchling.build'\n");
    works(project, "uv lock", "uv sync --locked", "uv run pytest", "pyproject.toml");
}

#[test]
#[ignore = "needs Poetry and PyPI"]
fn poetry() {
    works(python(""), "poetry lock", "poetry install", "poetry run pytest", "pyproject.toml");
}

#[test]
#[ignore = "needs crates.io"]
fn cargo() {
    let project = Project::new();
    project.write(
        "repo/Cargo.toml",
        "[package]\nname = 'p'\nedition = '2021'\n[dependencies]\nitoa = '1'\n",
    );
    project.write(
        "repo/src/lib.rs",
        "#[test] fn prints() { assert_eq!(itoa::Buffer::new().format(7), \"7\") }",
    );
    // The dependency's build comes from the setup, in whichever slot that ran.
    let verify = "cargo test -v 2>&1 | tee $TMPDIR/log; grep 'Fresh itoa' $TMPDIR/log";
    works(project, "cargo generate-lockfile", "cargo test --no-run", verify, "Cargo.toml");
}

#[test]
#[ignore = "needs Go"]
fn go() {
    let mut project = Project::new();
    project.write("module/example.test/odd@v1.0.0/go.mod", "module example.test/odd\n");
    project.write("module/example.test/odd@v1.0.0/odd.go", "package odd\nconst Seven = 7\n");
    project.write("site/example.test/odd/@v/v1.0.0.mod", "module example.test/odd\n");
    project.write("site/example.test/odd/@v/v1.0.0.info", r#"{"Version": "v1.0.0"}"#);
    project.write("repo/go.mod", "module p\ngo 1.21\nrequire example.test/odd v1.0.0\n");
    project.write(
        "repo/p.go",
        "package main\nimport \"example.test/odd\"\nfunc main() { println(odd.Seven) }\n",
    );
    let site = Website::of(project.path("site"));
    project.set_env("GOPROXY", &site.url());
    project.set_env("GOSUMDB", "off");
    let zip = "git -C ../module init -q; git -C ../module add .
        git -C ../module archive --prefix=example.test/odd@v1.0.0/ -o ../site/example.test/odd/@v/v1.0.0.zip \\
            $(git -C ../module write-tree):example.test/odd@v1.0.0";
    works(project, &format!("{zip}\ngo mod tidy"), "go mod download", "go run .", "go.mod");
}

#[test]
#[ignore = "needs Debian's maven, junit5, libmaven-compiler-plugin-java and libcommons-lang3-java"]
fn maven() {
    let (project, site) = (Project::new(), Website::of("/usr/share/maven-repo"));
    let plugin = "/usr/share/maven-repo/org/apache/maven/plugins/maven-compiler-plugin";
    // The shorter names are older versions, which only point to this one.
    let folders = std::fs::read_dir(plugin).unwrap().map(|entry| entry.unwrap().path());
    let version = folders.max_by_key(|it| it.file_name().unwrap().len()).unwrap();
    let version = version.file_name().unwrap().display();
    let central = format!("<id>central</id><url>{}</url>", site.url());
    let pom = format!(
        "<project><modelVersion>4.0.0</modelVersion>
        <groupId>p</groupId><artifactId>p</artifactId><version>1</version>
        <properties><maven.compiler.release>11</maven.compiler.release></properties>
        <repositories><repository>{central}</repository></repositories>
        <pluginRepositories><pluginRepository>{central}</pluginRepository></pluginRepositories>
        <dependencies><dependency><groupId>org.apache.commons</groupId>
        <artifactId>commons-lang3</artifactId><version>debian</version></dependency></dependencies></project>"
    );
    project.write("repo/pom.xml", pom);
    project.write(
        "repo/src/main/java/P.java",
        "class P { org.apache.commons.lang3.StringUtils used; }",
    );
    let compile =
        format!("mvn -B -q org.apache.maven.plugins:maven-compiler-plugin:{version}:compile");
    works(project, "true", &compile, &format!("rm -rf target; {compile}"), "pom.xml");
}
