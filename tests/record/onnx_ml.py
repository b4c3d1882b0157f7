"""The domain ai.onnx.ml."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from cases import CASES, write_case
from onnx import TensorProto, helper, numpy_helper
from onnx_graph import Graph, Sizes, runtime_session

ML = "ai.onnx.ml"
ROWS = [{"n": 1}, {"n": 2}, {"n": 21}]
FEATURES = 4
TRANSFORMS = ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"]
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
# Inputs and thresholds are both drawn from these, so they are often equal.
GRID = np.array([-np.inf, -2, -1, -0.3, -0.0, 0, 1e-40, 0.3, 1, 2, 3, np.inf])


class MlGraph(Graph):
    def __init__(self, version: int = 3) -> None:
        super().__init__()
        self.version = version

    def model(self, *outputs: str) -> onnx.ModelProto:
        opsets = [helper.make_opsetid(ML, self.version)]
        if any(node.domain == "" for node in self.nodes):
            opsets.append(helper.make_opsetid("", self.opset))
        return helper.make_model(self.graph(*outputs), opset_imports=opsets, ir_version=10)

    def listed(self, count: int) -> list[float]:
        return [float(number) for number in self.random(count)]

    def drawn(self, values: Sequence[float] | np.ndarray, dtype: type = np.float32) -> str:
        def make(sizes: Sizes) -> np.ndarray:
            return self.rng.choice(values, (sizes["n"], FEATURES))

        return self.input(["n", FEATURES], dtype, make)

    def forest(
        self,
        kind: str,
        trees: int,
        leaves: int,
        targets: Callable[[int], Sequence[int]],
        modes: Sequence[str] = MODES,
        least: float = -1,
        values: np.ndarray = GRID,
    ) -> dict[str, Any]:
        """The attributes of random trees. Each leaf of tree `t` votes for `targets(t)`."""
        lists: dict[str, list[Any]] = defaultdict(list)
        for tree in range(trees):
            children: dict[int, tuple[int, int]] = {}
            ends = [0]
            for first in range(1, 2 * (leaves if tree == 0 else int(self.rng.integers(1, leaves + 1))) - 1, 2):
                children[ends.pop(self.rng.integers(len(ends)))] = (first, first + 1)
                ends += [first, first + 1]
            for node in range(len(children) + len(ends)):
                fields = {
                    "treeids": tree,
                    "nodeids": node,
                    "modes": str(self.rng.choice(modes)) if node in children else "LEAF",
                    "featureids": int(self.rng.integers(FEATURES)),
                    "values": float(self.rng.choice(values)),
                    "truenodeids": children.get(node, (0, 0))[0],
                    "falsenodeids": children.get(node, (0, 0))[1],
                    "missing_value_tracks_true": int(self.rng.integers(2)),
                }
                for name, value in fields.items():
                    lists[f"nodes_{name}"].append(value)
            for node, target in itertools.product(ends, targets(tree)):
                vote = {"treeids": tree, "nodeids": node, "ids": target, "weights": self.rng.uniform(least, 1) / trees}
                for name, number in vote.items():
                    lists[f"{kind}_{name}"].append(number)
        return dict(lists)


def ladder(feature: int, mode: str, values: Sequence[float], shares_a_leaf: bool) -> dict[str, Any]:
    """One tree, each of whose tests leads to a leaf if it holds, and else to the next test."""
    count = len(values)
    leaves = list(range(count, count + (2 if shares_a_leaf else count + 1)))
    unused = [0] * len(leaves)
    return {
        "nodes_treeids": [0] * count + unused,
        "nodes_nodeids": list(range(count)) + leaves,
        "nodes_modes": [mode] * count + ["LEAF"] * len(leaves),
        "nodes_featureids": [feature] * count + unused,
        "nodes_values": [float(value) for value in [*values, *unused]],
        "nodes_truenodeids": [count + (0 if shares_a_leaf else at) for at in range(count)] + unused,
        "nodes_falsenodeids": [*range(1, count), leaves[-1], *unused],
        "target_treeids": unused,
        "target_nodeids": leaves,
        "target_ids": unused,
        "target_weights": [float(leaf) for leaf in leaves],
    }


def tree_regressors() -> None:
    g = MlGraph()
    x, operator = g.drawn([*GRID, np.nan]), f"{ML}.TreeEnsembleRegressor"
    for mode in MODES:
        g.check(operator, x, n_targets=1, **g.forest("target", 3, 6, lambda _: [0], [mode]))
    for aggregate in ["AVERAGE", "MIN", "MAX"]:
        by_tree, by_leaf = g.forest("target", 5, 4, lambda t: [t % 2]), g.forest("target", 3, 4, lambda _: [0, 2])
        g.check(operator, x, n_targets=2, aggregate_function=aggregate, base_values=[1.0, 2.0], **by_tree)
        g.check(operator, x, n_targets=3, aggregate_function=aggregate, **by_leaf)
    for transform in ["LOGISTIC", "PROBIT"]:
        g.check(operator, x, n_targets=1, post_transform=transform, **g.forest("target", 2, 3, lambda _: [0], least=0))
    g.check(operator, x, n_targets=1, **g.forest("target", 2, 1, lambda _: [0]))
    g.record("tree_regressors", ROWS, atol=1e-4)


def large_forests() -> None:
    """More trees than one turn takes, and deeper ones than a word of decisions covers."""
    g = MlGraph()
    x, operator = g.drawn([*GRID, np.nan]), f"{ML}.TreeEnsembleRegressor"
    g.check(operator, x, n_targets=3, **g.forest("target", 140, 2, lambda t: [t % 3]))
    g.check(operator, x, n_targets=2, **g.forest("target", 2, 70, lambda _: [0, 1]))
    categories = g.drawn([*range(100), np.nan])
    g.check(operator, categories, n_targets=1, **ladder(1, "BRANCH_LEQ", range(90), False))
    g.check(operator, categories, n_targets=1, **ladder(2, "BRANCH_EQ", range(0, 100, 3), True))
    g.record("large_forests", ROWS)


def float64_trees() -> None:
    """Thresholds that float32 cannot tell apart."""
    g = MlGraph()
    values = np.array([-np.inf, -1e300, 0, 1e-300, 1, 1 + 1e-12, 1 + 2e-12, np.inf])
    forest = g.forest("target", 4, 12, lambda _: [0], values=values)
    for name in ["nodes_values", "target_weights"]:
        forest[f"{name}_as_tensor"] = numpy_helper.from_array(np.array(forest.pop(name)))
    x, base = g.drawn([*values, np.nan], np.float64), numpy_helper.from_array(np.array([0.5]))
    total = g.op(f"{ML}.TreeEnsembleRegressor", x, n_targets=1, base_values_as_tensor=base, **forest)
    g.record("float64_trees", ROWS, g.model(total))


def tree_classifiers() -> None:
    g = MlGraph()
    x = g.drawn([*GRID, np.nan])

    def check(labels: list[int], targets: Callable[[int], Sequence[int]], least: float, **attributes: Any) -> None:
        forest = g.forest("class", 3, 3, targets, least=least)
        g.check(f"{ML}.TreeEnsembleClassifier", x, outputs=2, classlabels_int64s=labels, **forest, **attributes)

    for transform in TRANSFORMS:
        check([5, 3, 9], lambda t: [t], -1, post_transform=transform)
        check([4, 7], lambda _: [0], -1, post_transform=transform, base_values=[0.1])
    check([0, 1, 2], lambda _: [0, 1, 2], 0)
    check([0, 1, 2], lambda t: [t], -1, base_values=[0.2, 0.0, -0.1])
    for transform, least in itertools.product(["NONE", "LOGISTIC"], [0, -1]):
        check([0, 1], lambda _: [0], least, post_transform=transform)
        check([0, 1], lambda _: [1], least, post_transform=transform)
        check([0, 1], lambda _: [0], least, post_transform=transform, base_values=[0.1, 0.2])
    whole, forest = g.drawn(range(-3, 4), np.int64), g.forest("class", 3, 6, lambda _: [0, 1, 2])
    g.check(f"{ML}.TreeEnsembleClassifier", whole, outputs=2, classlabels_int64s=[0, 1, 2], **forest)
    g.record("tree_classifiers", ROWS)


def tree_ensemble() -> None:
    g = MlGraph(version=5)
    # ONNX Runtime truncates what it looks up in a set.
    x = g.drawn([0, 1, 2, 3, 5, 40, np.nan])
    # It also takes transforms 1 and 2 for each other.
    for aggregate, transform in enumerate([0, 3, 0, 0]):
        g.check(
            f"{ML}.TreeEnsemble",
            x,
            n_targets=2,
            aggregate_function=aggregate,
            post_transform=transform,
            tree_roots=[0, 3],
            nodes_modes=numpy_helper.from_array(np.array([6, 1, 6, 2, 5], np.uint8)),
            nodes_featureids=[0, 1, 2, 3, 0],
            nodes_splits=numpy_helper.from_array(np.array([0, 2, 0, 1, 3], np.float32)),
            membership_values=numpy_helper.from_array(np.array([2, 40, 1, np.nan, 3, 5, np.nan], np.float32)),
            nodes_missing_value_tracks_true=[0, 1, 0, 0, 1],
            nodes_truenodeids=[1, 0, 2, 4, 4],
            nodes_trueleafs=[0, 1, 1, 0, 1],
            nodes_falsenodeids=[2, 1, 3, 6, 5],
            nodes_falseleafs=[0, 1, 1, 1, 1],
            leaf_targetids=[0, 1, 0, 1, 0, 0, 1],
            leaf_weights=numpy_helper.from_array(g.random(7)),
        )
    g.record("tree_ensemble", ROWS)


def linear_models() -> None:
    g = MlGraph()
    x = g.input(["n", FEATURES])
    for transform, (columns, labels) in itertools.product(TRANSFORMS[:3], [(1, [3, 8]), (3, [2, 1, 0])]):
        weights = {"coefficients": g.listed(columns * FEATURES), "intercepts": g.listed(columns)}
        g.check(f"{ML}.LinearClassifier", x, outputs=2, classlabels_ints=labels, post_transform=transform, **weights)
        g.check(f"{ML}.LinearRegressor", x, targets=columns, post_transform=transform, **weights)
    g.check(f"{ML}.LinearRegressor", g.input([FEATURES]), coefficients=g.listed(FEATURES))
    g.record("linear_models", ROWS)


def support_vectors() -> None:
    g = MlGraph()
    x = g.input(["n", FEATURES])

    def kernel(name: str, vectors: int) -> dict[str, Any]:
        return {"kernel_type": name, "kernel_params": [0.7, 0.2, 3.0], "support_vectors": g.listed(vectors * FEATURES)}

    def classify(name: str, counts: list[int], has_probabilities: bool, **attributes: Any) -> None:
        classes, pairs = len(counts), len(counts) * (len(counts) - 1) // 2
        if has_probabilities:
            attributes |= {"prob_a": [-3 - own for own in g.listed(pairs)], "prob_b": g.listed(pairs)}
        attributes |= {"coefficients": g.listed((classes - 1) * sum(counts)), "rho": g.listed(pairs)}
        attributes |= {"classlabels_ints": list(range(10, 10 + classes)), "vectors_per_class": counts}
        g.check(f"{ML}.SVMClassifier", x, outputs=2, **attributes, **kernel(name, sum(counts)))

    for name in ["LINEAR", "POLY", "RBF", "SIGMOID"]:
        weights: dict[str, Any] = {"coefficients": g.listed(5), "rho": [0.1], "n_supports": 5}
        g.check(f"{ML}.SVMRegressor", x, one_class=int(name == "POLY"), **weights, **kernel(name, 5))
    for counts, has_probabilities in itertools.product([[2, 3], [2, 1, 3, 2]], [False, True]):
        classify("RBF", counts, has_probabilities)
    classify("LINEAR", [3, 3], False, post_transform="LOGISTIC")
    classify("POLY", [1, 2, 2], False, post_transform="SOFTMAX")
    plain: dict[str, Any] = {"rho": [0.5], "kernel_params": [0.0] * 3}
    g.check(f"{ML}.SVMRegressor", x, coefficients=g.listed(FEATURES), **plain)
    g.check(f"{ML}.SVMClassifier", x, outputs=2, coefficients=g.listed(12), classlabels_ints=[1, 2, 3], **plain)
    g.record("support_vectors", ROWS)


def preprocessing() -> None:
    g = MlGraph(version=4)
    x, holed = g.drawn([-2, -1, 0, 0, 0, 0.5]), g.drawn([-1, 0, 0.5, 2, 7.9, np.nan])
    whole = g.drawn([-5, 0, 2, 7, 1 << 40], np.int64)
    g.check(f"{ML}.Scaler", x, offset=g.listed(FEATURES), scale=g.listed(FEATURES))
    g.check(f"{ML}.Scaler", whole, offset=[1.5], scale=[0.5])
    for norm in ["MAX", "L1", "L2"]:
        g.check(f"{ML}.Normalizer", x, norm=norm)
    g.check(f"{ML}.Binarizer", x, threshold=-1.0)
    g.check(f"{ML}.Imputer", holed, imputed_value_floats=g.listed(FEATURES), replaced_value_float=np.nan)
    g.check(f"{ML}.Imputer", x, imputed_value_floats=[9.0], replaced_value_float=-1.0)
    g.check(f"{ML}.Imputer", whole, imputed_value_int64s=[1, 2, 3, 4], replaced_value_int64=1 << 40)
    g.check(f"{ML}.ArrayFeatureExtractor", x, np.array([[3], [0], [3]]))
    g.check(f"{ML}.ArrayFeatureExtractor", g.random(5), [4, 1])
    g.check(f"{ML}.FeatureVectorizer", x, x, inputdimensions=[3, 6])
    g.check(f"{ML}.OneHotEncoder", whole, cats_int64s=[7, -5, 1 << 40, 3])
    g.check(f"{ML}.OneHotEncoder", x, cats_int64s=[0, -1, -2], zeros=0)
    g.check(f"{ML}.LabelEncoder", whole, keys_int64s=[7, 1 << 40, -5], values_floats=[0.5, 1.5, 2.5], default_float=9.0)
    g.check(f"{ML}.LabelEncoder", holed, keys_floats=[2.0, np.nan, -1.0, 0.0], values_int64s=[4, 5, 6, 7])
    keys, values, default = (numpy_helper.from_array(np.array(own)) for own in ([2, 0], [20, 10], [30]))
    g.check(f"{ML}.LabelEncoder", whole, keys_tensor=keys, values_tensor=values, default_tensor=default)
    g.record("preprocessing", ROWS)


def class_names() -> None:
    """Strings and maps, whose expected values here are positions among the names, and tensors."""
    g = MlGraph()
    names, x = ["low", "middle", "high"], g.input(["n", FEATURES])
    weights = {"coefficients": g.listed(3 * FEATURES), "intercepts": [0.0] * 3, "post_transform": "SOFTMAX"}
    label, scores = g.many(2, f"{ML}.LinearClassifier", x, classlabels_strings=names, **weights)
    best = g.op("ArgMax", scores, axis=1)
    picked = g.op("Reshape", g.op(f"{ML}.ArrayFeatureExtractor", np.array(names, object), best), [-1])
    outputs = [
        g.op("Identity", label),
        g.op("Cast", picked, to=TensorProto.STRING),
        g.op(f"{ML}.CategoryMapper", best, cats_int64s=[0, 2], cats_strings=names[:2], default_string=names[2]),
        g.op(f"{ML}.ZipMap", g.op(f"{ML}.Normalizer", scores, norm="L1"), classlabels_strings=names),
    ]
    model, data_sets = g.model(*outputs).SerializeToString(), []
    for sizes in ROWS:
        rows = g.makers[0](sizes)
        *strings, maps = runtime_session(model).run(None, {x: rows})
        probabilities = np.array([[own[name] for name in names] for own in maps], np.float32)
        data_sets.append(([rows], [*(np.vectorize(names.index)(own) for own in strings), probabilities]))
    write_case(CASES / "onnx" / "class_names", model, ".onnx", data_sets)


RECORDERS = [
    tree_regressors,
    large_forests,
    float64_trees,
    tree_classifiers,
    tree_ensemble,
    linear_models,
    support_vectors,
    preprocessing,
    class_names,
]
