"""Model providers, and the way from a model's name to one."""
