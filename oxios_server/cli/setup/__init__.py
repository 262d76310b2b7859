"""What a new token takes from the user's own set-up."""
