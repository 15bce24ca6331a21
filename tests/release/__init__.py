"""What release 0.1.0 (commit ea83bf1) promised: its interface, and the data that it stored.

These tests know thinwire only as a user does, and share no code with the other tests. Nothing in
this folder changes when thinwire does. `record.py` wrote `pinned/` and `stores/` by running that
release.
"""
