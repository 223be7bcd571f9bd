"""The public names of `jaxstop`. Of their members, those that `docs/api.md` lists are promised."""

from jaxstop._util.node import STATIC
from jaxstop.adapters.boosting import BoostedBlocks
from jaxstop.adapters.probabilities import traces_from_probabilities
from jaxstop.adapters.recording.recorder import arecord, record
from jaxstop.core.episode import Outcome
from jaxstop.core.estimators import exact_sum, score_function, stage_baseline, value_function
from jaxstop.core.objectives import Means, price, rate, reward
from jaxstop.core.params import random_params
from jaxstop.core.population import simulate
from jaxstop.core.problem import Problem, Ranges, Stage
from jaxstop.core.rollouts import expectation, rollout
from jaxstop.core.sampling_rule import BoundedGradient, bounded_gradient, sample_until_certain
from jaxstop.core.status import Status, check_status
from jaxstop.engine.runs import map_runs
from jaxstop.errors import InputError
from jaxstop.fitting.evidence.estimates import breakdown
from jaxstop.fitting.families.gradient import GradientFamily
from jaxstop.fitting.fit import fit
from jaxstop.io.download import download
from jaxstop.io.trace_table import read_traces
from jaxstop.io.write import write_traces
from jaxstop.llm.logs.read import read_votes
from jaxstop.llm.votes.table import traces_from_votes
from jaxstop.online.learner import OnlineLearner
from jaxstop.opencv.cascade.cascade_file import Cascade, load_cascade
from jaxstop.opencv.cascade.detector import Detector
from jaxstop.opencv.cascade.detector_file import load_detector, save_detector
from jaxstop.opencv.cascade.mining import mine_negatives
from jaxstop.opencv.cascade.problem import CascadeProblem
from jaxstop.opencv.cascade.responses import Responses, cascade_responses, load_responses
from jaxstop.opencv.pruning.evidence import Pruned
from jaxstop.opencv.pruning.prune import prune
from jaxstop.optim.adaptive import adaptive_dga
from jaxstop.optim.base import Optimizer, train
from jaxstop.optim.cross_entropy import ce_dga, cross_entropy
from jaxstop.optim.gradient_ascent import dga
from jaxstop.optim.random_search import random_search
from jaxstop.optim.smoothing import smoothed
from jaxstop.policies import (
    MLP,
    Band,
    Hard,
    Logistic,
    Policy,
    Prior,
    RejectOnly,
    SigmoidGrid,
    Threshold,
)
from jaxstop.problems.check import check_problem
from jaxstop.problems.mail_sorter import MailSorter
from jaxstop.problems.simulator import Simulator
from jaxstop.problems.table import Table
from jaxstop.report.page import save_report
from jaxstop.runtime import (
    Curve,
    FittedPolicy,
    Router,
    check_drift,
    export_policy,
    load_policy,
    save_policy,
)
from jaxstop.sweep.baseline import random_baseline
from jaxstop.sweep.evaluation import evaluate
from jaxstop.sweep.run import run_sweep
from jaxstop.sweep.saved.study import SavedStudy, load_study
from jaxstop.sweep.search.tuning import tune
from jaxstop.traces.table import Traces

__all__ = [
    "MLP",
    "STATIC",
    "Band",
    "BoostedBlocks",
    "BoundedGradient",
    "Cascade",
    "CascadeProblem",
    "Curve",
    "Detector",
    "FittedPolicy",
    "GradientFamily",
    "Hard",
    "InputError",
    "Logistic",
    "MailSorter",
    "Means",
    "OnlineLearner",
    "Optimizer",
    "Outcome",
    "Policy",
    "Prior",
    "Problem",
    "Pruned",
    "Ranges",
    "RejectOnly",
    "Responses",
    "Router",
    "SavedStudy",
    "SigmoidGrid",
    "Simulator",
    "Stage",
    "Status",
    "Table",
    "Threshold",
    "Traces",
    "adaptive_dga",
    "arecord",
    "bounded_gradient",
    "breakdown",
    "cascade_responses",
    "ce_dga",
    "check_drift",
    "check_problem",
    "check_status",
    "cross_entropy",
    "dga",
    "download",
    "evaluate",
    "exact_sum",
    "expectation",
    "export_policy",
    "fit",
    "load_cascade",
    "load_detector",
    "load_policy",
    "load_responses",
    "load_study",
    "map_runs",
    "mine_negatives",
    "price",
    "prune",
    "random_baseline",
    "random_params",
    "random_search",
    "rate",
    "read_traces",
    "read_votes",
    "record",
    "reward",
    "rollout",
    "run_sweep",
    "sample_until_certain",
    "save_detector",
    "save_policy",
    "save_report",
    "score_function",
    "simulate",
    "smoothed",
    "stage_baseline",
    "traces_from_probabilities",
    "traces_from_votes",
    "train",
    "tune",
    "value_function",
    "write_traces",
]
