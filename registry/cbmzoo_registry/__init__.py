"""Data only, as TOML: recipes, dataset sources, published results and published models."""
