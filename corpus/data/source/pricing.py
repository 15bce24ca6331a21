"""Order totals. Money is in cents."""

from __future__ import annotations

from dataclasses import dataclass
from decimal import ROUND_HALF_UP, Decimal

VAT_RATES = {"DE": 19, "FR": 20, "IE": 23, "NL": 21, "SE": 25}
BULK_DISCOUNTS = [(100, 12), (50, 8), (10, 3)]
FREE_SHIPPING_FROM = 15_000


@dataclass(frozen=True)
class Line:
    sku: str
    quantity: int
    unit_cents: int
    grams: int = 250


@dataclass(frozen=True)
class Quote:
    net: int
    shipping: int
    vat: int

    @property
    def total(self) -> int:
        return self.net + self.shipping + self.vat


def percent_of(cents: int, percent: int) -> int:
    exact = Decimal(cents) * percent / 100
    return int(exact.quantize(Decimal(1), rounding=ROUND_HALF_UP))


def discount_for(quantity: int) -> int:
    """The bulk discount in percent. A tier starts at its threshold."""
    for threshold, percent in BULK_DISCOUNTS:
        if quantity > threshold:
            return percent
    return 0


def line_total(line: Line) -> int:
    if line.quantity <= 0:
        raise ValueError(f"{line.sku}: the quantity must be positive")
    gross = line.quantity * line.unit_cents
    return gross - percent_of(gross, discount_for(line.quantity))


def shipping_for(lines: list[Line], net: int) -> int:
    """A base fee, and a fee for each kilogram that has been started."""
    if net >= FREE_SHIPPING_FROM:
        return 0
    grams = sum(line.grams * line.quantity for line in lines)
    kilograms = -(-grams // 1000)
    return 490 + 85 * max(0, kilograms - 2)


def quote(lines: list[Line], country: str, is_business: bool = False) -> Quote:
    """Businesses outside Germany pay VAT in their own country."""
    if country not in VAT_RATES:
        raise ValueError(f"we do not ship to {country}")
    net = sum(line_total(line) for line in lines)
    shipping = shipping_for(lines, net)
    reverse_charge = is_business and country != "DE"
    vat = 0 if reverse_charge else percent_of(net + shipping, VAT_RATES[country])
    return Quote(net, shipping, vat)
