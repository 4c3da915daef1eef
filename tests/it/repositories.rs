//! Teams on repositories of unusual kinds, what their worktrees get, and `desk down --purge`.

use serde_json::json;

use crate::support::shop::{IDLE_TEAM, Shop};
use crate::support::{Desk, assert_has, read, wait_until};

const ON_MAIN: &str = "check = 'true'\ntarget = 'main'";
const GIT_SETTINGS: &str = "git config --global user.name u; git config --global user.email u@u; \
                            git config --global protocol.file.allow always";

/// The script runs in the test's folder, and replaces `shop` with another kind of checkout.
fn remade(script: &str) -> Shop {
    let shop = Shop::of(Desk::new());
    shop.sh(GIT_SETTINGS);
    shop.sh(
        "mkdir in out-of-sight; touch in/a out-of-sight/b; git config uploadpack.allowFilter true",
    );
    shop.commit("Folders");
    shop.shell(&format!("set -e; mv shop first; {script}")).ok();
    shop
}

#[test]
fn work_lands_in_each_kind_of_checkout() {
    for script in [
        "git clone -q --separate-git-dir store first shop",
        "git clone -q --bare first shop.git; git -C shop.git worktree add -q ../shop main",
        "git clone -q first shop; git -C shop sparse-checkout set --sparse-index in",
        "git clone -q --filter=blob:none --sparse file://$PWD/first shop",
        "git clone -q --depth 1 file://$PWD/first shop",
    ] {
        let shop = remade(script).with_team("check = 'ls out-of-sight/b'\ntarget = 'main'");
        shop.begin(
            "x",
            "echo 6 >> a.txt; echo c > out-of-sight/c; git add -A; git commit -qm Own",
        );
        shop.land("x").ok();
        let landed = shop.sh("git show --format= --name-status; tail -1 a.txt; git status -suno");
        assert_eq!(landed, "M\ta.txt\nA\tout-of-sight/c\n6", "{script}");
    }
}

#[test]
fn two_bare_repositories_in_one_folder_have_a_team_each() {
    let clone = "git clone -q --bare first $it.git; git -C $it.git worktree add -q ../$it main";
    let shop = remade(&format!("for it in shop blog; do {clone}; done")).with_team(ON_MAIN);
    shop.write(
        shop.path("blog/desk.toml"),
        format!("check = 'true'\n{IDLE_TEAM}"),
    );
    assert_has(&shop.sh_in("blog", "desk up --yes").ok(), "#blog is up");
    shop.sh_in("shop.git", "desk up")
        .fails(1, "has no checkout");
}

#[test]
fn a_partial_clone_fetches_with_the_users_ssh_agent() {
    let ssh = r#"printf '#!/bin/sh\n[ "$SSH_AUTH_SOCK" = made-up ] || exit 255\nfor last; do :; done; exec sh -c "$last"' > ssh; chmod +x ssh"#;
    let clone = "SSH_AUTH_SOCK=made-up git clone -q --filter=blob:none --sparse ssh://host.invalid$PWD/first shop";
    let shop = remade(&format!(
        "{ssh}; git config --global core.sshCommand $PWD/ssh; {clone}"
    ));
    shop.shell("echo content > first/in/a; git -C first commit -qam More")
        .ok();
    shop.team_file(&format!("check = 'true'\n{IDLE_TEAM}"));
    shop.sh("desk serve --detach --port 0; SSH_AUTH_SOCK=made-up desk up --yes");
    wait_until("the fetched file", || {
        read(shop.worktree("lead").join("in/a")) == "content\n"
    });
}

#[test]
fn a_file_that_was_committed_with_crlf_joins_no_task() {
    let shop = Shop::after(r"printf 'a\r\n' > old.txt; git add old.txt");
    shop.sh("echo '*.txt text eol=lf' > .gitattributes; git add .gitattributes; git -c user.name=u -c user.email=u@u commit -qm Rule");
    let shop = shop.with_team("check = 'true'");
    shop.begin("x", "touch new old.txt");
    shop.land("x").ok();
    assert_eq!(shop.sh("git diff --name-only main team"), "new");
    shop.begin("y", "echo b > old.txt");
    shop.land("y").ok();
    shop.begin("x", "grep -qx b old.txt");
}

