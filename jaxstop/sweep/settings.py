"""What a spec may say. A float is traced and so vmapped; anything else fixes a compilation."""

from typing import Any, NamedTuple

REQUIRED: Any = object()


class Setting(NamedTuple):
    type: type
    default: Any = REQUIRED
    least: float = 0
    most: float = 1e30
    choices: tuple[str, ...] = ()
    varies: bool = True
    """Whether it may be a grid or a range."""


def _choice(*choices: str) -> Setting:
    return Setting(str, choices[0], choices=choices)


def _count(default: int, least: int = 1, most: int = 10**9, *, varies: bool = True) -> Setting:
    return Setting(int, default, least, most, varies=varies)


_ANY_FLOAT = Setting(float, None, -1e30)
_START = {"start": _choice("mean", "random")}
_FEATURE = {"feature": Setting(object, 0)}
_PER_STAGE = {"per_stage": Setting(bool, False)}
_BAND = {**_START, **_FEATURE, "sharpness": Setting(float, 50.0, 1e-30)}
_TRAINING = {
    "steps": _count(200),
    "estimator": _choice("exact_sum", "score_function", "stage_baseline"),
    "batch": _count(64, least=0),
}
_SEARCH = {**_TRAINING, "std": Setting(float, 1.0), "population": _count(100, most=10**7)}
_CROSS_ENTROPY = {
    **_SEARCH,
    "elites": _count(10),
    "smoothing": Setting(float, 0.9, most=1),
    "min_std": Setting(float, 0.0),
}

KINDS: dict[str, dict[str, dict[str, Setting]]] = {
    "problem": {
        "mail_sorter": {
            "overhead": Setting(float, 0.1),
            "gain": Setting(float, 0.1),
            "base_time": Setting(float, 0.002),
            "time_slope": Setting(float, 0.2495),
            "stages": _count(5, most=1000),
        },
        "table": {
            "path": Setting(str),
            "overhead": Setting(float, 0.0),
            "features": Setting(list, None, varies=False),
            "ignore": Setting(list, (), varies=False),
            "columns": Setting(dict, None, varies=False),
            "cumulative_cost": Setting(bool, False, varies=False),
        },
        "cascade": {
            "path": Setting(str),
            "overhead": Setting(float, 40_000.0),
            "score": _choice("stage", "running_sum", "logistic"),
            "images": _count(1000),
        },
        "import": {"target": Setting(str, varies=False)},
    },
    "policy": {
        "grid": {
            **_START,
            **_FEATURE,
            "bins": _count(5, most=10**4),
            "low": _ANY_FLOAT,
            "high": _ANY_FLOAT,
        },
        "threshold": {
            **_START,
            **_FEATURE,
            **_PER_STAGE,
            "above": Setting(bool, True),
            "sharpness": Setting(float, 10.0, 1e-30),
        },
        "logistic": {**_START, **_PER_STAGE},
        "mlp": {**_START, **_PER_STAGE, "width": _count(16, most=10**4)},
        "band": _BAND,
        "reject_only": _BAND,
    },
    "objective": {"rate": {}, "price": {"price": Setting(float)}},
    "optimizer": {
        "dga": {
            **_TRAINING,
            "transform": _choice("adam", "sgd"),
            "learning_rate": Setting(float, 0.1),
            "schedule": _choice("constant", "cosine", "inverse"),
        },
        "random_search": _SEARCH,
        "cross_entropy": _CROSS_ENTROPY,
        "ce_dga": {**_CROSS_ENTROPY, "step_size": Setting(float, 0.3)},
    },
}
"""By section, then by the section's `kind`."""

USUAL_POLICY = {"mail_sorter": "grid", "table": "logistic", "cascade": "band", "import": "logistic"}

BIN_RANGE = {
    "mail_sorter": (0.0, 1.0),
    "table": (-2.0, 2.0),
    "cascade": (-2.0, 2.0),
    "import": (0.0, 1.0),
}
"""A grid's, by default. The inputs of tables and cascades are standardised."""

PLAIN: dict[str, dict[str, Setting]] = {
    "score": {
        "episodes": _count(10_000, 2, 10**7, varies=False),
        "hard": Setting(bool, True, varies=False),
    },
    "tune": {
        "trials": _count(256, most=100_000, varies=False),
        "batch": _count(64, most=100_000, varies=False),
        "rungs": _count(3, most=10, varies=False),
        "factor": _count(4, 2, 100, varies=False),
        "target": _ANY_FLOAT._replace(varies=False),
    },
}
"""The sections that have no kinds."""
