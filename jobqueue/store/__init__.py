"""The durable store: transactions, appending to the log, and opening after a crash."""
