"""What the benchmarks share: their arguments, a clock and a table."""

import argparse
import statistics
import time
from pathlib import Path

import torch


def parser(description, predictor=True):
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("data", type=Path, help="a BetaE folder, or a folder of splits")
    if predictor:
        arguments.add_argument("predictor", type=Path, help="a kbc-style checkpoint")
    arguments.add_argument("--device", default="cpu")
    return arguments


def seconds(function, repeats=3, warm_up=True):
    """The median wall time of a call."""
    times = []
    for _ in range(repeats + warm_up):
        start = time.perf_counter()
        function()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[warm_up:])


def show(title, times, unit="ms"):
    """Print times in seconds, each with how many times faster it is than the first."""
    scale, baseline = {"s": 1, "ms": 1e3, "us": 1e6}[unit], next(iter(times.values()))
    print(f"\n{title}")
    for name, taken in times.items():
        print(f"  {name:<44}{scale * taken:>12.3f} {unit:<2}{baseline / taken:>10.1f}x", flush=True)
