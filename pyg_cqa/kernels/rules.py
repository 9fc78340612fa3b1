"""Rules ``r(h, t) <- r1(h, m) and r2(m, t)``: mining them, and applying them to a row."""

import numpy as np

from pyg_cqa.kernels.cpu import kernel
from pyg_cqa.kernels.edge_lists import EdgeLists

# What `apply_rules` reports. An edge of type e between the pair is feature NUM_EVIDENCE + e.
SELF, JOINED, BEST_DIRECT, BEST_PATH, ALL_PATHS = range(5)
NUM_EVIDENCE = 5
# In a rule's second step: the rule has one step, r(h, t) <- r1(h, t).
NO_STEP = -1

_MIN_CONFIDENCE, _MAX_RULES_PER_TYPE, _MAX_EDGES_PER_TYPE = 0.01, 512, 4000
# Added to a body's count, so that a rule seen once or twice is not trusted.
_SMOOTHING = 10
_UNSEEN, _TOUCHED, _FACT = range(3)


def mine_rules(edges: EdgeLists, num_types: int) -> tuple[np.ndarray, np.ndarray]:
    """Rules of one and two steps, ``[rules, 3]`` as sorted (r, r1, r2), and their confidences.

    Confidence is the share of the body's paths whose ends ``r`` joins.
    """
    per_type = np.bincount(edges.edge_type, minlength=num_types)
    stride = np.maximum(1, -(-per_type // _MAX_EDGES_PER_TYPE))
    key, support = _support(edges, stride, num_types)
    head, body = np.divmod(key, num_types * (num_types + 1))
    confidence = np.minimum(support / (_body_counts(edges, body, num_types) + _SMOOTHING), 1)
    order = np.lexsort((key, -confidence, head))
    place = np.arange(len(order)) - np.searchsorted(head[order], head[order])
    kept = order[(place < _MAX_RULES_PER_TYPE) & (confidence[order] > _MIN_CONFIDENCE)]
    kept = kept[np.argsort(key[kept])]
    first, second = np.divmod(body[kept], num_types + 1)
    return np.stack([head[kept], first, second - 1], axis=1), confidence[kept].astype(np.float32)


@kernel
def _support(edges: EdgeLists, stride: np.ndarray, types: int) -> tuple[np.ndarray, np.ndarray]:
    """How many paths of each body lie beside an edge of each type, from every n-th such edge."""
    ptr, tail, edge_type = edges.ptr, edges.tail, edges.edge_type
    support, seen = {np.int64(-1): 0.0}, np.zeros(types, np.int64)
    for h in range(len(ptr) - 1):
        for e in range(ptr[h], ptr[h + 1]):
            r, t = np.int64(edge_type[e]), np.int64(tail[e])
            seen[r] += 1
            if seen[r] % stride[r] or t == h:
                continue
            # Go through the shorter of the two lists, and search the longer.
            flipped = ptr[h + 1] - ptr[h] > ptr[t + 1] - ptr[t]
            near, far = (t, h) if flipped else (h, t)
            for i in range(ptr[near], ptr[near + 1]):
                m = tail[i]
                if m == far and edge_type[i] ^ flipped != r:
                    key = (r * types + (edge_type[i] ^ flipped)) * (types + 1)
                    support[key] = support.get(key, 0.0) + stride[r]
                if m == h or m == t:  # noqa: SIM109
                    continue
                j = ptr[far] + np.searchsorted(tail[ptr[far] : ptr[far + 1]], m)
                while j < ptr[far + 1] and tail[j] == m:
                    from_h, from_t = (j, i) if flipped else (i, j)
                    key = (
                        (r * types + edge_type[from_h]) * (types + 1) + (edge_type[from_t] ^ 1) + 1
                    )
                    support[key] = support.get(key, 0.0) + stride[r]
                    j += 1
    del support[np.int64(-1)]
    keys, counts = np.empty(len(support), np.int64), np.empty(len(support))
    for i, (key, count) in enumerate(support.items()):
        keys[i], counts[i] = key, count
    return keys, counts


@kernel
def _body_counts(edges: EdgeLists, body: np.ndarray, types: int) -> np.ndarray:
    """How many paths each body has, without those that return to where they began."""
    paths = np.zeros(types * (types + 1), np.float64)
    for m in range(len(edges.ptr) - 1):
        for a in range(edges.row_ptr[m], edges.row_ptr[m + 1]):
            base = (edges.row_type[a] ^ 1) * (types + 1)
            paths[base] += edges.row_size[a]
            for b in range(edges.row_ptr[m], edges.row_ptr[m + 1]):
                paths[base + edges.row_type[b] + 1] += edges.row_size[a] * edges.row_size[b]
        first = edges.ptr[m]
        while first < edges.ptr[m + 1]:
            last = first
            while last < edges.ptr[m + 1] and edges.tail[last] == edges.tail[first]:
                last += 1
            for a in edges.edge_type[first:last]:
                for b in edges.edge_type[first:last]:
                    paths[(a ^ 1) * (types + 1) + b + 1] -= 1
            first = last
    return paths[body]


@kernel
def _tails(edges: EdgeLists, head: int, edge_type: int) -> np.ndarray:
    for row in range(edges.row_ptr[head], edges.row_ptr[head + 1]):
        if edges.row_type[row] == edge_type:
            return edges.row_tails[edges.row_start[row] :][: edges.row_size[row]]
    return edges.row_tails[:0]


@kernel
def apply_rules(
    head: np.ndarray,
    relation: np.ndarray,
    edges: EdgeLists,
    num_types: int,
    rules: np.ndarray,
    confidence: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """What the graph says about the tails of some rows, leaving out the rows' own facts.

    Args:
        head: Each row's head.
        relation: Each row's edge type.
        edges: The graph by head.
        num_types: The number of edge types.
        rules: From :func:`mine_rules`.
        confidence: Likewise.

    Returns:
        ``[items, 3]`` as (row, tail, feature) with rows ascending, and each item's value.
    """
    n = len(edges.ptr) - 1
    found, touched = np.zeros((n, NUM_EVIDENCE), np.float32), np.empty(n, np.int64)
    state = np.zeros(n, np.int8)
    items, values = [np.empty((0, 3), np.int64)], [np.empty(0, np.float32)]
    size = 0
    for b in range(len(head)):
        h, r = head[b], relation[b]
        facts = _tails(edges, h, r)
        for t in facts:
            state[t] = _FACT
        mine = slice(np.searchsorted(rules[:, 0], r), np.searchsorted(rules[:, 0], r + 1))
        count = _search(h, edges, num_types, rules[mine], confidence[mine], state, touched, found)
        row_items, row_values = _drain(b, h, edges, state, touched[:count], found)
        for t in facts:
            state[t] = _UNSEEN
        items.append(row_items)
        values.append(row_values)
        size += len(row_values)
    all_items, all_values = np.empty((size, 3), np.int64), np.empty(size, np.float32)
    position = 0
    for i in range(len(items)):
        for j in range(len(values[i])):
            for k in range(3):
                all_items[position, k] = items[i][j, k]
            all_values[position] = values[i][j]
            position += 1
    return all_items, all_values


@kernel
def _search(
    h: int,
    edges: EdgeLists,
    num_types: int,
    rules: np.ndarray,
    confidence: np.ndarray,
    state: np.ndarray,
    touched: np.ndarray,
    found: np.ndarray,
) -> int:
    """Fill ``found`` for one row, list its tails in ``touched``, and return how many they are."""
    count = 0
    for i in range(edges.ptr[h] - 1, edges.ptr[h + 1]):
        itself = i < edges.ptr[h]
        t = h if itself else edges.tail[i]
        if state[t] == _UNSEEN:
            state[t], touched[count] = _TOUCHED, t
            found[t, SELF if itself else JOINED] = 1
            count += 1
    trust, last = np.zeros(num_types + 1, np.float32), 0  # By second step; NO_STEP is the last.
    while last < len(rules):
        first = last
        while last < len(rules) and rules[last, 1] == rules[first, 1]:
            trust[rules[last, 2]] = confidence[last]
            last += 1
        for m in _tails(edges, h, rules[first, 1]):
            if m == h:
                continue
            if state[m] == _TOUCHED:
                found[m, BEST_DIRECT] = max(found[m, BEST_DIRECT], trust[NO_STEP])
            for row in range(edges.row_ptr[m], edges.row_ptr[m + 1]):
                weight, start = trust[edges.row_type[row]], edges.row_start[row]
                for i in range(start, start + edges.row_size[row] if weight > 0 else start):
                    end = np.uint32(edges.row_tails[i])
                    if end == h or end == m or state[end] == _FACT:  # noqa: SIM109
                        continue
                    if state[end] == _UNSEEN:
                        state[end], touched[count] = _TOUCHED, end
                        count += 1
                    found[end, BEST_PATH] = max(found[end, BEST_PATH], weight)
                    found[end, ALL_PATHS] += weight
        for rule in range(first, last):
            trust[rules[rule, 2]] = 0
    return count


@kernel
def _drain(
    row: int, h: int, edges: EdgeLists, state: np.ndarray, touched: np.ndarray, found: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """One row's items and values. ``state`` and ``found`` are cleared for the next row."""
    most = NUM_EVIDENCE * len(touched) + edges.ptr[h + 1] - edges.ptr[h]
    items, values = np.empty((most, 3), np.int64), np.empty(most, np.float32)
    size = 0
    for i in range(edges.ptr[h], edges.ptr[h + 1]):
        if state[edges.tail[i]] == _TOUCHED:
            items[size, 0], items[size, 1] = row, edges.tail[i]
            items[size, 2], values[size] = NUM_EVIDENCE + edges.edge_type[i], 1
            size += 1
    for t in touched:
        for feature in range(NUM_EVIDENCE):
            value = found[t, feature]
            if value > 0:
                items[size, 0], items[size, 1], items[size, 2] = row, t, feature
                values[size] = value if feature <= JOINED else np.log1p(value / _MIN_CONFIDENCE) / 2
                found[t, feature] = 0
                size += 1
        state[t] = _UNSEEN
    return items[:size], values[:size]
