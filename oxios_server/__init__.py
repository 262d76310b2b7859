"""The kernel: the gate, the store, the services and the command line. Nothing here is public."""
