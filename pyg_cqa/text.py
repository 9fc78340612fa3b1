"""Showing users' text as text."""


def printable(text: str) -> str:
    """``text`` with its control characters spelled out, so that a terminal does not obey them."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def format_score(score: float) -> str:
    """Three decimals, unless they would round a score to 0 or 1 that is neither."""
    if 0 < score < 0.001:
        return f"{score:.1e}"
    return f"{min(score, 0.999) if score < 1 else score:.3f}"