#[test]
fn a_filter_with_its_key_in_the_git_folder_works() {
    let shop = Shop::of(Desk::new());
    shop.write(
        shop.path("crypt"),
        "test -e \"$(git rev-parse --git-dir)/key\" || exit 1; tr a-z n-za-m",
    );
    shop.sh("touch .git/key; echo 'vault filter=crypt' > .gitattributes; echo words > vault; git config filter.crypt.required true; \
             for it in clean smudge; do git config filter.crypt.$it 'sh ~/crypt'; done");
    shop.commit("Vault");
    let shop = shop.with_team("check = 'grep -x words vault'");
    shop.begin("x", "echo more >> vault; touch new");
    assert_eq!(shop.work("x", "desk sandbox -- git status -s"), "?? new");
    shop.land("x").ok();
    assert_eq!(shop.sh("git show team:vault"), "jbeqf\nzber");

    shop.begin("x", "echo mine >> vault");
    shop.begin("y", "echo theirs >> vault");
    shop.land("y").ok();
    shop.land("x").fails(6, "conflicts");
    shop.retake("x", "printf 'words\nboth\n' > vault; rm -f vault.*-side");
    shop.land("x").ok();
}

/// `lib` is a submodule, and has the submodule `inner`.
fn having_submodules() -> Shop {
    remade(
        "for it in inner lib; do git init -q -b main $it; echo 1 > $it/version; done; \
         git -C inner add .; git -C inner commit -qm One; \
         git -C lib submodule -q add $PWD/inner; git -C lib add .; git -C lib commit -qm One; \
         git -C first submodule -q add $PWD/lib; git -C first commit -qm Lib; git clone -q --recursive first shop",
    )
}

fn with_submodules(keys: &str) -> Shop {
    having_submodules().with_team(keys)
}

#[test]
fn submodules_are_in_each_worktree_and_follow_the_users_branch() {
    let setup = "git submodule update --init --recursive && touch lib/generated";
    let shop = with_submodules(&format!(
        "setup = '{setup}'\ncheck = 'cat lib/inner/version lib/version >> ../../out/runs; echo dirt >> lib/version'"
    ));
    shop.begin(
        "x",
        "ls lib/inner/version lib/generated; mkdir lib/__pycache__; touch new lib/__pycache__/a.pyc",
    );
    shop.land("x").ok();
    shop.sh_in("lib", "echo 2 > version; git commit -qam Two")
        .ok();
    shop.sh("git update-index --cacheinfo 160000,$(git -C ../lib rev-parse HEAD),lib; git commit -qm Bump");
    wait_until("the merge", || {
        shop.sh("git diff --name-only main team") == "new"
    });

    shop.begin(
        "x",
        "grep -x 2 lib/version; ls lib/inner/version; touch newer",
    );
    shop.land("x").ok();
    assert_eq!(read(shop.path("out/runs")), "1\n1\n1\n2\n1\n2\n");
    shop.sh("desk down --remove; test ! -e ../shop.desk");
}

#[test]
fn a_submodules_ignored_files_and_stashes_are_kept_when_it_moves_or_goes() {
    let shop = with_submodules("check = 'true'");
    shop.sh("mkdir -p ~/.config/git; echo '*.notes' > ~/.config/git/ignore");
    shop.begin("x", "touch new lib/built.o; echo mine > lib/inner/my.notes");
    shop.land("x").ok();
    shop.sh_in("lib", "echo 2 > version; git commit -qam Two")
        .ok();
    shop.sh("git update-index --cacheinfo 160000,$(git -C ../lib rev-parse HEAD),lib; git commit -qm Bump");
    wait_until("the merge", || {
        shop.sh("git diff --name-only main team") == "new"
    });

    shop.begin(
        "x",
        "touch newer; grep -x 2 lib/version; echo 3 > lib/version; git -C lib stash -q",
    );
    shop.land("x").ok();
    shop.sh("desk down --remove");
    assert_eq!(
        shop.sh("cat ../shop.desk/x.kept-1/lib/inner/my.notes"),
        "mine"
    );
    assert_eq!(
        shop.sh("git -C ../shop.desk/x.kept-2/lib show stash:version"),
        "3"
    );
}

