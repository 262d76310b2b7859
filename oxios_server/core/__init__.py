"""What an auditor must read. docs/audit.md gives an order."""
