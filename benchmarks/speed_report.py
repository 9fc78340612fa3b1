"""The speed results as text and as a plot."""

from matplotlib.figure import Figure


def first_of_ours(result):
    return next(iter(result["ours"].values()))["seconds"]


def describe(data, result):
    """Each way's time and memory, and how many times as long it takes as our first way."""
    ours, lines = first_of_ours(result), [f"\n{data}: {result['job']}"]
    for name, timing in (result["ours"] | result["baselines"]).items():
        seconds = timing["seconds"]
        taken = f"{seconds:,.2f} s " if seconds >= 1 else f"{1000 * seconds:.3f} ms"
        lines.append(
            f"  {name:<40}{taken:>14}{timing['peak_gib']:>7.2f} GiB{seconds / ours:>10.2f}x"
        )
    for key, words in ("flops", "GFLOP/s of a bare matmul"), ("traffic", "GB/s of reading memory"):
        if result[key]:
            limit = result["limits"][key]
            lines.append(f"  {result[key] / ours / limit:.0%} of the {limit / 1e9:.0f} {words}")
    return "\n".join(lines + [f"  {result['note']}"] * bool(result["note"]))


def plot(results, path):
    """For each job and data set, the fastest baseline's time over ours."""
    ratios = {}
    for data, jobs in results.items():
        for result in (r for job in jobs.values() for r in job if r["baselines"]):
            best = min(timing["seconds"] for timing in result["baselines"].values())
            ratios.setdefault(result["job"], {})[data] = best / first_of_ours(result)
    figure = Figure((9, 1.2 + 0.3 * len(ratios)), layout="constrained")
    ax = figure.subplots()
    for data, marker in zip(results, "os^Dv" * len(results), strict=False):
        points = [(ratio[data], i) for i, ratio in enumerate(ratios.values()) if data in ratio]
        ax.scatter([x for x, _ in points], [y for _, y in points], marker=marker, label=data)
    ax.set_yticks(range(len(ratios)), list(ratios))
    ax.set(xscale="log", xlabel="the fastest baseline's time over ours")
    ax.axvline(1, color="gray")
    ax.grid(alpha=0.3)
    ax.invert_yaxis()
    ax.legend()
    figure.savefig(path, dpi=110)
