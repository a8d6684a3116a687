"""Print the seconds and the process's peak gigabytes for one funnel fit with its summary.

    python -m benchmarks.funnel_scale row_count id_count

It imports no peer, so the memory is that of the package, the data and the fit.
"""

import resource
import sys
import time

from ordinalrare import presto
from ordinalrare.datasets import make_funnel

if __name__ == "__main__":
    row_count, id_count = map(int, sys.argv[1:])
    log = make_funnel(row_count, campaigns=id_count // 5, sites=id_count * 4 // 5, click_rate=0.3)
    start = time.perf_counter()
    fit = presto("stage ~ s(.) - truth", log, family="sequential", lam="evidence", n_jobs=1)
    fit.summary()
    assert fit.converged
    peak_bytes = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(time.perf_counter() - start, peak_bytes / 1e9)
