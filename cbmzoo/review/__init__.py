"""A clinician's review: the store of corrections, and the page, which needs the `serve` extra."""
