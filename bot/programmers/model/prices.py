"""What a model costs, from the table that genai-prices ships. It is never updated online."""

import re
from contextlib import suppress
from functools import cache

from selfdebug.bot.config import Prices
from selfdebug.bot.programmers.model.endpoint import OPENAI_URL

_SOLD_ONLY = re.compile(r"(?i)(?!.*oss)(?:gpt-\d|o\d|claude-|gemini-|grok-)")
"""At an unknown address these are behind a gateway. Any other model may be local, and free."""


@cache
def listed_prices(model: str, base_url: str) -> Prices | None:
    """The first tier, for those that charge more for very long prompts."""
    from genai_prices import Usage, calc_price  # Slow to import.
    from genai_prices.types import TieredPrices

    found, name = None, model.rpartition("/")[2]
    with suppress(LookupError):
        found = calc_price(Usage(), model, provider_api_url=base_url or OPENAI_URL)
    if not found and _SOLD_ONLY.match(name):
        with suppress(LookupError):
            found = calc_price(Usage(), name, provider_id=None)
    if not found:
        return None
    listed = found.model_price
    each = {name: getattr(listed, f"{name}_mtok") for name in Prices.model_fields}
    each = {name: p.base if isinstance(p, TieredPrices) else p for name, p in each.items()}
    return None if None in (each["input"], each["output"]) else Prices.model_validate(each)
