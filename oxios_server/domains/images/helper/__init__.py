"""What runs in helpers, since layers, manifests and guests' files are all hostile."""
