"""The queries of the GPU benchmark, each with the same work written in PyTorch.

Both sides start and end in host memory. PyTorch's input is pinned beforehand, and ours is not.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from .gpu_models import Trees, save_minilm
from .timing import Run
from .workloads import LARGE, MEDIUM, SMALL, Network, as_table, random_rows

CHUNKS = (8192, 65536, 524288)


@dataclass(frozen=True)
class Case:
    name: str
    tables: dict[str, pa.Table]
    # It gives one number.
    sql: str
    # What its plan must show on a GPU.
    operator: str
    # The ways to get that number from PyTorch or XGBoost, of which the fastest counts.
    peers: dict[str, Run]


@dataclass(frozen=True)
class Cases:
    folder: Path
    rehearse: bool

    def all(self) -> list[Callable[[], Case]]:
        """The most informative first. The small input is one that `auto` should keep on the CPU."""
        networks = [MEDIUM, LARGE, SMALL, replace(SMALL, rows=1000)]
        first, *others = [partial(self.network, network) for network in networks]
        relational = [self.knn_join, self.aggregate, self.join, self.whole_query]
        return [first, self.search, self.trees, self.embed, *others, *relational]

    @property
    def device(self) -> str:
        return "cpu" if self.rehearse else "cuda"

    def scaled(self, rows: int) -> int:
        return max(12, rows // 5000) if self.rehearse else rows

    def pinned(self, values: NDArray[np.generic]) -> torch.Tensor:
        return torch.from_numpy(values) if self.rehearse else torch.from_numpy(values).pin_memory()

    def in_chunks(
        self, work: Callable[..., float], *columns: NDArray[np.generic]
    ) -> dict[str, Run]:
        """`work` is given an iterator over the chunks on the device, each a list of columns."""
        pinned = list(map(self.pinned, columns))

        def chunks(size: int) -> Iterator[list[torch.Tensor]]:
            for parts in zip(*(column.split(size) for column in pinned), strict=True):
                yield [part.to(self.device, non_blocking=True) for part in parts]

        def run(size: int) -> float:
            with torch.inference_mode():
                return float(work(chunks(size)))

        return {f"chunks of {size:,}": partial(run, size) for size in CHUNKS}

    def scoring(
        self, name: str, module: torch.nn.Module, file: Path, shape: tuple[int, int]
    ) -> Case:
        rows, module = random_rows(self.scaled(shape[0]), shape[1]), module.to(self.device)
        # Weighted by the row's number, so that right scores in wrong rows would show.
        weights = (torch.arange(len(rows), device=self.device) % 7).double()
        peers = self.in_chunks(
            lambda chunks: (torch.cat([module(x).ravel() for [x] in chunks]) * weights).mean(), rows
        )
        sql = f"SELECT avg(predict_value('{file}', v) * (id % 7)) FROM t"
        return Case(f"{name}, {len(rows):,} rows", {"t": as_table(rows)}, sql, "GpuPredict", peers)

    def network(self, network: Network) -> Case:
        name, shape = "-".join(map(str, network.widths)), (network.rows, network.widths[0])
        return self.scoring(f"Network {name}", network.module(), network.save(self.folder), shape)

    def trees(self) -> Case:
        trees = Trees(300)
        file = trees.save(self.folder / "trees.json")
        case = self.scoring("300 trees of depth 6", trees, file, (1_000_000, Trees.FEATURES))
        return replace(case, peers=case.peers | self.xgboost(file, case.tables["t"]))

    def xgboost(self, file: Path, table: pa.Table) -> dict[str, Run]:
        """XGBoost's own predictor, if it is installed for this device."""
        if find_spec("xgboost") is None:
            return {}
        import xgboost

        if not (self.rehearse or xgboost.build_info()["USE_CUDA"]):
            return {}
        arrays = np if self.rehearse else import_module("cupy")
        booster = xgboost.Booster({"device": self.device}, model_file=file)
        values = np.array(table["v"].combine_chunks().flatten()).reshape(len(table), -1)
        rows, weights = self.pinned(values).numpy(), arrays.arange(len(table)) % 7.0

        def mean() -> float:
            return float((booster.inplace_predict(arrays.asarray(rows)) * weights).mean())

        return {"XGBoost": mean}

    def search(self) -> Case:
        rows, query = np.split(random_rows(self.scaled(1_000_000) + 1, 128), [-1])
        target = torch.from_numpy(query).to(self.device)

        def nearest(chunks: Iterator[list[torch.Tensor]]) -> float:
            distances = torch.cat([(x - target).norm(dim=1) for [x] in chunks])
            return float(distances.topk(10, largest=False).indices.sum())

        order = f"l2_distance(v, {query[0].tolist()})"
        sql = f"SELECT sum(id) FROM (SELECT id FROM t ORDER BY {order} LIMIT 10)"
        name, peers = f"Top 10 of {len(rows):,} x 128", self.in_chunks(nearest, rows)
        return Case(name, {"t": as_table(rows)}, sql, "GpuTopKExec", peers)

    def embed(self) -> Case:
        from sentence_transformers import SentenceTransformer

        folder = save_minilm(self.folder / "encoder", *((1, 32) if self.rehearse else (6, 384)))
        model = SentenceTransformer(str(folder), device=self.device)
        texts = ["the refund policy " * (1 + row % 9) for row in range(self.scaled(2000))]

        def summary(batch: int) -> float:
            return float(np.abs(model.encode(texts, batch_size=batch)[:, 0]).mean())

        peers: dict[str, Run] = {f"batches of {n}": partial(summary, n) for n in (128, 1024)}
        sql = f"SELECT avg(abs(embed('{folder}', text)[1])) FROM t"
        name = f"MiniLM's shape, {len(texts):,} texts"
        return Case(name, {"t": pa.table({"text": texts})}, sql, "tokens of", peers)

    def knn_join(self) -> Case:
        count = self.scaled(1000)
        queries, rows = np.split(random_rows(count + self.scaled(200_000), 128), [count])
        targets = torch.from_numpy(queries).to(self.device)

        def nearest(chunks: Iterator[list[torch.Tensor]]) -> float:
            distances = torch.cat([torch.cdist(targets, x) for [x] in chunks], dim=1)
            return float(distances.topk(10, largest=False).values.double().sum())

        distance = "l2_distance(q.v, d.v)"
        sql = f"""SELECT sum(distance) FROM (SELECT {distance} AS distance FROM q CROSS JOIN d
                  QUALIFY row_number() OVER (PARTITION BY q.id ORDER BY {distance}) <= 10)"""
        name = f"kNN join, {count:,} x {len(rows):,}"
        tables = {"q": as_table(queries), "d": as_table(rows)}
        return Case(name, tables, sql, "GpuKnnJoinExec", self.in_chunks(nearest, rows))

    def star(self) -> tuple[dict[str, pa.Table], NDArray[np.generic], torch.Tensor]:
        """The tables `facts` and `dims`, the facts' keys, and the dims' weights on the device."""
        random, facts, dims = np.random.default_rng(0), self.scaled(4_000_000), self.scaled(10_000)
        keys, weights = random.integers(dims, size=facts), random.normal(size=dims)
        tables = {
            "facts": pa.table({"dim": keys, "amount": random.random(facts)}),
            "dims": pa.table({"id": np.arange(dims), "weight": weights}),
        }
        return tables, keys, torch.from_numpy(weights).to(self.device)

    def aggregate(self) -> Case:
        tables, keys, weights = self.star()

        def largest(chunks: Iterator[list[torch.Tensor]]) -> float:
            sums = torch.zeros_like(weights)
            for dims, amounts in chunks:
                sums.index_add_(0, dims, amounts)
            return float(sums.max())

        peers = self.in_chunks(largest, keys, np.array(tables["facts"]["amount"]).copy())
        sql = "SELECT max(s) FROM (SELECT sum(amount) AS s FROM facts GROUP BY dim)"
        name = f"Aggregate, {len(keys):,} rows"
        return Case(name, tables, sql, "GpuAggregateExec: keys=[dim", peers)

    def join(self) -> Case:
        tables, keys, weights = self.star()
        peers = self.in_chunks(lambda chunks: sum(weights[k].abs().sum() for [k] in chunks), keys)
        sql = "SELECT sum(abs(weight)) FROM facts JOIN dims ON dim = dims.id"
        return Case(f"Join, {len(keys):,} rows", tables, sql, "GpuHashJoinExec", peers)

    def whole_query(self) -> Case:
        (tables, keys, weights), trees = self.star(), Trees(30)
        file, trees = trees.save(self.folder / "trees.json"), trees.to(self.device)
        rows = random_rows(len(keys), Trees.FEATURES)
        tables["facts"] = as_table(rows).append_column("dim", pa.array(keys))

        def largest(chunks: Iterator[list[torch.Tensor]]) -> float:
            sums = torch.zeros_like(weights)
            for dims, x in chunks:
                kept = (weights[dims] > 0) | (dims < 3)
                sums.index_add_(0, dims[kept], trees(x[kept]).double())
            return float(sums.max())

        sql = f"""SELECT max(s) FROM (SELECT sum(predict_value('{file}', v)) AS s FROM facts
                  JOIN dims ON dim = dims.id WHERE weight > 0 OR dim < 3 GROUP BY dim)"""
        name = f"Join, filter, 30 trees and aggregate, {len(keys):,} rows"
        return Case(name, tables, sql, "GpuFilterExec", self.in_chunks(largest, keys, rows))
