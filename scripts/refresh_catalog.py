#!/usr/bin/env python3
"""Rebuilds agents/data/catalog.tsv from two public catalogs.

The sources are `data/prices.json` of the genai-prices crate and
`model_prices_and_context_window_backup.json` of the litellm package. Where their rates differ, the
dearer is taken and the difference is printed. A model that only one of them has is taken from it.
Amounts never pass through a float, and a rule that is not understood stops the import.
"""

import argparse
import datetime
import fnmatch
import json
import re
from decimal import Decimal
from pathlib import Path
from typing import Any

Json = dict[str, Any]

OUTPUT = Path(__file__).resolve().parent.parent / "agents" / "data" / "catalog.tsv"
TICKS_PER_USD = 10**10

# Our name for a vendor: its id in genai-prices, and the prefix of its keys in litellm.
VENDORS = {
    "anthropic": ("anthropic", ""),
    "openai": ("openai", ""),
    "azure": ("azure", "azure/"),
    "xai": ("x-ai", "xai/"),
    "gemini": ("google", "gemini/"),
    "deepseek": ("deepseek", "deepseek/"),
    "openrouter": ("openrouter", "openrouter/"),
}
# Our name for a cloud's list of prices, and the litellm keys that it takes its models from. Only
# litellm has the regions' prices. The first key that gives a name wins.
CLOUDS = {
    "bedrock": [
        r"((?:[a-z-]+\.)?(?:anthropic|openai)\.[\w.:-]+)",
        r"bedrock/([a-z-]+-\d/(?:anthropic|openai)\.[\w.:-]+)",
    ],
    "mantle": [r"bedrock_mantle/((?:[a-z-]+-\d/)?(?:anthropic|openai)\.[\w.-]+)"],
    "vertex": [r"vertex_ai/((?:claude|gemini)-[\w.@-]+)", r"(gemini-[\w.-]+)"],
    "azure": [r"azure/((?:us|eu|apac|us-gov)/[\w.-]+)"],
}
# The vendors that take `service_tier: flex` in the body of a request.
FLEX_VENDORS = {"openai", "azure", "bedrock", "mantle"}
RATES = {
    "input_mtok": "input",
    "output_mtok": "output",
    "cache_read_mtok": "cache_read",
    "cache_write_mtok": "cache_write",
    "cache_write_1h_mtok": "cache_write_long",
}
LITELLM_RATES = {
    "input": ["input_cost_per_token"],
    "output": ["output_cost_per_token"],
    "cache_read": ["cache_read_input_token_cost"],
    "cache_write": ["cache_creation_input_token_cost"],
    "cache_write_long": [
        "cache_creation_input_token_cost_above_1hr",
        "cache_creation_input_token_cost_above_12hr",
    ],
}
LITERAL_RULES = {"equals": "{}", "starts_with": "{}*", "ends_with": "*{}", "contains": "*{}*"}
NOT_SPEECH = "^(?!.*-[tT][tT][sS](?:$|-))"


def patterns(rule: Json) -> list[str]:
    """A match rule as patterns: `*` is any text, `#` a digit, and a leading `!` excludes."""
    ((kind, value),) = rule.items()
    if kind in LITERAL_RULES and not re.search(r"[*#!\t|]", value):
        return [LITERAL_RULES[kind].format(value.lower())]
    if kind == "or":
        return [pattern for part in value for pattern in patterns(part)]
    if kind == "and" and value[1:] == [{"regex": NOT_SPEECH}]:
        return [*patterns(value[0]), "!*-tts", "!*-tts-*"]
    if kind == "regex":
        return regex_patterns(value)
    raise SystemExit(f"unknown match rule: {rule}")


def regex_patterns(regex: str) -> list[str]:
    if choice := re.search(r"\[([-@.]+)\]", regex):
        options = [regex.replace(choice[0], re.escape(char), 1) for char in choice[1]]
        return [pattern for option in options for pattern in regex_patterns(option)]
    text = re.sub(r"\\d(?:\{(\d+)\})?", lambda digits: "#" * int(digits[1] or 1), regex)
    simple = re.fullmatch(r"\^((?:[\w#/@-]|\\[.-])+)(\$?)", text)
    if not simple:
        raise SystemExit(f"unknown regular expression: {regex}")
    return [simple[1].replace("\\", "") + ("" if simple[2] else "*")]


def rate(price: Any, prompt: int) -> int:
    """Ticks for a million tokens, in a request with a prompt of this size."""
    if isinstance(price, dict):
        passed = {tier["start"]: tier["price"] for tier in price["tiers"] if prompt > tier["start"]}
        price = passed[max(passed)] if passed else price["base"]
    return round(Decimal(price) * TICKS_PER_USD)


def litellm_thresholds(facts: Json) -> set[int]:
    found = (re.fullmatch(r"input_cost_per_token_above_(\d+)k_tokens", key) for key in facts)
    return {int(match[1]) * 1000 for match in found if match}


