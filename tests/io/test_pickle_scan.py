import contextlib
import pickle
import pickletools
from collections import OrderedDict, defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyg_cqa import DataError
from pyg_cqa.io.pickle_scan import MAX_NESTING, check_pickle

KEYS = st.recursive(
    st.integers() | st.text() | st.binary() | st.floats() | st.booleans() | st.none(),
    lambda inner: st.lists(inner, max_size=5).map(tuple) | st.frozensets(inner, max_size=3),
    max_leaves=6,
)
VALUES = st.recursive(
    KEYS | st.sets(KEYS, max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=5,
)


@pytest.mark.parametrize("protocol", range(6))
@given(VALUES)
def test_what_pickle_writes_passes_whole_and_fails_cut(protocol, value):
    data = pickle.dumps([value, OrderedDict(a=value), defaultdict(set, b=value)], protocol)
    for form in data, pickletools.optimize(data):
        assert check_pickle(b"xx" + form + b"more", 2) == 2 + len(form)
        with pytest.raises(pickle.UnpicklingError):
            check_pickle(form[:-1])


@pytest.mark.parametrize("protocol", range(6))
def test_many_frames_and_batches_pass(protocol):
    data = pickle.dumps({(i, ("r",)): {i, -i} for i in range(20_000)} | {0: "x" * 2**17}, protocol)
    assert check_pickle(data) == len(data)


def test_the_limit_of_nesting_is_exact():
    check_pickle(b"N" + pickle.TUPLE1 * MAX_NESTING + b".")
    with pytest.raises(DataError, match="256 deep"):
        check_pickle(b"N" + pickle.TUPLE1 * (MAX_NESTING + 1) + b".")


def test_a_container_may_not_hold_itself():
    loop = []
    loop.append({0: loop})
    with pytest.raises(DataError, match="holds itself"):
        check_pickle(pickle.dumps(loop))


@settings(max_examples=500)
@given(st.lists(st.sampled_from([op.code for op in pickletools.opcodes] + list("\0\1\n\xff"))))
def test_any_opcodes_end_where_pickletools_says_or_are_refused(codes):
    data = "".join(["]", *codes, "."]).encode("latin-1")
    with contextlib.suppress(ValueError, pickle.UnpicklingError):
        assert check_pickle(data) == list(pickletools.genops(data))[-1][2] + 1
