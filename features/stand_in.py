"""Moved to `corpus`."""

from ..corpus.stand_in import Arrival, stand_in

__all__ = ["Arrival", "stand_in"]
