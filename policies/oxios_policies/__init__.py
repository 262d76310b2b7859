"""The rules of authority, as pure functions: time and randomness are arguments."""
