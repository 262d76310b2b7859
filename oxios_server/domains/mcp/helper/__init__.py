"""What runs in a server's helper: the SDK, and all parsing. The kernel imports none of it."""
