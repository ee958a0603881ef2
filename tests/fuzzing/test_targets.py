import pytest

from tests.fuzzing.targets import TARGETS

# Per seed. Most model mutants are refused, which is quick.
MUTANT_COUNTS = {
    "model": 200,
    "vec": 30,
    "lists": 30,
    "annotations": 15,
    "checkpoint": 300,
    "skin": 300,
    "table": 30,
    "journal": 15,
}


@pytest.mark.parametrize(("target", "count"), MUTANT_COUNTS.items())
def test_mutant_loads_or_raises_haarvest_error(tmp_path, target, count):
    outcomes = []
    for seed in TARGETS[target](tmp_path):
        assert seed.check_content(seed.content), seed.path
        indices = range(len(outcomes), len(outcomes) + count)
        outcomes += [seed.check_content(seed.create_mutant(index)) for index in indices]
        if target == "model":
            assert 0 < sum(outcomes[-count:]) < count, seed.path
    assert 0 < sum(outcomes) < len(outcomes)
