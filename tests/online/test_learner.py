import json
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import optax
import pytest

import jaxstop as js
from experiments.online import new_learner, share_of_gain, sort_mail
from tests.oracles import assert_mean_is, logistic, random_traces

VERSION_1 = Path(__file__).with_name("learner-v1.json")


def small_learner(**changes):
    options = {"stages": 3, "overhead": 0.5, "batch": 4} | changes
    return js.OnlineLearner(js.SigmoidGrid(3, 2), np.zeros((3, 2)), **options)


def run_to_a_stop(learner):
    ticket, stages = learner.start(), 1
    while not learner.should_stop(ticket, 0.7, cost=1.0):
        stages += 1
    return ticket, stages


def saved(learner, tmp_path):
    learner.save(tmp_path / "state.json")
    return (tmp_path / "state.json").read_text()


# At overhead 5 about one run in nine falls short, and rounding decides which.
@pytest.mark.parametrize(("overhead", "runs"), [(0.1, 1), (5.0, 3), (20.0, 1)])
@pytest.mark.optimised
@pytest.mark.slow
def test_a_plain_loop_gets_95_percent_of_the_gain(overhead, runs):
    shares = []
    for seed in range(runs):
        learner = new_learner(overhead, seed)
        sort_mail(learner, random.Random(seed), 200_000)
        shares.append(share_of_gain(learner.params, overhead))
    assert 0.95 <= np.median(shares) <= 1.001


def test_saved_and_resumed_it_ends_with_the_same_parameters(tmp_path):
    ends = []
    for interrupted in (False, True):
        learner, world = new_learner(5.0, seed=1), random.Random(1)
        waiting, _ = run_to_a_stop(learner)
        running = learner.start()
        sort_mail(learner, world, 2050)  # half way through a batch
        if interrupted:
            learner.save(tmp_path / "state.json")
            learner = new_learner(5.0, seed=99)
            learner.load(tmp_path / "state.json")
        assert learner.pending == [waiting, running]
        learner.report(waiting, 1)
        learner.should_stop(running, 0.1, 0, last=True)
        learner.report(running, 0)
        sort_mail(learner, world, 2050)
        ends.append(learner.params)
    assert learner.updates == 41
    np.testing.assert_array_equal(*ends)


def test_a_ticket_from_after_the_save_is_never_taken_for_a_new_one(tmp_path):
    (learner := small_learner()).save(tmp_path / "state.json")
    for _ in range(2):
        lost, _ = run_to_a_stop(learner)
        (learner := small_learner()).load(tmp_path / "state.json")
        new, _ = run_to_a_stop(learner)
        with pytest.raises(js.InputError, match="given out after the save"):
            learner.report(lost, 1)
        learner.report(new, 1)
    learner.save(tmp_path / "state.json")
    learner.load(tmp_path / "state.json")


def test_an_update_is_the_papers_gradient():
    learner = small_learner(batch=20, transform=optax.sgd(1.0))
    rewards, lengths = np.random.default_rng(0).uniform(size=20), []
    for reward in rewards:
        ticket, stages = run_to_a_stop(learner)
        learner.report(ticket, reward)
        lengths.append(stages)
    times = 0.5 + np.array(lengths)
    weights = rewards / times.mean() - rewards.mean() * times / times.mean() ** 2
    scores = {1: [-0.5, 0, 0], 2: [0.5, -0.5, 0], 3: [0.5, 0.5, 0]}
    expected = weights @ np.array([scores[length] for length in lengths]) / 20
    np.testing.assert_allclose(learner.params, np.c_[np.zeros(3), expected], atol=1e-6)


def test_with_answers_and_ragged_ends_updates_follow_the_exact_gradient():
    traces, policy = random_traces([3, 2, 3, 1], features=1, answers=2), js.Band(3, 2.0)
    params, price, tiny = policy.prior().mean, js.price(0.2), 1e-3
    truth = jax.grad(js.value_function(js.Table(traces), policy, price))(params, None)
    learner = js.OnlineLearner(
        policy, params, stages=3, objective=price, transform=optax.sgd(tiny), batch=500
    )
    rng, path = np.random.default_rng(0), [learner.params]
    for _ in range(40):
        for instance in rng.integers(4, size=500):
            ticket, row = learner.start(), traces.starts[instance]
            end = row + traces.lengths[instance] - 1
            while not learner.should_stop(
                ticket, traces.features[row], traces.cost[row], last=row == end
            ):
                row += 1
            learner.report(ticket, traces.reward[row, learner.answer(ticket)])
        path.append(learner.params)
    steps = np.diff([np.r_[each["low"], each["high"]] for each in path], axis=0) / tiny
    assert_mean_is(steps, np.r_[truth["low"], truth["high"]], slack=1e-3)


def test_late_outcomes_are_weighted_for_the_parameters_of_today():
    # Going on earns 1 and stopping 0, so the value is q and its gradient is q(1 − q).
    learner = js.OnlineLearner(
        js.SigmoidGrid(2, 1),
        np.zeros((2, 1)),
        stages=2,
        objective=js.price(0),
        transform=optax.sgd(8.0),
        batch=4000,
    )
    path = []
    for ticket, stages in [run_to_a_stop(learner) for _ in range(8000)]:
        learner.report(ticket, stages - 1)
        if ticket % 4000 == 3999:
            path.append(learner.params[0, 0])
    q = logistic(path[0])
    assert path[0] == pytest.approx(2, abs=0.01)
    assert path[1] - path[0] == pytest.approx(8 * q * (1 - q), rel=0.1)


