//! GitHub Enterprise's API for `acme/app`, as the token of a job on Actions sees it.

use super::{BOT, Call, Judged, OTHER_BOT, Request, STRANGER, State, answer, refusal, require};
use crate::support::{Value, json};

pub(super) fn serve(state: &mut State, call: &Call) -> Judged {
    let missing = || Ok(refusal(404, "Not Found"));
    if call.url.path() == "/api/graphql" {
        return graphql(state, &call.body);
    }
    let Some(path) = call.url.path().strip_prefix("/api/v3/repos/acme/app") else {
        return missing();
    };
    let path: Vec<_> = path.split('/').skip(1).collect();
    let body = &call.body;
    let request = path.get(1).and_then(|number| state.request(number));
    match (call.method.as_str(), &path[..], request) {
        ("GET", [], _) => Ok(answer(200, &json!({"default_branch": "main"}))),
        ("GET", ["git", "commits", commit], _) => {
            let Some(parents) = state.remote.parents(commit) else { return missing() };
            let parents: Vec<_> = parents.iter().map(|sha| json!({"sha": sha})).collect();
            Ok(answer(200, &json!({"parents": parents})))
        }
        ("GET", ["contents", path @ ..], _) => {
            require(call.header("accept").contains("raw"), "the file would come in Base64")?;
            Ok(state.remote.file(call, &path.join("/")))
        }
        ("GET", ["compare", range], _) => {
            let counts = state.remote.ask(&["rev-list", "--left-right", "--count", range]);
            let status = match counts.as_deref().and_then(|it| it.split_once('\t')) {
                None => return missing(),
                Some(("0", "0")) => "identical",
                Some(("0", _)) => "ahead",
                Some((_, "0")) => "behind",
                Some(_) => "diverged",
            };
            Ok(answer(200, &json!({"status": status})))
        }
        ("GET", ["pulls"], _) => {
            let wanted = state.requests.iter().rev().filter(|it| {
                let owner = if it.is_from_fork { "stranger" } else { "acme" };
                call.query("head").iter().all(|head| *head == format!("{owner}:{}", it.branch))
                    && (it.state == "open" || call.query("state") == ["all"])
            });
            Ok(state.page(call, wanted.map(|it| pull(state, it)).collect()))
        }
        ("POST", ["pulls"], _) => {
            let fields = ["head", "base", "title", "body"].map(|name| &body[name]);
            let opened = state.open_request(fields, 422)?;
            Ok(opened.map_or_else(|refused| refused, |it| answer(201, &pull(state, &it))))
        }
        ("GET", ["pulls", _], Some(request)) => Ok(answer(200, &pull(state, &request))),
        ("PATCH", ["pulls", _], Some(request)) => state.describe(&request, &body["body"]),
        ("GET", ["pulls", _, "files"], Some(request)) => {
            let files = state.remote.diff(&request).into_iter().take(3_000).map(|it| {
                let renamed = (it.old_path != it.path).then_some(it.old_path);
                let patch = Some(it.patch).filter(|patch| !patch.is_empty());
                json!({"filename": it.path, "previous_filename": renamed, "patch": patch})
            });
            Ok(state.page(call, files.collect()))
        }
        ("GET", [kind @ ("pulls" | "issues"), _, "comments"], Some(_)) => {
            let all = state.comments.iter().filter(|it| it.place.is_some() == (*kind == "pulls"));
            let all = all.map(|it| {
                let (user, node) = (user(it.author), format!("C{}", it.id));
                json!({"id": it.id, "node_id": node, "user": user, "body": it.body, "in_reply_to_id": it.reply_to})
            });
            Ok(state.page(call, all.collect()))
        }
        ("POST", ["pulls", _, "reviews"], Some(request)) => review(state, &request, body),
        ("POST", ["issues", _, "comments"], Some(_)) => {
            state.add_comment(BOT, &state.text(&body["body"])?, None);
            Ok(answer(201, &json!({"id": state.last_id})))
        }
        ("PATCH" | "DELETE", [kind @ ("issues" | "pulls"), "comments", id], _) => {
            let is_inline =
                state.comments.iter().any(|it| it.id.to_string() == *id && it.place.is_some());
            require(
                is_inline == (*kind == "pulls"),
                "the two kinds of comment have their own paths",
            )?;
            state.change_comment(id, call)
        }
        ("GET", ["collaborators", login, "permission"], _) => {
            let permission = if user(STRANGER)["login"] == *login { "read" } else { "write" };
            Ok(answer(200, &json!({"permission": permission})))
        }
        _ => missing(),
    }
}

