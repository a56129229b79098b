"""Several methods on shared splits: the runs, their statistics and the report."""
