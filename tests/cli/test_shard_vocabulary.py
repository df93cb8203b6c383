"""An embedding and a head that are cut along the vocabulary, evenly or not."""

import numpy as np
import pytest
from dumps import call, noise, write_dump

IDS = np.random.default_rng(0).permutation(22)[:20].reshape(4, 5)
TABLE, HEAD, MIXER = noise(22, 16), noise(22, 16, seed=1), noise(16, 16, seed=2)


def write(root, tp, table=TABLE):
    """Each rank looks up the indices in its own range, and clears the rows of the others."""
    for rank, own in enumerate(np.array_split(np.arange(22), tp)):
        inside = np.isin(IDS, own)
        ids, x = np.where(inside, IDS - own[0], 0), table[IDS]
        ops = [call("Functional.embedding", [ids, table[own]], [table[own][ids]])]
        if tp > 1:
            ops.append(call("Distributed.all_reduce", [x * inside[..., None]], [x]))
        y = x @ MIXER.T
        ops.append(call("Functional.linear", [x, MIXER, None], [y]))
        ops.append(call("Functional.linear", [y, HEAD[own], None], [y @ HEAD[own].T], number=1))
        write_dump(root, ops, rank=rank)


@pytest.mark.parametrize("tp", [2, 4])
@pytest.mark.parametrize("healthy", [True, False])
def test_a_sliced_vocabulary(opdiff, tp, healthy):
    write("target", tp, TABLE if healthy else TABLE[::-1])
    write("golden", 1)
    outcome = opdiff.compare()
    assert outcome.blamed == ([] if healthy else ["Functional.embedding.0.forward"])
    assert outcome.row("Functional.linear.1.forward.output.0")["layout"] == "slice of axis 2"
    if healthy:
        assert outcome.verdict in ("identical", "rounding") and not outcome.summary["warnings"]
