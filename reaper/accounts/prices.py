"""What a GPU-hour costs."""

from collections.abc import Mapping


def price_of(model: str, prices: Mapping[str, float]) -> float | None:
    """The price whose key is part of the model's name, ignoring case. The longest key wins: A100 before A10."""
    parts = [part for part in prices if _plain(part) in _plain(model)]
    return prices[max(parts, key=len)] if parts else prices.get("*")


def _plain(text: str) -> str:
    return text.lower().replace(" ", "-")
