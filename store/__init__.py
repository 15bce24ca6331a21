"""What thinwire keeps: settings, the ledger and traces, in SQLite or Redis."""
