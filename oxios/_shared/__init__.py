"""What the client shares with the kernel's packages. None of it is public."""
