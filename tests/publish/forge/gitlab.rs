//! GitLab's API for `acme/app`.

use super::{
    BOT, Call, Comment, Judged, OTHER_BOT, Request, STRANGER, State, answer, refusal, require,
};
use crate::support::{Value, json};

pub(super) fn serve(state: &mut State, call: &Call) -> Judged {
    let missing = || Ok(refusal(404, "404 Not found"));
    if call.url.path() == "/api/v4/user" {
        return Ok(answer(200, &json!({"id": BOT})));
    }
    if let Some(id) = call.url.path().strip_prefix("/api/v4/users/") {
        return Ok(answer(200, &json!({"bot": id == OTHER_BOT.to_string()})));
    }
    let Some(path) = call.url.path().strip_prefix("/api/v4/projects/acme%2Fapp") else {
        return missing();
    };
    let path: Vec<_> = path.split('/').skip(1).collect();
    let body = &call.body;
    let request = path.get(1).and_then(|number| state.request(number));
    match (call.method.as_str(), &path[..], request) {
        ("GET", [], _) => Ok(answer(200, &json!({"default_branch": "main"}))),
        ("GET", ["repository", "commits", commit], _) => {
            let Some(parents) = state.remote.parents(commit) else { return missing() };
            Ok(answer(200, &json!({"parent_ids": parents})))
        }
        ("GET", ["repository", "files", path, "raw"], _) => {
            Ok(state.remote.file(call, &path.replace("%2F", "/")))
        }
        ("GET", ["repository", "merge_base"], _) => {
            let refs = call.query("refs[]");
            Ok(match state.remote.ask(&["merge-base", &refs[0], &refs[1]]) {
                Some(id) => answer(200, &json!({"id": id})),
                None => refusal(400, "Could not find ref"),
            })
        }
        ("GET", ["merge_requests"], _) => {
            let all = state.requests.iter().rev();
            let wanted =
                all.filter(|it| call.query("source_branch").iter().all(|b| *b == it.branch));
            Ok(state.page(call, wanted.map(merge_request).collect()))
        }
        ("POST", ["merge_requests"], _) => {
            let fields = ["source_branch", "target_branch", "title", "description"];
            let opened = state.open_request(fields.map(|name| &body[name]), 409)?;
            Ok(opened.map_or_else(|refused| refused, |it| answer(201, &merge_request(&it))))
        }
        ("GET", ["merge_requests", _], Some(request)) => {
            let mut whole = merge_request(&request);
            whole["diff_refs"] = diff_refs(state, &request);
            Ok(answer(200, &whole))
        }
        ("PUT", ["merge_requests", _], Some(it)) => state.describe(&it, &body["description"]),
        ("GET", ["merge_requests", _, "diffs"], Some(request)) => {
            let is_small = |size: &String| size.parse::<u32>().unwrap() <= 30;
            require(call.query("per_page").iter().all(is_small), "GitLab 17.9 fails on this")?;
            let files = (state.remote.diff(&request).into_iter())
                .map(|it| json!({"new_path": it.path, "old_path": it.old_path, "diff": it.patch}));
            Ok(state.page(call, files.collect()))
        }
        ("GET", ["merge_requests", _, "notes"], Some(_)) => {
            let mut notes: Vec<_> = (state.comments.iter())
                .map(|it| json!({"id": it.id, "author": {"id": it.author}, "body": it.body}))
                .collect();
            if call.query("sort") != ["asc"] {
                notes.reverse();
            }
            Ok(state.page(call, notes))
        }
        ("POST", ["merge_requests", _, "notes"], Some(_)) => {
            state.add_comment(BOT, &state.text(&body["body"])?, None);
            Ok(answer(201, &json!({"id": state.last_id})))
        }
        ("PUT" | "DELETE", ["merge_requests", _, "notes", id], Some(_)) => {
            state.change_comment(id, call)
        }
        ("POST", ["merge_requests", _, "discussions"], Some(it)) => thread(state, &it, body),
        ("GET", ["merge_requests", _, "discussions"], Some(_)) => {
            let firsts = state.comments.iter().filter(|it| it.reply_to.is_none());
            Ok(state.page(call, firsts.map(|first| discussion(state, first)).collect()))
        }
        ("PUT", ["merge_requests", _, "discussions", id], Some(_)) => {
            require(body["resolved"] == true, "nothing to change")?;
            if !state.may_resolve {
                return Ok(refusal(403, "403 Forbidden"));
            }
            state.resolve(id).map(|()| answer(200, &json!({"id": id})))
        }
        ("GET", ["members", "all", id], _) if *id != STRANGER.to_string() => {
            Ok(answer(200, &json!({"access_level": 30})))
        }
        _ => missing(),
    }
}

