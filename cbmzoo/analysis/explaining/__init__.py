"""`explain`: one case's concepts, heat maps and similar cases, and what a model has learnt."""