fn user(id: u64) -> Value {
    let suffix = if [BOT, OTHER_BOT].contains(&id) { "[bot]" } else { "" };
    json!({"id": id, "login": format!("user{id}{suffix}")})
}

fn graphql(state: &mut State, call: &Value) -> Judged {
    let (query, variables) = (call["query"].as_str().ok_or("no query")?, &call["variables"]);
    let data = if query == "{ viewer { databaseId } }" {
        json!({"viewer": {"databaseId": BOT}})
    } else if query.contains("reviewThreads(first: 100, after: $after)") {
        require(
            variables["owner"] == "acme" && variables["name"] == "app" && variables["number"] == 1,
            "another request",
        )?;
        let firsts = state.comments.iter().filter(|it| it.place.is_some() && it.reply_to.is_none());
        let all = Vec::from_iter(firsts.map(|it| {
            json!({
                "id": format!("T{}", it.id), "isResolved": it.resolved_by.is_some(),
                "resolvedBy": it.resolved_by.filter(|id| *id != BOT).map(user),
                "comments": {"nodes": [{"id": format!("C{}", it.id)}]},
            })
        }));
        let start = variables["after"].as_str().map_or(0, |cursor| cursor.parse().unwrap());
        let end = all.len().min(start + 100);
        let page = json!({"hasNextPage": end < all.len(), "endCursor": end.to_string()});
        json!({"repository": {"pullRequest": {"reviewThreads": {"pageInfo": page, "nodes": all[start..end]}}}})
    } else {
        require(query.contains("resolveReviewThread(input: {threadId: $id})"), "an unknown query")?;
        if !state.may_resolve {
            let error =
                json!({"type": "FORBIDDEN", "message": "Resource not accessible by integration"});
            return Ok(answer(
                200,
                &json!({"data": {"resolveReviewThread": null}, "errors": [error]}),
            ));
        }
        state.resolve(variables["id"].as_str().unwrap_or_default())?;
        json!({"resolveReviewThread": {"thread": {"isResolved": true}}})
    };
    Ok(answer(200, &json!({"data": data})))
}

fn pull(state: &State, it: &Request) -> Value {
    json!({
        "number": it.number,
        "html_url": format!("https://forge.test/{}", it.number),
        "state": if it.state == "open" { "open" } else { "closed" },
        "merged_at": (it.state == "merged").then_some("2026-01-01T00:00:00Z"),
        "user": {"id": it.author},
        "title": it.title,
        "body": Some(&it.body).filter(|body| !body.is_empty()),
        "head": {"sha": state.remote.tip(&it.branch).unwrap_or("0".repeat(40))},
    })
}

/// One bad comment fails them all.
fn review(state: &mut State, request: &Request, review: &Value) -> Judged {
    require(review["event"] == "COMMENT", "the review would stay pending")?;
    require(review["commit_id"] == json!(state.remote.tip(&request.branch)), "not the head")?;
    state.text(&review["body"])?;
    let (diff, mut comments) = (state.remote.diff(request), Vec::new());
    for comment in review["comments"].as_array().ok_or("no comments")? {
        let file =
            diff.iter().find(|it| comment["path"] == it.path).ok_or("path not in the diff")?;
        let last = comment["line"].as_u64().ok_or("no line")?;
        let start = comment["start_line"].as_u64();
        if comment["side"] == "LEFT" {
            require(start.is_none() && file.removes(last), "not a removed line")?;
            comments.push((state.text(&comment["body"])?, format!("{}:{last} old", file.path)));
            continue;
        }
        require(comment["side"] == "RIGHT", "the wrong side")?;
        let is_range = |first| first < last && comment["start_side"] == "RIGHT";
        require(start.is_none_or(is_range), "start_line must precede line")?;
        let first = start.unwrap_or(last);
        let hunk = |line| file.line(line).map(|it| it.0).ok_or("line not in the diff");
        require(hunk(first)? == hunk(last)?, "the lines are in different hunks")?;
        comments.push((state.text(&comment["body"])?, format!("{}:{first}-{last}", file.path)));
    }
    state.reviews += 1;
    comments.into_iter().for_each(|(body, place)| state.add_comment(BOT, &body, Some(place)));
    Ok(answer(200, &json!({"id": state.reviews})))
}