def test_the_default_learns_alike_in_seconds_and_nanoseconds():
    ends = []
    for unit in (1, 1e9):
        learner = small_learner(overhead=5 * unit, batch=50)
        for _ in range(500):
            ticket, stages = learner.start(), 1
            while not learner.should_stop(ticket, 0.7, cost=unit):
                stages += 1
            learner.report(ticket, stages > 1)
        ends.append(learner.params)
    assert ends[0][0, 1] > 0.5
    np.testing.assert_allclose(*ends, atol=1e-3)


def test_an_mlp_learns_from_its_priors_mean():
    policy, world = js.MLP(1), random.Random(0)
    learner = js.OnlineLearner(policy, policy.prior().mean, stages=2, objective=js.price(0.5))
    for _ in range(5000):
        ticket, shown = learner.start(), world.random()
        if not learner.should_stop(ticket, shown, cost=0):
            learner.should_stop(ticket, shown := 1.0, cost=1)
        learner.report(ticket, shown)
    low, high = policy.continue_probability(learner.params, 0, np.array([[0.1], [0.9]]))
    assert high < 0.1 < 0.9 < low


def test_a_transform_with_a_key_resumes(tmp_path):
    first, second = (
        small_learner(transform=optax.noisy_sgd(0.1, key=jax.random.key(seed))) for seed in (0, 1)
    )
    first.save(tmp_path / "state.json")
    second.load(tmp_path / "state.json")
    for learner in (first, second) * 4:
        learner.report(run_to_a_stop(learner)[0], 1)
    assert first.params.all()
    np.testing.assert_array_equal(first.params, second.params)


@pytest.mark.parametrize(
    "change",
    [
        {"overhead": np.ones(1)},
        {"objective": "rate"},
        {"objective": js.price},
        {"transform": optax.adam},
    ],
)
def test_a_bad_argument_is_refused_at_once(change):
    with pytest.raises(js.InputError, match=f"{next(iter(change))} must be"):
        small_learner(**change)


def test_threads_lose_no_outcome():
    learner = new_learner(5.0, seed=0)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda seed: sort_mail(learner, random.Random(seed), 500), range(4)))
    assert (learner.updates, learner.pending) == (20, [])


REPORTED, DISCARDED, STOPPED, RUNNING = range(4)
BAD_CALLS = {
    "already reported": lambda learner: learner.report(REPORTED, 1),
    "or discarded": lambda learner: learner.report(DISCARDED, 1),
    "not given out": lambda learner: learner.report(99, 1),
    "ticket must be": lambda learner: learner.report("2", 1),
    "has not stopped": lambda learner: learner.report(RUNNING, 1),
    "reward is nan": lambda learner: learner.report(STOPPED, float("nan")),
    "reward is '1'": lambda learner: learner.report(STOPPED, "1"),
    "has stopped": lambda learner: learner.should_stop(STOPPED, 0.5, 1),
    "cost is -1": lambda learner: learner.should_stop(RUNNING, 0.5, -1),
    r"cost is 1e\+308": lambda learner: learner.should_stop(RUNNING, 0.5, 1e308),
    "not inf": lambda learner: learner.should_stop(RUNNING, float("inf"), 1),
    "not '0.5'": lambda learner: learner.should_stop(RUNNING, "0.5", 1),
    "Got 2 features": lambda learner: learner.should_stop(RUNNING, [0.5, 0.5], 1),
    "No such file": lambda learner: learner.load("absent.json"),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_a_bad_call_is_refused_and_changes_nothing(tmp_path, message):
    learner = small_learner()
    learner.report(run_to_a_stop(learner)[0], 1)
    learner.discard(learner.start())
    run_to_a_stop(learner)
    learner.start()
    before = saved(learner, tmp_path)
    with pytest.raises(js.InputError, match=message):
        BAD_CALLS[message](learner)
    assert saved(learner, tmp_path) == before


def test_a_batch_that_takes_no_time_is_skipped_with_a_warning(caplog):
    learner = small_learner(overhead=0, batch=2)
    for _ in range(2):
        ticket = learner.start()
        while not learner.should_stop(ticket, 0.5, cost=0):
            pass
        learner.report(ticket, 1)
    assert (learner.updates, learner.params.any()) == (0, False)
    assert "skipped" in caplog.text


def test_a_version_1_state_opens_whole(tmp_path):
    learner = small_learner()
    learner.load(VERSION_1)
    assert (learner.updates, learner.pending) == (1, [6, 7])
    assert json.loads(saved(learner, tmp_path)) == json.loads(VERSION_1.read_text())
    learner.report(6, 1)
    learner.report(run_to_a_stop(learner)[0], 0)
    assert learner.updates == 2


@pytest.mark.parametrize(
    "change", [{"overhead": 9}, {"objective": js.price(1)}, {"transform": optax.sgd(1)}]
)
def test_another_learners_state_is_refused(change):
    with pytest.raises(js.InputError, match=f"does not fit: its {next(iter(change))}"):
        small_learner(**change).load(VERSION_1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "Upgrade"),
        ({"params": {"": [[0]]}}, "damaged: params"),
        ({"rng": {}}, "damaged"),
        ({"finished": [{"features": [[0.5]], "answer": 0}]}, "damaged: reward"),
        ({"pending": {"6": {"features": [[0.5, 1]]}}}, "damaged: features"),
    ],
)
def test_a_damaged_state_is_refused_and_changes_nothing(tmp_path, change, message):
    (tmp_path / "bad.json").write_text(json.dumps(json.loads(VERSION_1.read_text()) | change))
    learner = small_learner()
    before = saved(learner, tmp_path)
    with pytest.raises(js.InputError, match=message):
        learner.load(tmp_path / "bad.json")
    assert saved(learner, tmp_path) == before
