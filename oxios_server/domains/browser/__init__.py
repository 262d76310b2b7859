"""Chromium in a sandbox, one for each token."""
