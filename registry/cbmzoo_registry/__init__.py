"""Data only: recipes and dataset sources, as TOML."""
