"""The subcommands. Each module adds its own in `register`."""
