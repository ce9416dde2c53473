use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use proptest::prelude::*;
use serde_json::json;

use super::*;

const VALUE: &str = "made-up/secret+\"value\" 5d41402a";

fn masker() -> Masker {
    Masker::new([VALUE.into(), "true".into(), "".into()])
}

fn token() -> String {
    ["gh", "p_", &"a1B2".repeat(9)].concat()
}

fn key_lines() -> Vec<String> {
    let fence = |word| format!("-----{word} RSA {} KEY-----", "PRIVATE");
    vec![fence("BEGIN"), "MIIE".repeat(16), "Ab+/".repeat(16), "c2hvcnQ=".into(), fence("END")]
}

#[test]
fn clean_text_is_not_copied_and_short_values_are_not_secrets() {
    let text = "true: a task-with-a-rather-long-name, risk-0123456789012345678901234567890123";
    assert!(matches!(masker().mask(text), Cow::Borrowed(same) if same == text));
}

#[test]
fn masking_is_stable_and_recognizable() {
    let masked = masker().mask(&format!("a {VALUE} b {}", token())).into_owned();
    assert_eq!(masked, format!("a {MASK} b {MASK}"));
    assert_eq!(masker().mask(&masked), masked);
    assert!(Masker::holds_mask(&masked) && !Masker::holds_mask("masked"));
}

#[test]
fn overlapping_values_leave_no_part_of_either() {
    let masker = Masker::new(["abcdefgh12".into(), "gh12345678".into()]);
    assert_eq!(masker.mask("<abcdefgh12345678>"), format!("<{MASK}>"));
}

#[test]
fn everyday_encodings_of_a_value_are_masked() {
    let hex: String = VALUE.bytes().map(|byte| format!("{byte:02x}")).collect();
    let url = "made-up%2Fsecret%2B%22value%22%205d41402a".to_owned();
    let base64 =
        ["", "u:", "user:x", "usr:"].map(|user| STANDARD.encode(format!("{user}{VALUE}\n")));
    for text in [hex, url, json!(VALUE).to_string()].into_iter().chain(base64) {
        let masked = masker().mask(&text);
        assert!(masked.replace(MASK, "").len() <= 12, "{text} became {masked}");
    }
}

#[test]
fn the_lines_of_a_value_and_the_password_in_a_url_are_masked_alone() {
    let masker = Masker::new(["first-line\nsecond-line".into(), "pg://me:pa55word9@db/x".into()]);
    assert_eq!(masker.mask("first-line\nsecond-line\n"), format!("{MASK}\n{MASK}\n"));
    assert_eq!(masker.mask("> second-line pa55word9"), format!("> {MASK} {MASK}"));
}

#[test]
fn well_known_tokens_are_masked_without_being_given() {
    let tail = "A1b2".repeat(20);
    let prefixes =
        [["sk-", "ant-api03-"], ["sk-", "proj-"], ["gl", "pat-"], ["xa", "i-"], ["np", "m_"]];
    let mut tokens: Vec<_> = prefixes.iter().map(|prefix| prefix.concat() + &tail).collect();
    tokens.push(["AK", "IA", &"A2".repeat(8)].concat());
    tokens.push(format!("{0}J{tail}.{0}J{tail}.{tail}", "ey"));
    for token in tokens {
        assert_eq!(Masker::default().mask(&format!("k={token};")), format!("k={MASK};"));
    }
}

#[test]
fn a_private_key_is_masked_line_by_line_whatever_surrounds_its_lines() {
    for (before, after) in [("", ""), ("+", ""), ("  \"", "\\n\" +"), ("key.pem:7:", "\r")] {
        let text: String =
            key_lines().iter().map(|line| format!("{before}{line}{after}\n")).collect();
        let masked = Masker::default().mask(&format!("{text}done\n")).into_owned();
        assert_eq!(masked.lines().count(), 6);
        assert_eq!(masked.matches(MASK).count(), 3, "{masked}");
        assert!(!masked.contains("c2hv") && masked.ends_with("\ndone\n"), "{masked}");
    }
    let one_line = json!(key_lines().join("\n")).to_string();
    let masked = Masker::default().mask(&one_line);
    assert!(!masked.contains("MIIE") && !masked.contains("c2hv"), "{masked}");
}

#[test]
fn code_that_mentions_a_key_header_stays_readable() {
    let code = format!("if pem.starts_with(\"{}\") {{\n    load(pem)\n}}\n", key_lines()[0]);
    assert_eq!(Masker::default().mask(&code), code);
    let headers_on_one_line = key_lines()[0].repeat(10_000);
    assert!(!Masker::default().holds_secret(&headers_on_one_line));
}

#[test]
fn json_is_masked_in_keys_and_values() {
    let mut value = json!({"a": [1, {"b": VALUE}], VALUE: true});
    masker().mask_json(&mut value);
    assert_eq!(value, json!({"a": [1, {"b": MASK}], MASK: true}));
}

