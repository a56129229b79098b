"""The review page: a thin layer over `explain` and `Review`. It needs the `serve` extra."""
