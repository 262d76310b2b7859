"""The programs that come with oxios. So far that is `python`."""
