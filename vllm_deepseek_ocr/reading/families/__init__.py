"""What each model family is asked, and what it answers."""
