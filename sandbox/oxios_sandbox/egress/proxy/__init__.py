"""The part that reads a guest's traffic. It runs in a helper, which can open no socket."""
