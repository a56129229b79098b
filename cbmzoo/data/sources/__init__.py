"""From a user's choice of data to checked cases, or to inputs to predict on."""
