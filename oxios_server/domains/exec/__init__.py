"""Commands, processes, persistent sandboxes and stages."""
