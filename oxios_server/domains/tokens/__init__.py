"""Tokens, their budgets, their tools and their running work."""
