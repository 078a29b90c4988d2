"""Runs dfpredict beside its peers on the CPU. The exit status is 1 if a goal is missed."""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa

from . import (
    catboost_trees,
    classifiers,
    contributions,
    families,
    images,
    indexes,
    joins,
    parquet_search,
    planning,
    requests,
    rewrites,
    scoring,
    search,
    spellings,
    tabular,
    text,
    trees,
    wheel,
)
from .setup import Setup
from .workloads import LARGE, MEDIUM, SMALL, TRAINED, Network


def cases(setup: Setup) -> dict[str, Callable[[], bool]]:
    program, folder, threads, rounds = setup.program, setup.folder, setup.threads, setup.rounds
    slow = replace(setup, rounds=(rounds + 1) // 2)
    score, read = partial(scoring.in_memory, setup), partial(scoring.from_parquet, setup)
    grow = partial(trees.compare, slow)
    plan = partial(planning.compare, program, folder, threads, (rounds + 2) // 3)
    network_in_python = partial(wheel.of_network, program, folder, threads, rounds)
    trees_in_python = partial(wheel.of_trees, program, folder, threads, rounds)
    return {
        "small": lambda: score(SMALL, 1.2),
        "medium": lambda: score(MEDIUM, 1.2),
        "large": lambda: score(LARGE, 1.2),
        "odd-small": lambda: score(Network((30, 50, 21, 1), 2_000_000), 1.2),
        "odd-medium": lambda: score(Network((100, 300, 70, 1), 500_000), 1.2),
        "gelu": lambda: score(replace(MEDIUM, activation="gelu"), 1.2),
        "columns": lambda: score(SMALL, 1.2, as_columns=True),
        "medium-columns": lambda: score(MEDIUM, 1.2, as_columns=True),
        "trained": lambda: score(TRAINED, 1.5),
        "trained-small": lambda: score(replace(SMALL, is_trained=True), 1.2),
        "medium-bf16": lambda: score(MEDIUM, 1.1, precision="bf16"),
        "medium-int8": lambda: score(MEDIUM, 2.0, precision="int8"),
        "parquet-list": lambda: read(SMALL, as_columns=False),
        "parquet-columns": lambda: read(SMALL, as_columns=True),
        "onnx-medium": lambda: score(MEDIUM, 1.2, from_onnx=True),
        "xgboost": lambda: grow(trees.xgboost_model, 10.0),
        "xgboost-wide": lambda: grow(partial(trees.xgboost_model, width=1000), 2.0),
        "lightgbm": lambda: grow(trees.lightgbm_model, 20.0),
        "forest": lambda: grow(trees.forest_model, 1.5),
        "catboost": lambda: catboost_trees.compare(slow, 6, has_categories=False),
        "catboost-deep": lambda: catboost_trees.compare(slow, 10, has_categories=False),
        "catboost-categories": lambda: catboost_trees.compare(slow, 6, has_categories=True),
        "model-per-row": lambda: families.compare(setup),
        "contributions": lambda: contributions.of_xgboost(slow),
        "contributions-lightgbm": lambda: contributions.of_lightgbm(slow),
        "contributions-scaling": lambda: contributions.scaling(setup),
        "roc-auc": lambda: contributions.roc_auc(slow),
        "logistic": lambda: tabular.logistic(setup),
        "float64": lambda: tabular.network_in_f64(setup),
        "one-hot-forest": lambda: tabular.one_hot(setup, is_forest=True),
        "one-hot-linear": lambda: tabular.one_hot(setup, is_forest=False),
        "pipeline": lambda: tabular.pipeline(slow),
        "attention": lambda: tabular.attention(setup),
        "convolution": lambda: images.classifier(setup),
        "autoencoder": lambda: images.autoencoder(setup),
        "xgboost-list": lambda: tabular.trees_on_list(setup),
        "many-levels": lambda: tabular.many_levels(slow),
        "one-row-group": lambda: spellings.one_row_group(setup),
        "written-list": lambda: spellings.written_list(setup),
        "decimals": lambda: spellings.decimals(setup),
        "float16": lambda: spellings.halves(setup),
        "ranker": lambda: spellings.ranker(setup),
        "embed": lambda: text.compare(slow, "f32", 1.25),
        "embed-bf16": lambda: text.compare(slow, "bf16", 1.25),
        "embed-int8": lambda: text.compare(slow, "int8", 1.5),
        "rerank": lambda: classifiers.rerank(slow, "f32", 1.3),
        "rerank-int8": lambda: classifiers.rerank(slow, "int8", 1.5),
        "classify": lambda: classifiers.classify(slow, "f32", 1.3),
        "classify-int8": lambda: classifiers.classify(slow, "int8", 1.5),
        "embed-repeats": lambda: spellings.repeated_texts(setup),
        "embed-join": lambda: spellings.embedded_in_join(setup),
        "embed-join-csv": lambda: spellings.embedded_in_join(setup, from_csv=True),
        "embed-join-keyed": lambda: spellings.embedded_in_join(setup, is_keyed=True),
        "embed-memory": lambda: text.memory(program, folder, threads),
        "nearest": lambda: search.every_measure(setup, "float32"),
        "nearest-f16": lambda: search.every_measure(setup, "float16"),
        "nearest-int8": lambda: search.every_measure(setup, "int8"),
        "nearest-odd": lambda: search.nearest(setup, 1_000_000, 100, "l2_distance"),
        "nearest-sparse": lambda: search.sparse(setup),
        "nearest-json": lambda: search.from_json(setup),
        "nearest-groups": lambda: search.in_groups(setup),
        "nearest-parquet": lambda: parquet_search.nearest(program, folder, threads, rounds),
        "nearest-parquet-types": lambda: parquet_search.other_types(setup),
        "knn-join": lambda: joins.nearest(slow, 1000, 10, 3.0),
        "knn-100": lambda: joins.nearest(slow, 5000, 100, 1.5),
        "knn-10000": lambda: joins.nearest(slow, 200, 10_000, 1.0),
        "threshold-join": lambda: joins.within(slow, 2.0),
        "knn-spellings": lambda: joins.spellings(setup),
        "knn-scaling": lambda: joins.scaling(setup),
        "index-join": lambda: indexes.join(setup),
        "index-query": lambda: indexes.single(slow),
        "index-build": lambda: indexes.build(setup),
        "index-recall": lambda: indexes.recalls(setup),
        "index-scaling": lambda: indexes.scaling(slow),
        "unused-columns": lambda: rewrites.unused_columns(program, folder, threads, rounds),
        "planning-features": lambda: plan(planning.many_features),
        "planning-depth": lambda: plan(planning.deep_chain),
        "planning-constants": lambda: plan(planning.many_constants),
        "request-trees": lambda: requests.of_trees(folder, rounds),
        "request-network": lambda: requests.of_network(folder, rounds),
        "python-small": lambda: network_in_python(SMALL),
        "python-medium": lambda: network_in_python(MEDIUM),
        "python-large": lambda: network_in_python(LARGE),
        "python-xgboost": lambda: trees_in_python(trees.xgboost_model),
        "python-lightgbm": lambda: trees_in_python(trees.lightgbm_model),
        "memory": lambda: scoring.memory(program, folder, threads, Network(SMALL.widths, 10**6)),
    }


def main() -> None:
    names = list(cases(Setup(Path(), Path(), 1, 1)))
    parser = argparse.ArgumentParser(prog="benches/run", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of: {', '.join(names)}")
    parser.add_argument("--shell", type=Path, required=True, help="the dfpredict binary")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument(
        "--python", action="store_true", help="score through connect(), not the shell"
    )
    parser.add_argument("--rows", type=int, help="score this many rows, not each case's own number")
    parser.add_argument(
        "--without",
        action="append",
        default=[],
        metavar="PEER",
        help="a peer of the trees or of a search to leave out",
    )
    options = parser.parse_args()
    if unknown := set(options.cases) - set(names):
        parser.error(f"no such case: {', '.join(unknown)}")

    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])
    pa.set_cpu_count(options.threads)
    with tempfile.TemporaryDirectory() as folder:
        known = cases(
            Setup(
                options.shell,
                Path(folder),
                options.threads,
                options.rounds,
                options.python,
                options.rows,
                tuple(options.without),
            )
        )
        missed = [name for name in options.cases or names if not known[name]()]
    if missed:
        sys.exit(f"\nMissed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