def litellm_rates(facts: Json, prompt: int, service_tier: str | None) -> dict[str, int]:
    """Ticks for a million tokens. A rate of zero is litellm's way of having none."""
    passed = max((size for size in litellm_thresholds(facts) if prompt > size), default=None)
    suffix = f"_above_{passed // 1000}k_tokens" if passed else ""
    suffix += f"_{service_tier}" if service_tier else ""
    return {
        name: round(Decimal(facts[key + suffix]) * 10**6 * TICKS_PER_USD)
        for name, keys in LITELLM_RATES.items()
        for key in keys
        if facts.get(key + suffix)
    }


def bands(prices: Json, facts: Json, **when: Any) -> list[Json]:
    """The dearer of both sources' rates for each range of prompt sizes, smallest first."""
    known = {name: prices[key] for key, name in RATES.items() if key in prices}
    tiered = [price for price in known.values() if isinstance(price, dict)]
    starts = {tier["start"] for price in tiered for tier in price["tiers"]}
    result: list[Json] = []
    for above in [None, *sorted(starts | litellm_thresholds(facts))]:
        prompt = 0 if above is None else above + 1
        rates = {name: rate(price, prompt) for name, price in known.items()}
        for name, other in litellm_rates(facts, prompt, when.get("service_tier")).items():
            rates[name] = max(rates.get(name, 0), other)
        if facts.get("mode") == "embedding":
            rates.setdefault("output", 0)
        if not result or rates != result[-1]["rates"]:
            result.append(without_none({**when, "above": above, "rates": rates}))
    return result


def is_complete(band: Json) -> bool:
    return {"input", "output"} <= set(band["rates"])


def start_of(entry: Json) -> str:
    return str(entry.get("constraint", {}).get("start_date", ""))


def hours_of(entry: Json) -> list[str] | None:
    constraint = entry.get("constraint", {})
    if "start_time" not in constraint:
        return None
    times = [constraint["start_time"], constraint["end_time"]]
    if not all(time.endswith("Z") for time in times):
        raise SystemExit(f"hours that are not in UTC: {constraint}")
    return [time.removesuffix("Z") for time in times]


def is_cheaper_at_weekends(model: Json, facts: Json) -> bool:
    windows = facts.get("off_peak_pricing", {}).get("windows", [])
    whole_weekend = {"hours_utc": "00:00-00:00", "weekdays": [6, 7]}
    return whole_weekend in windows or "all day at weekends" in model.get("price_comments", "")


def price(model: Json, facts: Json, today: str) -> Json | None:
    """Today's rates and announced ones, in an order where the last that applies wins."""
    periods = model["prices"]
    if not isinstance(periods, list):
        periods = [{"prices": periods}]
    if not any(period["prices"] for period in periods) and model["id"].endswith(":free"):
        return {"standard": {"input": 0, "output": 0}}
    variants = [v for v in model.get("price_variants", []) if set(v["when"]) == {"service_tier"}]
    later = sorted({start_of(entry) for entry in periods + variants if start_of(entry) > today})
    result = []
    for day in [today, *later]:
        since = {"from": None if day == today else day}
        # Litellm has only today's rates, and of those that depend on the hour, the peak.
        peak = facts if day == today else {}
        begun = [period for period in periods if start_of(period) <= day]
        last = max(index for index, period in enumerate(begun) if not hours_of(period))
        usual = peak if last == len(begun) - 1 else peak.get("off_peak_pricing", {})
        result += bands(begun[last]["prices"], usual, **since)
        weekdays_only = is_cheaper_at_weekends(model, facts) or None
        for period in begun[last + 1 :]:
            when = {"hours": hours_of(period), "weekdays_only": weekdays_only}
            result += bands(period["prices"], peak, **since, **when)
        tiers: dict[str, Json] = {}
        for variant in reversed(variants):
            if variant["prices"] and start_of(variant) <= day:
                tier = variant["when"]["service_tier"]
                tiers[tier] = tiers.get(tier, begun[last]["prices"]) | variant["prices"]
        for tier, prices in sorted(tiers.items()):
            result += bands(prices, peak, **since, service_tier=tier)
        if "flex" not in tiers:
            flex = bands({}, peak, **since, service_tier="flex")
            result += flex if all(map(is_complete, flex)) else []
    if not all(map(is_complete, result)):
        return None
    return without_none({"standard": result[0]["rates"], "exceptions": result[1:] or None})


def abilities(is_claude: bool, facts: Json) -> Json | None:
    if not facts:
        return None
    signs = ["output_config", "adaptive_thinking"] if is_claude else ["reasoning"]
    reasons = any(facts.get(f"supports_{sign}") for sign in signs)
    extra = [name for name in ("xhigh", "max") if facts.get(f"supports_{name}_reasoning_effort")]
    flags = {
        "adaptive_thinking": facts.get("supports_adaptive_thinking"),
        "cache_breakpoints": facts.get("supports_prompt_cache_breakpoint"),
        "blind": facts.get("supports_vision") is False,
        "regional": "us" in facts.get("provider_specific_entry", {})
        or "regional_processing_uplift_multiplier_eu" in facts
        or "regional_endpoint_uplift_multiplier" in facts,
    }
    efforts = ["low", "medium", "high", *extra] if reasons else []
    return {"efforts": efforts} | {name: True for name, value in flags.items() if value}


