"""Rewrites table.tsv from the installed genai-prices package.

pip install --upgrade genai-prices && python3 internal/run/price/update.py
"""

import json
import re
from collections.abc import Iterator
from datetime import UTC, date, datetime, time
from decimal import Decimal
from importlib.metadata import version
from itertools import product
from pathlib import Path

from genai_prices import types
from genai_prices.data import providers

Tariff = dict[str, float | str | list[str]]

UNITS = {
    "input_mtok": "input",
    "output_mtok": "output",
    "cache_read_mtok": "cache_read",
    "cache_write_mtok": "cache_write",
    "cache_write_1h_mtok": "cache_write_1h",
    "input_audio_mtok": "audio_input",
    "output_audio_mtok": "audio_output",
    "output_image_mtok": "image_output",
    "web_searches_kcount": "searches",
    "storage_searches_kcount": "file_searches",
    "requests_kcount": "requests",
}


def quote(text: str) -> str:
    return re.escape(text.lower()).replace("\\-", "-").replace("\\ ", " ")


def alternatives(clause: types.MatchLogic) -> list[list[str]]:
    """Returns lists of patterns. A name matches if it fits all of one list; ! negates."""
    match clause:
        case types.ClauseEquals():
            return [["^" + quote(clause.equals) + "$"]]
        case types.ClauseStartsWith():
            return [["^" + quote(clause.starts_with)]]
        case types.ClauseEndsWith():
            return [[quote(clause.ends_with) + "$"]]
        case types.ClauseContains():
            return [[quote(clause.contains)]]
        case types.ClauseRegex():
            # Go's regular expressions have no look-ahead.
            if ahead := re.fullmatch(r"\^\(\?!((?:[^()]|\([^()]*\))*)\)(.*)", clause.regex):
                return [["!^" + ahead[1], "^" + ahead[2]]]
            return [[clause.regex]]
        case types.ClauseAnd():
            return [sum(parts, []) for parts in product(*map(alternatives, clause.and_))]
        case types.ClauseOr():
            every = [a for c in clause.or_ for a in alternatives(c)]
            single = [a[0] for a in every if len(a) == 1]
            return [["|".join(single)]] * bool(single) + [a for a in every if len(a) > 1]
    raise TypeError(clause)


def tariffs(
    prices: types.ModelPrice, constraint: types.StartDateConstraint | types.TimeOfDateConstraint | None
) -> Iterator[Tariff]:
    """Yields one tariff for each context tier, the lowest first."""
    given = {UNITS[k]: v for k, v in vars(prices).items() if k in UNITS and v is not None}
    when = {}
    match constraint:
        case types.StartDateConstraint():
            when = {"since": constraint.start_date.isoformat()}
        case types.TimeOfDateConstraint():
            when = {"hours": [f"{t:%H:%M}" for t in (constraint.start_time, constraint.end_time)]}
    tiered = [v for v in given.values() if isinstance(v, types.TieredPrices)]
    for above in sorted({0} | {tier.start for v in tiered for tier in v.tiers}):
        rates = {k: float(rate(v, above)) for k, v in given.items()}
        yield when | ({"above": above} if above else {}) | rates


def rate(price: Decimal | types.TieredPrices, above: int) -> Decimal:
    if not isinstance(price, types.TieredPrices):
        return price
    return ([price.base] + [tier.price for tier in price.tiers if tier.start <= above])[-1]


def tier_tariffs(m: types.ModelInfo, dated: list[types.ConditionalPrice]) -> Iterator[Tariff]:
    """Yields the tariffs of each speed and service tier, from each day on which they changed."""
    variants = [v for v in m.price_variants or [] if v.when.keys() <= {"speed", "service_tier"}]
    for key, tier in sorted({item for v in variants for item in v.when.items() if item[1] != "default"}):
        own = [v for v in variants if v.when == {key: tier}]
        first = min(getattr(v.constraint, "start_date", date.min) for v in own)
        for day in sorted({max(getattr(d.constraint, "start_date", first), first) for d in dated + own}):
            prices = m.get_prices(datetime.combine(day, time(12), UTC), {key: tier})
            for tariff in tariffs(prices, types.StartDateConstraint(day) if day > date.min else None):
                yield {"tier": tier} | tariff


def dearest(p: types.Provider) -> dict[str, float]:
    """Returns the highest of each rate among the models that a provider makes itself."""
    own = [m for m in p.models if p.model_match and p.model_match.is_match(m.id)]
    every = [t for m in own for d in dated_prices(m) for t in tariffs(d.prices, None) if "input" in t]
    return {unit: max(t[unit] for t in every if unit in t) for unit in UNITS.values() if any(unit in t for t in every)}


def dated_prices(m: types.ModelInfo) -> list[types.ConditionalPrice]:
    return m.prices if isinstance(m.prices, list) else [types.ConditionalPrice(prices=m.prices)]


def rows() -> Iterator[tuple[str, object]]:
    yield "source", f"genai-prices {version('genai-prices')}, copied on {datetime.now(UTC):%Y-%m-%d}"
    for p in providers:
        # These are told apart by a path, and the sidecar knows only the host.
        if p.id.startswith("huggingface") or p.id == "openai-decisions":
            continue
        # The providers are tried in order, which does what a look-ahead would.
        host = re.sub(r"^(https://|\(https\?://\)\?)|\(\?!.*?\$\)\)|\(\?:\[:/\?#\]\|\$\)", "", p.api_pattern)
        host = re.sub(r"(\((\?:)?/\|\$\)|(?<!\^)/).*", "", host)
        if p.id == "aws":
            p.model_match = types.ClauseRegex(regex=r"(^|\.)amazon\.")
        makes = alternatives(p.model_match) if p.model_match else []
        about = {"id": p.id, "host": "^" + host, "makes": makes, "resells": p.fallback_model_providers or []}
        yield "provider", about | {"dearest": dearest(p) or None}
        for m in p.models:
            dated = dated_prices(m)
            found = [t for d in dated for t in tariffs(d.prices, d.constraint)] + list(tier_tariffs(m, dated))
            # A model that is not priced by the token keeps its row, so that no later one matches in its place.
            yield p.id, {"match": alternatives(m.match), "tariffs": [t for t in found if "input" in t]}


lines = (f"{kind}\t{json.dumps(value, separators=(',', ':'))}\n" for kind, value in rows())
Path(__file__).with_name("table.tsv").write_text("".join(lines))
