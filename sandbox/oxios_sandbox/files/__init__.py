"""The file tools. Each takes the caller's `Files`, and paths spelled as `names` describes."""