#[test]
fn names_tell_secrets_from_settings() {
    for name in ["DEPLOY_TOKEN", "npm_config__authToken", "PGPASSWORD", "API_KEY", "DATABASE_URL"] {
        assert!(looks_secret(name), "{name}");
    }
    for name in ["PATH", "PWD", "SSH_AUTH_SOCK", "TOKENIZERS_PARALLELISM", "KEY_FILE", "GIT_AUTHOR"]
    {
        assert!(!looks_secret(name), "{name}");
    }
}

#[test]
fn the_password_in_a_url_is_a_secret_whatever_its_variable_is_called() {
    let proxy = "http://me:made-up-9f3a@proxy.invalid:3128";
    let index = "https://index.invalid:8443/scope@1.0";
    let masker = Masker::new(secrets_in([("HTTPS_PROXY", proxy), ("INDEX", index)], &[]));
    assert_eq!(masker.mask(proxy), format!("http://me:{MASK}@proxy.invalid:3128"));
    assert_eq!(masker.mask(index), index);
}

#[test]
fn a_public_value_is_readable_unless_it_is_a_providers_key() {
    let (key, url) = ("made-up-key-0b6e41d7c2f9a835", "pg://me:Local-Passw0rd@db.invalid/x");
    let variables = [
        ("MODEL", key),
        ("COPY_OF_KEY", key),
        ("LOCAL_MODEL", "not-needed"),
        ("POSTGRES_PASSWORD", "postgres"),
        ("DATABASE_URL", url),
        ("CREDENTIALS", "\"type\": \"account\",\n\"id\": \"made-up-77\""),
        ("GITHUB_TOKEN", &token()),
    ];
    let variables = variables.map(|(name, value)| (name.to_owned(), value.to_owned()));
    let masker = Masker::of_environment(&variables, &["MODEL".into(), "LOCAL_MODEL".into()]);
    let public = ["\"type\": \"account\",", "Local-Passw0rd", "not-needed", "postgres"];
    let private = ["\"id\": \"made-up-77\"", url];
    assert_eq!(masker.exemptible(), public.into_iter().chain(private).collect());

    let claimed = public.into_iter().map(str::to_owned).chain([key.into(), token()]).collect();
    let masker = masker.except(claimed).with(["postgres".into()]);
    assert!(public.iter().all(|text| !masker.holds_secret(text)));
    assert!(!masker.holds_secret(&STANDARD.encode("postgres")));
    assert!(private.into_iter().chain([key, &token()]).all(|text| masker.mask(text) == MASK));
}

#[test]
fn a_value_is_found_in_bytes_but_a_mere_shape_is_not() {
    let wide = |order: fn(u16) -> [u8; 2]| VALUE.encode_utf16().flat_map(order).collect();
    for form in [VALUE.into(), wide(u16::to_le_bytes), wide(u16::to_be_bytes)] {
        let bytes = [vec![0xff; 10], form].concat();
        let [found] = &masker().values_in(&bytes)[..] else { panic!("{bytes:?}") };
        assert!(
            masker().holds_value(&bytes) && found.start >= 10 && found.len() >= bytes.len() - 11
        );
    }
    assert!(!masker().holds_value(token().as_bytes()) && !Masker::default().has_values());
}

#[test]
fn a_preview_never_shows_the_start_of_a_secret() {
    let stream = MaskStream::new(masker());
    assert_eq!(stream.preview(&format!("is {}", &VALUE[..23])), "is ");
    assert_eq!(stream.preview(&format!("is {}", &token()[..20])), "is ");
    for prompt in ["Continue? ", "Delete all? yes/no", "Install to /opt/app"] {
        assert_eq!(stream.preview(prompt), prompt);
    }
}

fn streamed(text: &str, size: usize) -> String {
    let mut stream = MaskStream::new(masker());
    let pieces = text.as_bytes().chunks(size).map(|piece| str::from_utf8(piece).unwrap());
    let masked: String = pieces.map(|piece| stream.push(piece)).collect();
    masked + &stream.finish()
}

#[test]
fn secrets_in_one_huge_line_are_masked_wherever_it_is_cut() {
    let text = format!("{VALUE} {} ", token()).repeat(3000);
    assert_eq!(streamed(&text, 4099), format!("{MASK} {MASK} ").repeat(3000));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_stream_is_masked_like_the_whole_text(
        parts in prop::collection::vec(0..6_usize, 0..12),
        size in 1..90_usize,
    ) {
        let kinds = [VALUE, &token(), &key_lines().join("\n"), "\n", " word ", &key_lines()[0]];
        let text: String = parts.iter().map(|part| kinds[*part]).collect();
        prop_assert_eq!(streamed(&text, size), masker().mask(&text));
    }
}
