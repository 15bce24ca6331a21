"""What the releases promised: the names that their docs show, and the data that they stored.

These tests know thinwire only as a user does, so they stay the same when its code is rearranged.
"""
