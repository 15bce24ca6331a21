"""Levers are settings that change the bill. Here they are measured, priced, chosen and saved.

`audit` shows the measurement, and `tune` the choice.
"""
