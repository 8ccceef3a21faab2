import itertools

import numpy as np

from agents import LogChooser
from offline_bandit_env import Transitions


def log_of(episodes, terminated=False):
    rewards = np.concatenate([[], *episodes])
    ends = np.isin(np.arange(len(rewards)) + 1, np.cumsum([len(episode) for episode in episodes]))
    return Transitions(rewards, rewards, rewards, rewards, ends & terminated, ends & (not terminated), rewards)


def turns(log, of_the_log, of_the_learner, steps, length=10):
    """The steps after which the other one takes over, where each earns its own reward at every step."""
    chooser = LogChooser(log)
    follows = [chooser.follows_log]
    for step in range(1, steps + 1):
        chooser.observe(of_the_log if chooser.follows_log else of_the_learner, False, step % length == 0)
        follows.append(chooser.follows_log)
    return [step for step, pair in enumerate(itertools.pairwise(follows), 1) if pair[0] != pair[1]], chooser


# Returns of 8 and 12, so their mean is 10 and their standard deviation 2.
LOG = log_of([[0.8] * 10, [1.2] * 10] * 50)


def test_a_worse_learner_gets_short_trials_at_doubling_intervals():
    # Seven steps that each lose 0.6 exceed two standard deviations.
    changes, chooser = turns(LOG, 1, 0.4, 1500)
    assert changes == [300, 307, 620, 627, 1260, 1267]
    assert not chooser.is_contradicted


def test_a_better_learner_goes_on_for_good():
    assert turns(LOG, 1, 1.01, 5000)[0] == [300]


def test_a_wrong_log_is_given_up_within_its_first_episode():
    # Three standard errors are 3·2·√1.01 = 6.03, and each step falls short by 2.
    changes, chooser = turns(LOG, -1, 1.1, 5000)
    assert (changes, chooser.is_contradicted) == ([4], True)


def test_a_few_unlucky_rewards_do_not_cost_the_logs_policy_the_whole_run():
    # The log has a mean of 0.8 and an SD of 0.4. Three misses fall short by 2.4, against 3·0.4·√(3·1.03) = 2.11.
    chooser = LogChooser(log_of([[1], [1], [1], [1], [0]] * 20, terminated=True))
    follows = []
    for step in range(1, 31):
        chooser.observe(chooser.follows_log and step > 3, True, False)
        follows.append(chooser.follows_log)
    assert follows == [True] * 2 + [False] * 3 + [True] * 25  # a learner that earns 0 would never fall below that turn


def test_the_logs_policy_comes_back_if_all_rewards_have_fallen():
    # It falls short by 6.3 in nine steps. The learner may spend that and 4, and loses 3 a step from its own first one.
    assert turns(LOG, 0.3, -2.7, 14)[0] == [9, 14]


def test_an_early_end_forgoes_the_rest_of_the_logs_episodes():
    for reward, is_contradicted in [(1, True), (-1, False)]:
        chooser = LogChooser(log_of([[reward * 0.8] * 10, [reward * 1.2] * 10] * 50))
        chooser.observe(reward, True, False)
        assert chooser.is_contradicted == is_contradicted
    chooser = LogChooser(LOG)
    chooser.observe(1, False, True)  # a time limit says nothing against the policy
    assert chooser.follows_log


def test_steps_past_the_logs_episodes_count_only_if_those_had_terminated():
    for terminated, changes in [(True, [12]), (False, [])]:
        # The least standard deviation is 0.5, so two further steps that each cost 1 exceed three standard errors.
        assert turns(log_of([[-1] * 10] * 100, terminated), -1, -1, 20, length=20)[0] == changes


def test_short_episodes_bring_the_first_trial_forward_and_an_empty_log_is_never_followed():
    assert turns(log_of([[0], [1]] * 50, True), 0.5, 0.5, 100, length=1)[0] == [40]
    changes, chooser = turns(log_of([]), 1, 0, 1000)
    assert (changes, chooser.follows_log) == ([], False)


def test_a_policy_that_was_cut_off_by_one_bad_start_gets_another_turn():
    chooser = LogChooser(LOG)
    follows = []
    for step in range(1, 41):
        of_the_log = -6 if step == 1 else 1
        chooser.observe(of_the_log if chooser.follows_log else 0, False, step % 10 == 0)
        follows.append(chooser.follows_log)
    assert follows == [False] * 19 + [True] * 21  # the learner's first whole episode falls short by 10


def test_one_logged_episode_says_little_of_the_spread():
    # Three standard errors are 3·10·√2, and the episode falls short by 20.
    assert turns(log_of([[1] * 10]), -1, 0, 10)[0] == []