def without_none(entry: Json) -> Json:
    return {key: value for key, value in entry.items() if value is not None}


def entry(vendor: str, model: Json, facts: Json, today: str) -> Json:
    sizes = (model.get("context_window"), facts.get("max_input_tokens"))
    is_claude = vendor == "anthropic" or vendor in CLOUDS and "claude" in model["id"]
    if vendor not in FLEX_VENDORS and not model.get("price_variants"):
        facts = {key: value for key, value in facts.items() if not key.endswith("_flex")}
    return without_none(
        {
            "context_window": min((size for size in sizes if size), default=None),
            "max_output_tokens": facts.get("max_output_tokens") or None,
            "abilities": abilities(is_claude, facts),
            "price": price(model, facts, today),
        }
    )


def accepts(names: list[str], name: str) -> bool:
    def hit(pattern: str) -> bool:
        return fnmatch.fnmatchcase(name, pattern.replace("#", "[0-9]"))

    return any(map(hit, names)) and not any(hit(it[1:]) for it in names if it.startswith("!"))


def litellm_models(vendor: str, litellm: Json, today: str) -> dict[str, Json]:
    """The vendor's current chat models by name, without regional and fine-tuned variants."""
    found = {}
    for key, facts in litellm.items():
        name = key.removeprefix(VENDORS[vendor][1]).lower()
        plain = r"[\w.:/~-]+" if vendor == "openrouter" else r"[\w.-]+"
        if (
            facts.get("litellm_provider") == vendor
            and facts.get("mode") in ("chat", "responses")
            and facts.get("deprecation_date", today) >= today
            and re.fullmatch(plain, name)
        ):
            found[name] = facts
    return found


def entries(vendor: str, models: list[Json], litellm: Json, today: str) -> dict[str, Json]:
    """By patterns, of which the first that accepts a name wins."""
    listed: dict[str, Json] = {}
    for model in models:
        names = patterns(model["match"])
        keys = [VENDORS[vendor][1] + name.strip("*") for name in [model["id"], *names]]
        facts: Json = next((litellm[key] for key in keys if key in litellm), {})
        listed.setdefault("|".join(names), entry(vendor, model, facts, today))
        own, both = (price(model, it, today) for it in ({}, facts))
        if own and both and any(both["standard"][it] > r for it, r in own["standard"].items()):
            print(f"{vendor}/{model['id']}: litellm is dearer")
    added = {}
    for name, facts in litellm_models(vendor, litellm, today).items():
        unlisted: Json = {"id": name, "prices": {}}
        model = next((it for it in models if accepts(patterns(it["match"]), name)), unlisted)
        usual = {} if model is unlisted else listed["|".join(patterns(model["match"]))]
        exact = entry(vendor, model, facts, today)
        # A pattern may cover a newer model that costs more than the one that it was written for.
        if "price" in exact and is_dearer(exact["price"], usual.get("price")):
            added[name] = exact
    return added | {k: v for k, v in listed.items() if k not in added}


def cloud_entries(vendor: str, models: list[Json], litellm: Json, today: str) -> dict[str, Json]:
    """By name. `models` are those of genai-prices, for the price rises that it knows of."""
    found: dict[str, Json] = {}
    for rule in CLOUDS[vendor]:
        for key, facts in litellm.items():
            match = re.fullmatch(rule, key)
            is_current = facts.get("deprecation_date", today) >= today
            if match and is_current and facts.get("mode") in ("chat", "responses", "embedding"):
                name = match[1].lower()
                listed = (it for it in models if accepts(patterns(it["match"]), name))
                model: Json = next(listed, {"id": name, "prices": {}})
                found.setdefault(name, entry(vendor, model, facts, today))
    return found


def is_dearer(one: Json, other: Json | None) -> bool:
    return not other or any(
        one["standard"][it] > other["standard"][it] for it in ("input", "output")
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("genai_prices", type=Path, help="prices.json of genai-prices")
    parser.add_argument("litellm", type=Path, help="the model list of litellm")
    parser.add_argument("--date", type=datetime.date.fromisoformat, help="default: today, in UTC")
    args = parser.parse_args()
    today = (args.date or datetime.datetime.now(datetime.UTC).date()).isoformat()
    providers = json.loads(args.genai_prices.read_bytes(), parse_float=Decimal)
    models = {provider["id"]: provider["models"] for provider in providers}
    litellm = json.loads(args.litellm.read_bytes(), parse_float=Decimal)
    lists = [(it, entries(it, models[name], litellm, today)) for it, (name, _) in VENDORS.items()]
    known = {"vertex": models["google"]}
    lists += [(it, cloud_entries(it, known.get(it, []), litellm, today)) for it in CLOUDS]
    rows = [
        f"{vendor}\t{names}\t{json.dumps(found, separators=(',', ':'))}"
        for vendor, listed in lists
        for names, found in listed.items()
    ]
    OUTPUT.write_text("\n".join([today, *rows, ""]), encoding="utf-8")
    print(f"{OUTPUT}: {len(rows)} models")


if __name__ == "__main__":
    main()
