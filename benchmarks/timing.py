"""What the benchmarks share: a clock and a line of output."""

import time


def cpu_seconds(work, repeats=3):
    """The least CPU time that `work()` takes in `repeats` calls."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def show(name, seconds, peer=None, peer_name="the peer"):
    """Print one timing, with its ratio to a peer's if there is one."""
    ratio = f"  {peer / seconds:,.1f}× {peer_name} ({peer:.3g} s)" if peer else ""
    print(f"{name:<64}{seconds:>10.3g} s{ratio}", flush=True)
