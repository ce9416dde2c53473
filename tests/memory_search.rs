//! Searching the memory with an embedding model.

use std::fs;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};

use crate::support::*;

const NOTES: &str = "\
- Compilation takes ten minutes without the shared cache.
- Compilation takes ten minutes, without the shared cache!
- Releases are tagged on Tuesdays.
- The database of the tests listens on port 5433.
";
/// The scripted model has one dimension for each group of words.
const TOPICS: [&[&str]; 3] = [&["compilation", "builds"], &["releases", "ship"], &["database"]];
const TOKENS_PER_TEXT: usize = 7;

fn workflow(url: &str, more: &str) -> String {
    format!(
        "
        memory: {{embeddings: local/embed}}
        providers:
          local: {{api: openai-chat, base_url: '{url}/v1'}}
        models:
          local/embed: {{context_window: 512, price: {{input: 1, output: 0}}}}
        tasks:
          t: {{prompt: Job=t Look it up., {more}}}"
    )
}

fn answer(status: StatusCode, body: &serde_json::Value) -> Response {
    (status, [("content-type", "application/json")], body.to_string()).into_response()
}

fn embed(request: &Received) -> Response {
    let body = request.json();
    let fields = Vec::from_iter(body.as_object().unwrap().keys());
    assert_eq!(request.uri.path(), "/v1/embeddings");
    assert_eq!(fields.len(), 3, "{fields:?}");
    let row = |(index, text): (usize, &serde_json::Value)| {
        let text = text.as_str().unwrap().to_lowercase();
        let share = |words: &[&str]| f32::from(words.iter().any(|it| text.contains(it))) + 0.01;
        json!({"object": "embedding", "index": index, "embedding": TOPICS.map(share)})
    };
    let data = Vec::from_iter(body["input"].as_array().unwrap().iter().enumerate().rev().map(row));
    let tokens = data.len() * TOKENS_PER_TEXT;
    answer(
        StatusCode::OK,
        &json!({"data": data, "usage": {"prompt_tokens": tokens, "total_tokens": tokens}}),
    )
}

/// A project with [`NOTES`], whose agents search for `query` once.
fn searching(query: &'static str) -> (Project, Server) {
    let project = Project::new();
    let server = project.serve(move |request| match request.step() {
        _ if request.header("x-orch-purpose") == Some("memory") => say("NONE"),
        0 if request.job() == "t" => call("memory_search", json!({"query": query})),
        _ => done(),
    });
    project.run("memory: true\ntasks: {first: {run: 'true'}}").exits(0);
    let mut files = project.files_under("home/.local/state/orch/memory");
    files.retain(|path| path.ends_with("MEMORY.md"));
    fs::write(&files[0], NOTES).unwrap();
    (project, server)
}

fn found(server: &Server) -> Vec<String> {
    let request = server.requests_of("t").pop().unwrap();
    request.last_result().lines().filter(|it| it.starts_with("- [")).map(Into::into).collect()
}

fn texts(embedder: &Recorder) -> usize {
    embedder.received().iter().map(|it| it.json()["input"].as_array().unwrap().len()).sum()
}

#[test]
fn a_note_is_found_by_its_meaning_and_is_embedded_once() {
    let (project, server) = searching("slow builds");
    let embedder = Recorder::start(async |request| embed(&request));
    let result = project.run(&workflow(&embedder.url(), "for_each: [a, b, c]")).exits(0).json();

    let found = found(&server);
    assert_mentions(&found[0], &["Compilation"]);
    assert_eq!(found.concat().matches("Compilation").count(), 1, "{found:?}");
    assert_eq!(texts(&embedder), 3 + NOTES.lines().count());
    let embedded = (texts(&embedder) * TOKENS_PER_TEXT * 10_000) as u64;
    assert_eq!(result["usage"]["total_cost_usd_ticks"], server.bill().ticks() + embedded);

    project.run(&workflow(&embedder.url(), "")).exits(0);
    assert_eq!(texts(&embedder), 4 + NOTES.lines().count());
}

#[test]
fn a_keyword_decides_between_notes_that_mean_as_much() {
    let (project, server) = searching("ship the database on 5433");
    let embedder = Recorder::start(async |request| embed(&request));
    project.run(&workflow(&embedder.url(), "")).exits(0);

    let found = found(&server);
    assert_mentions(&found[0], &["5433"]);
    assert_mentions(&found[1], &["Releases"]);
}

#[test]
fn a_useless_answer_is_reported_and_the_search_uses_keywords() {
    let rejection = json!({"error": {"message": "This server does not support embeddings."}});
    let zeros = json!({"data": [{"embedding": [0, 0]}], "usage": {"prompt_tokens": 1}});
    for (status, body) in [(StatusCode::NOT_IMPLEMENTED, rejection), (StatusCode::OK, zeros)] {
        let (project, server) = searching("releases");
        let embedder = Recorder::start(move |_| std::future::ready(answer(status, &body)));
        let run = project.run(&workflow(&embedder.url(), "")).exits(0);

        assert_mentions(&run.stderr, &["keywords only", "local/embed"]);
        assert_eq!(found(&server).len(), 1);
    }
}

#[test]
fn an_embedding_that_the_budget_cannot_pay_is_not_sent() {
    let (project, _server) = searching("slow builds");
    let embedder = Recorder::start(async |request| embed(&request));
    let dear = workflow(&embedder.url(), "budget: {usd: 2}").replace("input: 1,", "input: 90000,");

    assert_eq!(project.run(&dear).report(3)["t"].ending().1, "task_budget");
    assert_eq!(texts(&embedder), 0);
}

#[test]
fn a_provider_without_embeddings_is_refused_at_load() {
    let (project, _server) = searching("anything");
    let workflow = workflow("http://localhost", "").replace("openai-chat", "anthropic-messages");
    assert_mentions(&project.run(&workflow).exits(2).stderr, &["Embeddings API"]);
}

#[test]
#[ignore = "needs a llama.cpp server with embeddings at ORCH_TEST_LLAMA_EMBEDDINGS_URL"]
fn llama_cpps_embeddings_find_a_note_without_a_shared_word() {
    let url = std::env::var("ORCH_TEST_LLAMA_EMBEDDINGS_URL").unwrap();
    for (query, note) in [("why is building so slow", "Compilation"), ("where is Postgres", "5433")]
    {
        let (project, server) = searching(query);
        let run = project.run(&workflow(&url, "")).exits(0);

        let found = found(&server);
        assert_mentions(&found[0], &[note]);
        assert_eq!(found.concat().matches("Compilation").count(), 1, "{found:?}");
        assert!(run.json()["usage"]["total_cost_usd_ticks"].as_u64() > Some(server.bill().ticks()));
    }
}
