"""The store, the ledger and the knowledge in PostgreSQL. It needs the extra `postgres`."""
