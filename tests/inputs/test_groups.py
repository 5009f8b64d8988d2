import numpy as np
import pytest

from fastfwd._inputs.groups import Groups


@pytest.mark.parametrize("seed", range(30))
def test_groups_in_arrays_equal_groups_in_a_dict(seed):
    rng = np.random.default_rng(seed)
    names = [7, -3, 2**70, 0] if seed % 2 else ["a", 4, None, float("nan"), 1.5]
    labels = [names[number] for number in rng.integers(len(names), size=12)]
    untested = rng.choice(12, seed % 5, replace=False).tolist()
    expected = {name: [j for j in range(12) if labels[j] == name and j not in untested] for name in labels}
    expected = {name: members for name, members in expected.items() if members and name is not None}

    groups = Groups.from_labels(labels).without(untested)
    assert list(groups.items()) == list(expected.items())
    leaders = [j if j in untested else expected.get(labels[j], [j])[0] for j in range(12)]
    assert groups.leaders(12).tolist() == leaders
    keys = labels if seed % 2 else leaders
    ranked = sorted({keys[j] for j in range(12) if j not in untested})
    assert groups.numbers(12, untested).tolist() == [-1 if j in untested else ranked.index(keys[j]) for j in range(12)]
