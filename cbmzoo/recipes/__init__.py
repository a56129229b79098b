"""Recipe files, and the settings that they resolve to."""
