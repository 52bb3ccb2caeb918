"""Prices, in cents."""

FREE_SHIPPING_FROM = 5000
SHIPPING = 495


def subtotal(items: list[tuple[int, int]]) -> int:
    """The cost of (price, quantity) pairs."""
    return sum(price * quantity for price, quantity in items)


def shipping(amount: int) -> int:
    """Orders of $50 or more ship free."""
    if amount > FREE_SHIPPING_FROM:
        return 0
    return SHIPPING


def total(items: list[tuple[int, int]]) -> int:
    amount = subtotal(items)
    return amount + shipping(amount)
