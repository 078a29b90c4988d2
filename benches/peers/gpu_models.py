"""Models for a GPU machine that has no network and no XGBoost. Their weights are random.

As a program, it saves the networks and the trees in a folder, and prints their paths.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import torch

from .workloads import LARGE, MEDIUM, SMALL


class Trees(torch.nn.Module):
    """Full trees, with their nodes in level order. All of a row's trees descend together."""

    FEATURES, DEPTH = 32, 6

    def __init__(self, count: int) -> None:
        super().__init__()
        torch.manual_seed(0)
        shape = count, 2 ** (self.DEPTH + 1) - 1
        self.register_buffer("features", torch.randint(self.FEATURES, shape))
        # A split's threshold, or a leaf's value. Their mean keeps the scores away from zero.
        self.register_buffer("values", torch.randn(shape) + 0.25)
        self.register_buffer("roots", torch.arange(count) * shape[1])

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        nodes = torch.zeros_like(self.roots).expand(len(rows), -1)
        for _ in range(self.DEPTH):
            places = self.roots + nodes
            goes_right = rows.gather(1, self.features.take(places)) >= self.values.take(places)
            nodes = 2 * nodes + 1 + goes_right
        return self.values.take(self.roots + nodes).sum(1)

    def save(self, path: Path) -> Path:
        """Writes them in XGBoost's JSON format."""
        nodes = np.arange(self.values.shape[1])
        is_split, zeros = nodes < len(nodes) // 2, [0] * len(nodes)
        shared = {
            "left_children": np.where(is_split, 2 * nodes + 1, -1).tolist(),
            "right_children": np.where(is_split, 2 * nodes + 2, -1).tolist(),
            "parents": np.where(nodes > 0, (nodes - 1) // 2, 2**31 - 1).tolist(),
            "default_left": zeros,
            "split_type": zeros,
            **{
                name: [1.0] * len(nodes) for name in ("base_weights", "loss_changes", "sum_hessian")
            },
            **{f"categories{end}": [] for end in ("", "_nodes", "_segments", "_sizes")},
            "tree_param": {
                "num_nodes": str(len(nodes)),
                "num_feature": str(self.FEATURES),
                "size_leaf_vector": "1",
            },
        }
        rows = zip(self.features.tolist(), self.values.tolist(), strict=True)
        trees = [
            shared | {"id": number, "split_indices": features, "split_conditions": values}
            for number, (features, values) in enumerate(rows)
        ]
        model = {
            "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(len(trees))},
            "tree_info": [0] * len(trees),
            "trees": trees,
        }
        sizes = {"num_class": "0", "num_feature": str(self.FEATURES), "num_target": "1"}
        learner = {
            "attributes": {},
            "gradient_booster": {"name": "gbtree", "model": model},
            "learner_model_param": sizes | {"base_score": "0"},
            "objective": {"name": "reg:squarederror", "reg_loss_param": {"scale_pos_weight": "1"}},
        }
        path.write_text(json.dumps({"learner": learner, "version": [2, 1, 0]}))
        return path


def save_minilm(folder: Path, layers: int, width: int) -> Path:
    """An encoder with the tokenizer of models/tiny_encoder. MiniLM has 6 layers of width 384."""
    from transformers import BertConfig, BertModel

    shutil.copytree("models/tiny_encoder", folder)
    sizes = {"num_hidden_layers": layers, "hidden_size": width, "intermediate_size": 4 * width}
    torch.manual_seed(0)
    BertModel(BertConfig(num_attention_heads=width // 32, **sizes)).save_pretrained(folder)
    pooling = {"word_embedding_dimension": width, "pooling_mode_mean_tokens": True}
    (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))
    return folder


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for network in (SMALL, MEDIUM, LARGE):
        print(network.save(folder).rename(folder / "-".join(map(str, network.widths))))
    print(Trees(300).save(folder / "300-trees"))
