"""Truth that owes nothing to the library, and data to try it on."""

import csv
import json
import math
from collections import defaultdict

import cv2
import numpy as np

from jaxstop import Traces

# The mail sorter's exact rates by overhead: integrated over h, the optimum by enumeration.
OPTIMUM = {0.1: 6.666667, 5.0: 0.143301, 20.0: 0.040713}
BY_THETA = {
    -40.0: {0.1: 6.666667, 5.0: 0.133333, 20.0: 0.033333},
    0.0: {0.1: 1.439557, 5.0: 0.135059, 20.0: 0.035786},
    40.0: {0.1: 0.344991, 5.0: 0.119687, 20.0: 0.039906},
}


def logistic(x):
    return (1 + math.tanh(x / 2)) / 2


def assert_mean_is(samples, truth, slack=1e-6):
    """Each coordinate of the mean lies within 4.5 standard errors, and the errors are small."""
    samples = np.asarray(samples, np.float64)
    error = samples.std(axis=0) / np.sqrt(len(samples))
    np.testing.assert_array_less(np.abs(samples.mean(axis=0) - truth), 4.5 * error + slack)
    assert np.linalg.norm(error) < 0.1 * np.linalg.norm(truth), "too noisy to show anything"


def random_traces(lengths, features=2, answers=None, seed=0):
    rng = np.random.default_rng(seed)
    shape = (len(lengths), max(lengths))
    return Traces.from_arrays(
        rng.normal(size=(*shape, features)),
        rng.uniform(0.5, 2, shape),
        rng.uniform(size=shape if answers is None else (*shape, answers)),
        lengths=lengths,
    )


def cascade_traces(count=2000, seed=0):
    """The first stage earns its confidence, which is uniform; the second costs 4 and earns 1."""
    both = np.c_[np.random.default_rng(seed).uniform(size=count), np.ones(count)]
    return Traces.from_arrays(both, [1, 4], both, feature_names=["confidence"])


def enumerate_outcomes(traces, overhead, go, answer=lambda k, y: [1.0]):
    """[instances, 3]: reward, time and stages, from listing every way that an instance can end."""
    results, row = [], 0
    for length in traces.lengths:
        features = traces.features[row : row + length]
        total = np.zeros(3)
        for end in range(length):
            chance = math.prod(go(k, features[k]) for k in range(end))
            chance *= 1 if end == length - 1 else 1 - go(end, features[end])
            reward = np.dot(answer(end, features[end]), np.atleast_1d(traces.reward[row + end]))
            time = overhead + traces.cost[row : row + end + 1].sum()
            total += chance * np.array([reward, time, end + 1])
        results.append(total)
        row += length
    return np.array(results)


def stops_by_hand(policy, stage, inputs):
    """The decision of a policy file after a stage counted from 1, from its documented format."""
    if stage >= policy["stages"]:
        return True
    for index, curve in enumerate(policy["scaling"]):
        if not math.isnan(inputs[index]):
            inputs[index] = np.interp(inputs[index], curve["knots"], curve["values"])
        elif curve["missing"] is not None:
            inputs[index] = curve["missing"]
    if any(map(math.isnan, inputs)):
        return False
    params, settings = policy["params"], policy["settings"]
    row = min(stage, settings["stages"]) - 1
    if policy["family"] == "threshold":
        value, threshold = inputs[settings["feature"]], params["thresholds"][row]
        return value > threshold if settings["above"] else value < threshold
    if policy["family"] == "logistic":
        return np.dot(params["weights"][row], inputs) + params["bias"][row] > 0
    hidden = np.tanh(np.dot(inputs, params["hidden_weights"]) + params["hidden_bias"][row])
    return np.dot(hidden, params["weights"]) + params["bias"][row] > 0


def replay_by_hand(policy_path, table_path):
    """The mean reward, cost and stages of a policy file on a clean CSV file."""
    with open(policy_path) as file:
        policy = json.load(file)
    instances = defaultdict(list)
    with open(table_path) as file:
        for row in csv.DictReader(file):
            instances[row["instance"]].append(row)
    ends = []
    for rows in instances.values():
        spent = 0.0
        for stage, row in enumerate(sorted(rows, key=lambda row: int(row["stage"])), start=1):
            spent += float(row["cost"])
            inputs = [float(row[name] or "nan") for name in policy["features"]] + [stage, spent]
            if stops_by_hand(policy, stage, inputs):
                break
        ends.append((float(row["reward"]), spent, stage))
    return dict(zip(("reward", "cost", "stages"), np.mean(ends, axis=0), strict=True))


def run_live(start, traces):
    """A finished run for each instance, fed one stage at a time."""
    runs, features, costs = [], traces.features.tolist(), traces.cost.tolist()
    for first, length in zip(traces.starts, traces.lengths, strict=True):
        runs.append(run := start())
        for row in range(first, first + length):
            if run.should_stop(
                dict(zip(traces.feature_names, features[row], strict=True)), costs[row]
            ):
                break
    return runs


def opencv_accepts(xml, windows):
    classifier = cv2.CascadeClassifier(str(xml))
    return np.array([len(classifier.detectMultiScale(w, 1.1, 0)) > 0 for w in windows])
