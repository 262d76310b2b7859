"""Approvals, and the audit records of a token's subtree."""
