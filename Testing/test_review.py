"""Reviewing a study."""

from dataclasses import replace

import numpy as np
import pytest

from arthroquant.errors import InputError
from arthroquant.imaging.labels import LabelMap
from arthroquant.imaging.sides import Side
from arthroquant.study.batch import run_batch
from arthroquant.study.parameters import BatchOptions
from arthroquant.study.review import Review
from Testing.support import oblique_grid, read_csv
from Testing.toy_analysis import Toy, numbered_cases, toy_cases, values

TEXTS = {"a": 3, "b": 2, "c": 600, "d": "refuse"}


def drawn(voxels):
    array = np.zeros((4, 5, 6), np.uint8)
    array.flat[:voxels] = 1
    return LabelMap(array, oblique_grid(0, array.shape))


@pytest.fixture
def review(tmp_path, inline):
    cases = toy_cases(tmp_path, TEXTS)
    run_batch(Toy(), cases, tmp_path / "out")
    return Review(tmp_path / "out", "R1", cases, Toy())


def test_doubtful_cases_come_first(review):
    assert [item.id for item in review.items()] == ["d", "c", "b", "a"]


def test_decisions_and_both_values_are_kept(tmp_path, review):
    review.accept("a")
    review.correct("b", drawn(10))
    review.correct("b", drawn(11), "again")
    review.exclude("c", "=motion")
    Review(tmp_path / "out", "R2").accept("b")
    for _ in range(2):
        assert values(tmp_path) == {"a": "6", "b": "22", "c": "", "d": ""}
        assert values(tmp_path, "automatic-scores") == {"a": "6", "b": "4", "c": "1200", "d": ""}
        assert [row["review"] for row in read_csv(tmp_path / "out/scores.csv")] == [
            "accepted",
            "corrected",
            "excluded",
            "",
        ]
        run_batch(Toy(), toy_cases(tmp_path, TEXTS), tmp_path / "out")
    decisions = [
        (row["action"], row["reviewer"]) for row in read_csv(tmp_path / "out/decisions.csv") if row["id"] == "b"
    ]
    assert decisions == [("corrected", "R1"), ("corrected", "R1"), ("accepted", "R2")]
    review.revert("b")
    assert values(tmp_path)["b"] == "4"
    assert len(list(tmp_path.glob("out/cases/b/correction-*.seg.nrrd"))) == 2


def test_new_parameters_rescore_a_correction_and_void_an_acceptance(tmp_path, review):
    review.accept("a")
    review.correct("b", drawn(10))
    labels = (path := tmp_path / "out/cases/b/correction-1.seg.nrrd").read_bytes()
    run_batch(Toy(3.0), toy_cases(tmp_path, TEXTS), tmp_path / "out", BatchOptions(redo=True))
    assert values(tmp_path)["b"] == "30" and path.read_bytes() == labels
    with pytest.raises(InputError, match="scored again since"):
        review.accept("b")
    assert review.item("a").review == "" and "It was accepted before" in review.item("a").doubts[0]
    with pytest.raises(InputError, match="another release or parameters"):
        review.correct("a", drawn(1))


def test_a_correction_is_kept_but_not_applied_to_another_scan(tmp_path, review):
    review.correct("b", drawn(10))
    cases = toy_cases(tmp_path, TEXTS | {"b": 50})
    with pytest.raises(InputError, match="not those that were scored"):
        review.correct("b", drawn(3))
    run_batch(Toy(), cases, tmp_path / "out")
    assert values(tmp_path)["b"] == "100" and "It was corrected before" in review.item("b").doubts[0]
    assert (tmp_path / "out/cases/b/correction-1.seg.nrrd").exists()


def test_a_correction_outlives_a_change_of_side(tmp_path, review):
    review.correct("b", drawn(10))
    run_batch(Toy(), [replace(case, side=Side.LEFT) for case in toy_cases(tmp_path, TEXTS)], tmp_path / "out")
    assert values(tmp_path)["b"] == "20"


def test_what_cannot_be_decided_stores_nothing(tmp_path, review):
    before = sorted((tmp_path / "out").rglob("*"))
    for message, decide in {
        "Nothing is labelled": lambda: review.correct("a", drawn(0)),
        "Cannot score the correction": lambda: review.correct("d", drawn(1)),
        "no scores to accept": lambda: review.accept("d"),
        "has no case": lambda: review.exclude("../x"),
        "reviewer's name": lambda: Review(tmp_path / "out", " "),
    }.items():
        with pytest.raises(InputError, match=message):
            decide()
    assert sorted((tmp_path / "out").rglob("*")) == before


@pytest.mark.usefixtures("inline")
def test_a_blind_review_shows_neither_id_nor_order_nor_scores(tmp_path):
    cases = numbered_cases(tmp_path, 12)
    run_batch(Toy(), cases, tmp_path / "out")
    review = Review(tmp_path / "out", "R1", blind=True)
    items = review.items()
    assert [item.title for item in items] == [f"Case {number}" for number in range(1, 13)]
    assert [item.id for item in items] != [case.id for case in cases] and not any(item.rows for item in items)
    review.accept(items[0].id)
    assert [item.id for item in review.items()] == [item.id for item in items]
    assert read_csv(tmp_path / "out/decisions.csv")[0]["blind"] == "True"
