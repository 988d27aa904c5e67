"""Chapter 4 of the thesis: an eigenmap per region and sequence, their combinations, and LDA on each."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from arthroquant.imaging.volume import Array
from arthroquant.knee.design import deal
from arthroquant.knee.embedding import Eigenmap, eigenmap, scaled_sizes
from arthroquant.knee.ensemble import Ensemble, Part, combine
from arthroquant.knee.grading import THRESHOLDS, discriminants, probabilities
from arthroquant.knee.parameters import COMBINATIONS, KneeParameters
from arthroquant.knee.similarity import SIMILARITIES
from arthroquant.parallel import map_threads
from arthroquant.progress import Progress, silent
from arthroquant.study.statistics import auc
from arthroquant.study.tables import Row

ALL_SEQUENCES = "all"
SEARCH_FOLDS = 5
MOST_PARALLEL_KNEES = 5000  # Beyond this, each thread's copies of a similarity matrix would take gigabytes.


@dataclass(frozen=True)
class Appearance:
    """The regions of some knees."""

    voxels: Array
    """Shape (knees, sequences, voxels)."""
    sequences: Sequence[str]
    columns: Mapping[str, Array]
    measure: str

    @property
    def parts(self) -> list[Part]:
        return [(sequence, region) for sequence in self.sequences for region in self.columns]

    def similarity(self, part: Part, others: Array | None = None) -> Array:
        """Among these knees, or of others to them, shape (others, knees)."""
        at, columns = self.sequences.index(part[0]), self.columns[part[1]]
        own = self.voxels[:, at].take(columns, axis=1)
        return SIMILARITIES[self.measure](own if others is None else others[:, at].take(columns, axis=1), own)


@dataclass(frozen=True)
class Manifold:
    eigenmaps: Mapping[Part, Eigenmap]
    regional_weights: Mapping[Part, Array]
    ensemble: Ensemble
    weights: Array


@dataclass(frozen=True)
class HeldOut:
    """Probabilities from eigenmaps and discriminants that saw no knee of the fold, each of shape (knees, 4)."""

    regions: Mapping[Part, Array]
    combinations: Mapping[Part, Array]
    """By sequence, or `ALL_SEQUENCES`, and combination."""
    chosen: Array


def embed_fold(similarity: Array, seen: Array, neighbours: int, dimensions: int) -> Array:
    """The coordinates of all knees in the eigenmap of those that are seen."""
    columns = similarity.compress(seen, axis=1)
    found = eigenmap(columns[seen], neighbours=neighbours, dimensions=dimensions)
    coordinates = np.empty((len(seen), found.coordinates.shape[1]), np.float32)
    coordinates[seen], coordinates[~seen] = found.coordinates, found.extend(columns[~seen])
    return coordinates


def fit_manifold(
    appearance: Appearance,
    grades: Array,
    thresholds: Sequence[int],
    folds: Array,
    parameters: KneeParameters,
    progress: Progress = silent,
) -> tuple[Manifold, HeldOut]:
    """Ungraded knees shape the eigenmaps too. One similarity matrix is held at a time."""
    sizes = {"neighbours": parameters.neighbours, "dimensions": parameters.dimensions}
    splits = [folds != fold for fold in np.unique(folds)] if thresholds else []
    each = map_threads if len(grades) <= MOST_PARALLEL_KNEES else lambda work, items: list(map(work, items))

    def held_out(by_split: Sequence[tuple[Array, Array]]) -> Array:
        result = np.full((len(grades), len(THRESHOLDS)), np.nan)
        for seen, (trained, tested) in zip(splits, by_split, strict=True):
            result[~seen] = probabilities(discriminants(trained, grades[seen], thresholds), tested)
        return result

    def embed(part: Part) -> tuple[Eigenmap, list[tuple[Array, Array]]]:
        similarity = appearance.similarity(part)
        found = each(lambda seen: embed_fold(similarity, seen, **sizes), splits)
        return eigenmap(similarity, **sizes), [(at[seen], at[~seen]) for at, seen in zip(found, splits, strict=True)]

    eigenmaps: dict[Part, Eigenmap] = {}
    by_split = {}
    for part in appearance.parts:
        progress(0.8 + 0.1 * len(eigenmaps) / len(appearance.parts), f"Embedding {part[1]} ({part[0]})")
        eigenmaps[part], by_split[part] = embed(part)

    def combined(sequence: str, combination: str) -> Array:
        parts = [part for part in by_split if sequence in (part[0], ALL_SEQUENCES)]

        def one(at: int) -> tuple[Array, Array]:
            ensemble = combine({part: by_split[part][at][0] for part in parts}, combination, **sizes)
            return ensemble.coordinates, ensemble.extend({part: by_split[part][at][1] for part in parts})

        return held_out(each(one, range(len(splits))))

    groups = [*appearance.sequences, *[ALL_SEQUENCES] * (len(appearance.sequences) > 1)]
    combinations = {(group, name): combined(group, name) for group in groups for name in COMBINATIONS}
    ensemble = combine({part: found.coordinates for part, found in eigenmaps.items()}, parameters.combination, **sizes)
    regional = {part: discriminants(found.coordinates, grades, thresholds) for part, found in eigenmaps.items()}
    return (
        Manifold(eigenmaps, regional, ensemble, discriminants(ensemble.coordinates, grades, thresholds)),
        HeldOut(
            {part: held_out(found) for part, found in by_split.items()},
            combinations,
            combinations[groups[-1], parameters.combination],
        ),
    )


def tried_neighbours(count: int) -> list[int]:
    usual = scaled_sizes(count)[0]
    return sorted({int(np.clip(round(usual * factor), 3, count - 2)) for factor in (0.25, 0.5, 1, 1.5, 2.5, 4)})


def search_sizes(appearance: Appearance, positive: Array, aside: Array, subjects: Array, seed: int) -> list[Row]:
    """The mean AUC over all regions for each k and m, from the grades of the knees `aside` alone."""
    positive = positive[aside]
    folds = deal(subjects[aside], positive.astype(float), SEARCH_FOLDS, seed)
    tried = [size for size in (2, 3, 5, 8, 12, 20, 30) if size <= max(len(positive) / 3, 2)]

    def aucs(coordinates: Array) -> Iterator[float]:
        for size in tried:
            scores = np.empty(len(positive))
            for seen in (folds != fold for fold in np.unique(folds)):
                weights = discriminants(coordinates[seen, :size], positive[seen], [1])
                scores[~seen] = probabilities(weights, coordinates[~seen, :size])[:, 0]
            yield auc(np.nan_to_num(scores), positive)

    neighbours, total = tried_neighbours(len(aside)), np.zeros(())
    for part in appearance.parts:
        similarity = appearance.similarity(part)
        found = [eigenmap(similarity, neighbours=k, dimensions=tried[-1]).coordinates[aside] for k in neighbours]
        total = total + np.array([list(aucs(coordinates)) for coordinates in found])
    return [
        {"neighbours": k, "dimensions": m, "auc": float(value / len(appearance.parts))}
        for k, row in zip(neighbours, total, strict=True)
        for m, value in zip(tried, row, strict=True)
    ]
