"""Kubernetes quantities, exactly. The client library's parser accepts NaN and stalls on huge exponents."""

import re
from fractions import Fraction
from functools import lru_cache

from bailiff.text import quoted

MIB = 2**20
MAX_EXPONENT = 30

_SUFFIXES = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)},
    **{prefix + "i": Fraction(1024) ** power for power, prefix in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(
    r"([+-]?(?:[0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40}))(?:[eE]([+-]?[0-9]{1,9})|([KMGTPE]i|[numkMGTPE])?)"
)

Amount = int | Fraction


@lru_cache(maxsize=1024)
def parse_quantity(value: str | float) -> Amount:
    """An int where the value is whole. The API server sends 3000 as "3k", and 0.5 as "500m"."""
    match = _QUANTITY.fullmatch(str(value).strip())
    if not match:
        raise ValueError(f"{quoted(value)} is not a quantity: write a number such as 2, 0.5 or 10Gi")
    digits, exponent, suffix = match.groups()
    if exponent and abs(int(exponent)) > MAX_EXPONENT:
        raise ValueError(f"{quoted(value)} has an exponent beyond {MAX_EXPONENT}")
    amount = Fraction(digits) * (Fraction(10) ** int(exponent) if exponent else _SUFFIXES[suffix or ""])
    return amount.numerator if amount.denominator == 1 else amount


def format_amount(amount: Amount | float) -> str:
    return str(int(amount)) if amount == int(amount) else f"{float(amount):.6g}"