fn discussion(state: &State, first: &Comment) -> Value {
    let user = |id: u64| json!({"id": id, "username": format!("user{id}")});
    let note = |it: &Comment| {
        json!({
            "id": it.id, "author": user(it.author), "body": it.body, "system": false,
            "resolved": first.resolved_by.is_some(), "resolved_by": first.resolved_by.map(user),
        })
    };
    let own = state.comments.iter().filter(|it| it.id == first.id || it.reply_to == Some(first.id));
    let changed = json!({"id": 0, "author": user(super::PERSON), "body": "changed this line", "system": true});
    json!({"id": format!("T{}", first.id), "notes": Vec::from_iter(own.map(note).chain([changed]))})
}

fn merge_request(it: &Request) -> Value {
    json!({
        "iid": it.number,
        "web_url": format!("https://forge.test/{}", it.number),
        "state": if it.state == "open" { "opened" } else { it.state },
        "author": {"id": it.author},
        "title": it.title,
        "description": Some(&it.body).filter(|body| !body.is_empty()),
        "source_project_id": if it.is_from_fork { 2 } else { 1 },
        "target_project_id": 1,
    })
}

fn diff_refs(state: &State, it: &Request) -> Value {
    json!({
        "base_sha": state.remote.ask(&["merge-base", &it.target, &it.branch]),
        "start_sha": state.remote.tip(&it.target),
        "head_sha": state.remote.tip(&it.branch),
    })
}

fn thread(state: &mut State, request: &Request, thread: &Value) -> Judged {
    let position = &thread["position"];
    require(position["position_type"] == "text", "no position")?;
    let refs = diff_refs(state, request);
    let is_right = |(name, sha): (&String, &Value)| position[name] == *sha;
    require(refs.as_object().unwrap().iter().all(is_right), "not the commits of a version")?;
    let mut diff = state.remote.diff(request).into_iter();
    let file =
        diff.find(|it| position["new_path"] == it.path && position["old_path"] == it.old_path);
    let file = file.ok_or("the paths are not in the diff")?;
    let Some(first) = position["new_line"].as_u64() else {
        let old = position["old_line"]
            .as_u64()
            .filter(|line| file.removes(*line))
            .ok_or("not a removed line")?;
        state.add_comment(
            BOT,
            &state.text(&thread["body"])?,
            Some(format!("{}:{old} old", file.path)),
        );
        return Ok(answer(201, &json!({"id": state.last_id.to_string()})));
    };
    let (_, old) = file.line(first).ok_or("line_code can't be blank")?;
    require(position["old_line"].as_u64() == old, "only an unchanged line has both numbers")?;
    let body = state.text(&thread["body"])?;
    let reach = body.split_once("```suggestion:-0+").and_then(|(_, rest)| rest.lines().next());
    let last = first + reach.map_or(0, |lines| lines.parse().unwrap());
    state.add_comment(BOT, &body, Some(format!("{}:{first}-{last}", file.path)));
    Ok(answer(201, &json!({"id": state.last_id.to_string()})))
}
