"""E2B's wire protocol, served as an ordinary client of a kernel. See docs/e2b.md."""
