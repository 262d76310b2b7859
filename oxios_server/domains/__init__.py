"""The kernel's domains, a folder each. loading.py says how one is found."""
