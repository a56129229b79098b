"""`cbmzoo --help` against importing torch.

python benchmarks/startup.py
"""

import sys

from timing import CBMZOO, report, run, side_by_side

if __name__ == "__main__":
    ours, theirs = side_by_side(
        lambda: run(*CBMZOO, "--help"), lambda: run(sys.executable, "-c", "import torch"), rounds=5
    )
    report("--help", ours, theirs, ours / theirs, "at most 0.33", ours <= theirs / 3)
