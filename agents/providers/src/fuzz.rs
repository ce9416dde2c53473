//! Targets for `scripts/fuzz.sh`.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use orch_agents::model::Model;
use orch_agents::provider::{Api, Dialect, Provider};
use orch_agents::usage::Charge;
use reqwest::header::HeaderMap;

use crate::billing::Terms;
use crate::errors::ApiError;
use crate::forward::{Forwarded, PromptMeter};
use crate::stream::StreamReader;
use crate::wire::Protocol;
use crate::{RawReply, chat, messages, responses};

fn model(api: Api) -> Model {
    let provider = Arc::new(Provider::custom("p", api, "https://api.openai.com/v1"));
    let price = orch_agents::catalog::lookup(&provider, "gpt-4o").unwrap().price;
    Model::new("p/m".parse().unwrap(), provider, 100_000, 8_000, price)
}

/// The reply and its charge, for a body that arrives in chunks of `size` bytes.
async fn read(protocol: &Protocol, model: &Model, body: &[u8], size: usize) -> (String, Charge) {
    let chunks = body.chunks(size).map(|it| Ok::<_, Infallible>(Bytes::copy_from_slice(it)));
    let stream = futures_util::stream::iter(Vec::from_iter(chunks));
    let kind = if body.starts_with(b"{") { "application/json" } else { "text/event-stream" };
    let response = http::Response::builder().header("content-type", kind);
    let response = response.body(reqwest::Body::wrap_stream(stream)).unwrap();
    let (dialect, raw) = (Dialect::Compatible, Some(RawReply::default()));
    let assembler = (protocol.assembler)(dialect, 100);
    let mut reader = StreamReader { assembler, stated_cost: None, dialect, has_output: false, raw };
    let ending = reader.read(response.into(), Duration::from_secs(60), 100, || {}).await;

    reader.raw.unwrap().without_reasoning().into_body();
    let (price, at) = (model.price.as_ref(), Default::default());
    let terms = Terms { dialect, price, regional_price: None, at };
    let charge = terms.charge(reader.assembler.usage(), reader.stated_cost);
    (format!("{} {:?}", ending.is_ok(), reader.assembler.finish()), charge)
}

#[test]
fn fuzz_streams() {
    let model = model(Api::OpenaiChat);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let rig = std::panic::AssertUnwindSafe((model, runtime));
    bolero::check!().with_iterations(100).for_each(|body| {
        let (model, runtime) = &*rig;
        // The library for server-sent events may fail sooner or later on these, by their chunks.
        let is_text = str::from_utf8(body).is_ok();
        ApiError::from_body(&String::from_utf8_lossy(body));
        for protocol in [&chat::PROTOCOL, &messages::PROTOCOL, &responses::PROTOCOL] {
            let [whole, cut] =
                [usize::MAX, 61].map(|it| runtime.block_on(read(protocol, model, body, it)));
            assert!(whole == cut || !is_text, "{whole:?} {cut:?}");
            assert_ne!(whole.1, Charge::Free);
        }
    });
}

#[test]
fn fuzz_metering_proxy() {
    let models = [Api::OpenaiChat, Api::OpenaiResponses, Api::AnthropicMessages].map(model);
    bolero::check!().with_iterations(100).for_each(|body| {
        for model in &models {
            let parse =
                |body: &[u8]| Forwarded::parse(model.provider.api, None, &HeaderMap::new(), body);
            let Ok(mut request) = parse(body) else { continue };
            request.result_of("x");
            request.texts_mut().for_each(|text| text.push('x'));
            assert!(PromptMeter::default().measure(&request, model).tokens.bound > 0);

            // Whatever reaches the provider has orch's limit and tier, and nothing billed apart.
            let Ok(request) = parse(body) else { continue };
            let adjusted = request.for_model(model).adjust(model);
            adjusted.extras.thinking_within(2_000);
            let tier = adjusted.body.get("service_tier");
            assert!(tier.is_none_or(|it| *it == "default"));
            assert_eq!(parse(adjusted.body.to_string().as_bytes()).unwrap().output_limit(), None);
        }
    });
}
