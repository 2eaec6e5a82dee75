"""What a GPU-hour costs."""

from collections.abc import Mapping


def price_of(model: str, prices: Mapping[str, float]) -> float | None:
    """Any part of the model counts, in any case. The longest wins: A100 before A10."""
    parts = [part for part in prices if _plain(part) in _plain(model)]
    return prices[max(parts, key=len)] if parts else prices.get("*")


def _plain(text: str) -> str:
    return text.lower().replace(" ", "-")