#[test]
fn an_edit_stays_in_a_submodule_that_has_lost_its_git() {
    let shop = with_submodules("check = 'true'");
    shop.begin("x", "touch new; rm -rf lib/.git; echo mine > lib/version");
    shop.land("x").fails(6, "inside the submodule `lib`");
    shop.retake(
        "x",
        "grep -x mine lib/version; git -C lib checkout -q version",
    );
    shop.land("x").ok();
}

#[test]
fn work_in_a_submodule_that_the_setup_has_cloned_is_noticed_and_kept() {
    let shop = having_submodules();
    shop.sh("git submodule -q deinit --all");
    let shop = shop.with_team(
        "check = 'true'\nreadable = ['~/lib']\nsetup = 'git -c protocol.file.allow=always submodule -q update --init'",
    );
    shop.begin("x", "touch new; echo mine > lib/version");
    shop.land("x").fails(6, "inside the submodule `lib`");
    shop.retake("x", "grep -x mine lib/version; git -C lib stash -q");
    shop.land("x").ok();
    let id = shop.begin("x", "echo again > lib/version");
    shop.tasks("set", &[&id, "--cancel"]).ok();
    shop.begin("x", "grep -x 1 lib/version || git -C lib checkout -q .");
    shop.sh("desk down --remove");
    let stashed = "cat ../shop.desk/x.kept-*/.git/modules/lib/logs/refs/stash";
    assert_has(&shop.sh(stashed), "WIP on");
}

#[test]
fn a_change_inside_a_submodule_goes_back_with_the_reason() {
    let shop = with_submodules("check = 'true'");
    for script in [
        "echo 2 > lib/version",
        "touch lib/inner/new.c",
        "rm -rf lib/.git; echo 2 > lib/version",
        "git -C lib commit -q --allow-empty -m Own",
    ] {
        let id = shop.begin("x", &format!("grep -x 1 lib/version; touch new; {script}"));
        shop.land("x").fails(6, "inside the submodule `lib`");
        shop.tasks("set", &[&id, "--cancel"]).ok();
    }
    shop.begin("x", "touch new; echo 2 > lib/version");
    shop.land("x").fails(6, "inside the submodule");
    shop.retake("x", "git -C lib checkout -q version");
    shop.land("x").ok();
    assert_eq!(shop.sh("git diff --name-only main team"), "new");
    shop.sh("git submodule -q deinit --all");
    assert_has(
        &shop.sh("desk up 2>&1"),
        "not checked out the submodule `lib`",
    );
}

#[test]
fn a_worktree_has_the_users_notes_and_links_that_resolve() {
    let shop = Shop::after(
        r"printf 'node_modules/\n.claude/\n*.local.md\n' | tee -a .gitignore | head -2 > .worktreeinclude",
    );
    shop.sh("mkdir -p node_modules/.bin node_modules/tool .claude ~/skills; echo skill > ~/skills/one; \
             echo 'readlink -f \"$0\"' > node_modules/tool/cli; ln -s ../tool/cli node_modules/.bin/tool; \
             ln -s ~/skills .claude/skills; echo 'Rule: never-touch-Billing' > CLAUDE.local.md");
    let shop = shop.with_team("check = 'true'");
    shop.begin("x", "cp CLAUDE.local.md quoted.md");
    let seen = shop.work(
        "x",
        "desk sandbox -- sh -c 'sh node_modules/.bin/tool; cat .claude/skills/one'",
    );
    assert!(
        seen.ends_with("shop.desk/x/node_modules/tool/cli\nskill"),
        "{seen}"
    );
    shop.land("x").ok();
    assert_eq!(shop.sh("git diff --name-only main team"), "quoted.md");
    shop.sh("desk down --remove; test ! -e ../shop.desk");
}

