"""Prices and delivery dates for a parcel depot."""
