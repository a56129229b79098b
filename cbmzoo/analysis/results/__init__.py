"""Results as typed records. Each is also the dictionary that `--json` prints.

An undefined score is None. Nothing here imports torch, so that the command line starts quickly.
"""
