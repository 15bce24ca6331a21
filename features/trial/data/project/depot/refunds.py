"""What a customer gets back for a late parcel."""


def refund_cents(parcel, paid_cents, due, delivered):
    """`paid_cents` is all that the customer paid. `due` and `delivered` are dates."""
    raise NotImplementedError
