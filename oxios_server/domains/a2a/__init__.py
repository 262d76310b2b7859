"""Cards, messages and tasks between agents."""
