//! Reads an entry of `models`, over the one for the same model in the user config.

use orch_agents::catalog::Listing;
use orch_agents::model::ModelId;
use orch_agents::money::{Rate, Ticks};
use orch_agents::price::{Price, ServiceTier};

use crate::diagnostic::{Diagnostics, Read};
use crate::keys;
use crate::models::{Registry, Routing, UNLISTED, over};
use crate::reader::Fields;
use crate::yaml::{Entry, Node};

pub(super) fn read(
    entry: &Entry,
    is_user: bool,
    registry: &mut Registry,
    report: &mut Diagnostics,
) {
    let Entry { name, key, value } = entry;
    let fields = Fields::of(value, &keys::MODEL, report);
    let listing = fields.map_or(UNLISTED, |fields| listing(fields, report));
    let id = report.keep(name.parse::<ModelId>().map_err(|error| key.error(error.to_string())));
    // The user config may name a provider that only some workflows define.
    let check_provider =
        |id: &ModelId| if is_user { Ok(()) } else { registry.provider(id).map(drop) };
    let lower = id.as_ref().and_then(|id| registry.routing.get(id)).cloned().unwrap_or_default();
    let routing = fields.map(|fields| routing(fields, id.as_ref(), lower, &check_provider, report));
    let Some(id) = id else { return };
    report.keep(check_provider(&id).map_err(|error| error.at(key)));
    registry.routing.extend(routing.map(|routing| (id.clone(), routing)));
    let lower = registry.listings.remove(&id).unwrap_or(UNLISTED);
    registry.listings.insert(id, over(listing, lower));
}

fn listing(fields: Fields<'_>, report: &mut Diagnostics) -> Listing {
    let context_window = fields.read("context_window", report, Node::count);
    let max_output_tokens =
        fields.read("max_output_tokens", report, |node| match node.count()? {
            tokens if context_window.is_some_and(|window| tokens >= window) => Err(node
                .span
                .error("a reply of this length would leave no room for the prompt")
                .hint("make it less than `context_window`")),
            tokens => Ok(tokens),
        });
    let price = fields.get("price").map(|node| price(node, report).unwrap_or_else(Price::free));
    Listing { context_window, max_output_tokens, price }
}

fn routing(
    fields: Fields<'_>,
    id: Option<&ModelId>,
    lower: Routing,
    check_provider: &dyn Fn(&ModelId) -> Read<()>,
    report: &mut Diagnostics,
) -> Routing {
    let service_tier = fields
        .read("service_tier", report, |node| node.choice("service tier", keys::SERVICE_TIERS));
    let service_tier = service_tier.unwrap_or(lower.service_tier);
    let step_up_after = fields.read("step_up_after", report, |node| match service_tier {
        ServiceTier::Flex => node.duration(),
        ServiceTier::Standard => Err(node
            .span
            .error("`step_up_after` applies only to the flex tier")
            .hint("add `service_tier: flex`, or remove it")),
    });
    let fallback = fields.get("fallback").map(|list| {
        let mut ids = Vec::new();
        for node in list.one_or_many() {
            let other = node.parsed().and_then(|other: ModelId| {
                match Some(&other) == id || ids.contains(&other) {
                    true => Err(node
                        .span
                        .error(format!("`{other}` has been tried by then"))
                        .hint("remove it")),
                    false => {
                        check_provider(&other).map(|()| other).map_err(|error| error.at(&node.span))
                    }
                }
            });
            ids.extend(report.keep(other));
        }
        ids
    });
    let flex_price =
        fields.get("flex_price").map(|node| price(node, report).unwrap_or_else(Price::free));
    Routing {
        service_tier,
        flex_price: flex_price.or(lower.flex_price),
        step_up_after: step_up_after.or(lower.step_up_after),
        fallback: fallback.unwrap_or(lower.fallback),
        fallback_after: fields
            .read("fallback_after", report, Node::duration)
            .or(lower.fallback_after),
    }
}

fn price(node: &Node, report: &mut Diagnostics) -> Option<Price> {
    let fields = Fields::of(node, &keys::PRICE, report)?;
    for name in ["input", "output"].into_iter().filter(|name| fields.get(name).is_none()) {
        let error = node.span.error(format!("this price has no `{name}`"));
        report.push(error.hint("give `input` and `output`, in US dollars for a million tokens"));
    }
    let rate = |node: &Node| {
        Ticks::from_usd(node.word()?).map(Rate).map_err(|error| node.span.error(error.to_string()))
    };
    let [input, output, cache_read, cache_write] = ["input", "output", "cache_read", "cache_write"]
        .map(|name| fields.read(name, report, rate));
    Some(Price::flat(input?, output?, cache_read, cache_write))
}
