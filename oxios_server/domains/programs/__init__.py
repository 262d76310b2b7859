"""Programs: folders with a manifest and instructions, installed once and run by name."""
