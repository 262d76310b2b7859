"""The one loader of the owner's settings, whichever file they are in."""
