"""Who is calling, what they have spent, and which of their work is running."""
