"""Arms and features of the user's own tables are matched by name, and what cannot be read is refused."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import make_contextual
from scipy import sparse

FEATURES = [[1, 0], [0, 1], [1, 1]]
TABLE = {"features": FEATURES, "labels": ["sms", "sms", "mail"]}
LOG = {"contexts": [[1, 0], [0, 1]], "actions": ["sms", "mail"], "rewards": [1, 0]}


def log_of(**arguments):
    return make_contextual(**arguments).reset(seed=0)[1]["offline_data"]


def winners(**arguments):
    """The name of the best arm in each row."""
    instance = make_contextual(features=FEATURES, **arguments).unwrapped.instance
    return [instance.arms[arm] for arm in instance.means.argmax(axis=1)]


def logged_arms(arms, actions):
    log = np.ones((len(actions), 1)), actions, np.zeros(len(actions))
    return log_of(online_parameters=np.ones((len(arms), 1)), arms=arms, offline_log=log).actions.tolist()


def test_labels_are_matched_to_arms_by_name():
    assert winners(labels=["sms", "sms", "mail"], arms=["sms", "mail"]) == ["sms", "sms", "mail"]
    assert winners(labels=["sms", "sms", "mail"], arms=["sms", "call", "mail"]) == ["sms", "sms", "mail"]
    assert winners(labels=[258.0, 258.0, 50.0], arms=[258, 50]) == ["258", "258", "50"]
    assert log_of(**TABLE, arms=["sms", "mail"], offline_log=LOG).actions.tolist() == [0, 1]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_columns_of_means_and_of_parameters_are_matched_by_name(frame):
    means = frame({"mail": [0, 0, 1], "sms": [1, 1, 0]})
    assert winners(labels=means, arms=["sms", "mail"]) == ["sms", "sms", "mail"]
    parameters = frame({"b": [3, 4], "a": [1, 2]})
    instance = make_contextual(
        features=frame({"a": [1], "b": [0]}),
        online_parameters=parameters,
        offline_parameters=parameters,
        offline_counts=1,
    ).unwrapped.instance
    assert instance.online_parameters.tolist() == instance.offline_parameters.tolist() == [[1, 3], [2, 4]]


def test_arms_still_name_numbered_labels_and_warn_when_they_rename_text():
    assert winners(labels=[0, 0, 1], arms=["sms", "mail"]) == ["sms", "sms", "mail"]
    assert winners(labels=[0, 0, 1], arms=[1, 2]) == ["1", "1", "2"]
    with pytest.warns(UserWarning, match="'mail': 'Letter', 'sms': 'Text'"):
        assert winners(labels=["sms", "sms", "mail"], arms=["Letter", "Text"]) == ["Text", "Text", "Letter"]


def test_logged_actions_are_read_in_the_one_way_that_fits_them_all():
    assert logged_arms([50, 258], [258, 50]) == [1, 0]
    assert logged_arms([1, 2, 3], [1, 2, 3]) == [0, 1, 2]
    assert logged_arms([1, 2, 3], [0, 1, 2]) == [0, 1, 2]
    assert logged_arms([1, 2, 3], ["1", "2"]) == [0, 1]
    with pytest.raises(ValueError, match="action 1 is ambiguous"):
        logged_arms([1, 2, 3], [1, 2])
    with pytest.raises(ValueError, match="action 1 in row 1 is no arm"):
        logged_arms(["sms", "mail"], ["sms", 1])


def test_propensities_are_kept():
    known = [0.25, np.nan]
    columns = {"a": [1, 0], "b": [0, 1], "action": LOG["actions"], "reward": [1, 0], "propensity": [0.25, None]}
    for log in (LOG | {"propensities": known}, (*LOG.values(), known), pd.DataFrame(columns), pl.DataFrame(columns)):
        data = pickle.loads(pickle.dumps(log_of(**TABLE, offline_log=log)))
        np.testing.assert_equal(data.propensities, known)
        assert data.contexts.tolist() == LOG["contexts"]
        assert data == log_of(**TABLE, offline_log=log) != log_of(**TABLE, offline_log=LOG)


def test_unknown_propensities_are_nan_and_a_feature_may_have_that_name():
    features = pd.DataFrame(FEATURES, columns=["a", "propensity"])
    log = pd.DataFrame({"propensity": [7], "a": [1], "actions": ["sms"], "rewards": [1]})
    data = log_of(features=features, labels=TABLE["labels"], offline_log=log)
    assert data.contexts.tolist() == [[1, 7]]
    np.testing.assert_equal(data.propensities, [np.nan])
    simulated = log_of(scenario="linear-tight")
    np.testing.assert_equal(simulated.propensities, np.full(len(simulated), np.nan))


POSTCODES = {"age": [1, 2, 3], "zip": ["90210", "10001", "90210"]}
IS_TEXT = "column 'zip' holds text.*One-hot encode"


@pytest.mark.filterwarnings("ignore:.*render_mode")
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"features": pd.DataFrame(POSTCODES)}, IS_TEXT),
        ({"features": pd.DataFrame(POSTCODES, dtype=object)}, IS_TEXT),
        ({"features": pd.DataFrame(POSTCODES).astype({"zip": int}).astype({"zip": "category"})}, IS_TEXT),
        ({"features": pl.DataFrame(POSTCODES)}, IS_TEXT),
        ({"features": pd.DataFrame(POSTCODES).to_numpy()}, "column 1 holds text"),
        ({"features": [["1", "0"]] * 3}, "column 0 holds text"),
        ({"offline_log": LOG | {"contexts": pd.DataFrame(POSTCODES)[:2]}}, IS_TEXT),
        ({"features": sparse.csr_matrix(FEATURES)}, r"sparse matrix.*toarray"),
        ({"features": pd.DataFrame({"a": [1, 2, 3], "age": [1, pd.NA, 3]})}, r"\[1, 'age'\] is NaN or missing; fill"),
        ({"features": pl.DataFrame({"a": [1, 2, 3], "age": [1, None, 3]})}, r"\[1, 'age'\] is NaN or missing; fill"),
        ({"labels": pd.array(["sms", pd.NA, "mail"])}, r"labels\[1\] is missing"),
        ({"arms": ["sms", "post"]}, "the label 'mail' is no arm"),
        ({"offline_log": LOG | {"rewards": [1, pd.NA]}}, r"rewards\[1\] is NaN or missing"),
        ({"offline_log": LOG | {"weights": [1, 1]}}, "unknown offline_log key 'weights'"),
        ({"offline_log": LOG | {"propensities": [0.5, 0]}}, r"propensities\[1\] is 0"),
        ({"offline_log": LOG | {"propensities": [0.5]}}, r"propensities has the shape \(1,\), .* = \(2,\)"),
        ({"render_mode": "video"}, "unknown render_mode"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        make_contextual(**TABLE | arguments)


def test_the_render_modes_are_those_of_the_k_armed_env():
    def rendered(mode):
        env = make_contextual(online_parameters=[[1], [2]], features=[[3]], arms=["sms", "mail"], render_mode=mode)
        env.reset(seed=0)
        env.step(0)
        return env.unwrapped.render()

    assert rendered(None) is None
    assert rendered("rgb_array").shape == (480, 640, 3)
    rows = [line.split()[:3] for line in rendered("ansi").splitlines()[2:]]
    assert rows == [["sms", "3", "1"], ["mail", "6", "0"]]
