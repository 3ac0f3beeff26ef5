import json
import shutil

import pytest

from evalmatrix.store.runs import Store
from support import edit, shop_suite


def shard(em, part, *more):
    em("run", "-t", "local:m", "--trials", 2, "--shard", part, *more)
    return Store(em.root).ids()[-1]


def verdicts(em):
    target = json.loads((em.root / "s.json").read_text())["targets"]["local:m"]
    return (
        target["verdict"],
        target["passed"],
        target["reasons"],
        [(case, each["outcomes"]) for case, each in target["cases"].items()],
    )


@pytest.mark.parametrize(("wanted", "code"), [("shipped", 0), ("delivered", 1)])
def test_the_merged_verdict_equals_the_unsharded_one(em, server, wanted, code):
    edit(shop_suite(em, 7), "answer_includes: shipped", f"answer_includes: {wanted}")
    em("run", "-t", "local:m", "--trials", 2, "--json", "s.json", exits=code)
    whole = verdicts(em)
    for index in (3, 1, 2):
        shutil.move(Store(em.root).folder / shard(em, f"{index}/3"), em.root / "downloads" / str(index) / "run")
    em("merge", "downloads", "--json", "s.json", exits=code)
    assert verdicts(em) == whole
    em("baseline", "save", exits=0)


def test_a_shard_alone_never_passes_or_becomes_a_baseline(em, server):
    shop_suite(em, 2)
    assert "merge" in em("run", "-t", "local:m", "--shard", "1/2", exits=3).stdout
    em("baseline", "save", exits=2)


def test_a_missing_doubled_or_mismatched_shard_is_refused(em, server):
    suite = shop_suite(em, 4)
    first, second = shard(em, "1/2"), shard(em, "2/2")
    assert "shard 2/2 is missing" in em("merge", first, exits=2).stderr
    assert "is also in" in em("merge", first, second, shard(em, "2/2"), exits=2).stderr
    assert "another plan" in em("merge", first, shard(em, "2/3"), exits=2).stderr
    assert "another plan" in em("merge", first, shard(em, "2/2", "-t", "local:other"), exits=2).stderr
    edit(suite, "system:", "min_pass_rate: 0.9\nsystem:")
    assert "another plan" in em("merge", first, shard(em, "2/2"), exits=2).stderr
    edit(suite, "min_pass_rate: 0.9\n", "")
    edit(suite, "Find A1 (0)", "Another question")
    assert "another plan" in em("merge", first, shard(em, "2/2"), exits=2).stderr
    em("merge", first, second, exits=0)
    assert "is not a shard" in em("merge", "latest", exits=2).stderr