#[test]
fn what_cannot_be_copied_is_named_and_the_team_starts() {
    let shop = Shop::after(r"printf '.env\nkey\nnode_modules/\n' >> .gitignore");
    shop.sh("mkfifo .env; touch key; mkdir node_modules; cd node_modules; seq 10001 | xargs touch");
    let shop = shop.with_team("check = 'true'\ncopy = ['.env']");
    let utf16 = "\u{feff}# local\rkey\r\nnode_modules/"
        .encode_utf16()
        .flat_map(u16::to_le_bytes);
    shop.write(shop.path("shop/.worktreeinclude"), Vec::from_iter(utf16));
    let said = shop.sh("desk up --yes 2>&1");
    assert_has(&said, ".env is no plain file");
    assert_has(&said, "no copy of `node_modules/`");
    shop.begin("x", "ls key; test ! -e node_modules");
}

#[test]
fn each_worktree_has_a_compose_project_of_its_own() {
    let shop = Shop::with_coders(
        "check = 'echo $COMPOSE_PROJECT_NAME >> ../../out/runs'",
        1,
        "echo $COMPOSE_PROJECT_NAME >> ~/out/runs; touch new; desk tasks done ok",
    );
    shop.sh("desk tasks add Go; desk tasks wait");
    assert_eq!(read(shop.path("out/runs")), "ops-coder-1\nops-_check\n");
}

#[test]
fn a_folder_beside_the_repository_is_named_and_can_be_opened() {
    let shop =
        Shop::after("mkdir ../lib; echo true > ../lib/util.sh; echo '. ../lib/util.sh' > test.sh");
    shop.team_file(&format!("check = 'sh -e test.sh'\n{IDLE_TEAM}"));
    assert_has(
        &shop.sh_in("shop", "desk up").stderr,
        "test.sh names ../lib",
    );
    let shop = shop.with_team("check = 'sh -e test.sh'\nreadable = ['~/lib']");
    shop.begin("x", "touch new");
    shop.land("x").ok();
    shop.sh("desk down --remove; test ! -e ../shop.desk; ls ../lib/util.sh");
}

#[test]
fn a_purge_leaves_no_trace_once_all_is_merged() {
    for first in ["true", "desk down --remove"] {
        let shop = Shop::scripted(json!({})).with_team("check = 'true'\n[agents.writer]");
        let git_files =
            "find .git -type f -not -path '.git/objects/*' | grep -E 'desk|team' || true";
        shop.add_task(&["A change", "--for", "x"]);
        shop.retake("x", "touch new");
        shop.land("x").ok();
        shop.sh("git merge -q --squash team");
        shop.commit("All");
        shop.sh(first);
        let asked = shop.sh_in("shop", "desk down --purge").fails(1, "--yes");
        for part in ["#ops", "writer", "refs/heads/team"] {
            assert_has(&asked, part);
        }

        assert_eq!(shop.sh("desk down --purge --yes"), "#ops is purged");
        assert_eq!(shop.sh(git_files), "");
        assert_eq!(shop.sh("desk sessions list; desk channels list; ls ~/.config/desk/teams; ls ~/.config/desk/agents"), "");
        assert!(!shop.path("shop.desk").exists());
    }
}

#[test]
fn a_purge_keeps_work_that_is_not_merged_and_the_users_own_target() {
    let shop = Shop::with("check = 'true'");
    shop.begin("x", "touch landed");
    shop.land("x").ok();
    shop.begin("y", "touch unfinished; echo notes > own.log");
    let said = shop.sh("desk down --purge --yes");
    for part in ["refs/heads/team", "refs/desk/ops/t2-", "y.kept-1"] {
        assert_has(&said, part);
    }
    shop.sh("git show team:landed $(git for-each-ref --format='%(refname)' refs/desk):unfinished");

    let shop = Shop::with(ON_MAIN);
    shop.sh("git switch -qc other; desk down --purge --yes; git show main");
}
