"""What correcting concepts gains, and which cases are worth annotating first."""
