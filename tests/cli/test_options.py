"""Options from a file, arms' names with commas, and options that cannot apply."""

import json

import pytest

LOG = 'date,variant,sent,clicks\n2026-03-02,A,9000,270\n2026-03-02,"Hi, you",9000,280\n2026-03-02,B,9000,260\n'


def arms_of(done):
    return list(json.loads(done.out)["allocation"])


@pytest.mark.parametrize(
    "given", [['A,"Hi, you"'], ["A", "--arms", "Hi, you"], ['"A", "Hi, you"']], ids=["quoted", "repeated", "spaced"]
)
def test_a_name_with_a_comma_stays_whole(cli, given):
    assert arms_of(cli("next", "--arms", *given, "--json")) == ["A", "Hi, you"]


def test_an_unquoted_name_is_known_from_the_log_or_refused(cli, tmp_path):
    (tmp_path / "log.csv").write_text(LOG)
    known = "next", "--online", tmp_path / "log.csv", "--json", "--arms"
    assert arms_of(cli(*known, "A,Hi, you")) == ["A", "Hi, you"]
    assert arms_of(cli(*known, "A, B")) == ["A", "B"]
    assert arms_of(cli("next", "--json", "--arms", "A, B, C")) == ["A", "B", "C"]
    for done in (cli("next", "--arms", "A,Hi, you"), cli(*known, "A, Hi, me")):
        assert (done.status, "parts of one name" in done.err) == (2, True)


def test_one_file_serves_several_commands_and_the_command_line_overrides_it(cli, tmp_path):
    (tmp_path / "log.csv").write_text(LOG)
    config = tmp_path / "test.toml"
    config.write_text(
        'online = "log.csv"\nbatch = 600\narms = ["A", "Hi, you"]\nmin_share = 0.5\njson = true\nuntil = 2026-03-02\n'
        'split = { A = 0.5, "Hi, you" = 0.5 }\n[readout]\ncontrol = "Hi, you"\n[plan]\nrate = 0.1\nlift = 0.8\n'
    )
    assert json.loads(cli("next", "--config", config).out)["allocation"] == {"A": 300, "Hi, you": 300}
    assert json.loads(cli("next", "--config", config, "--batch", 10).out)["allocation"] == {"A": 5, "Hi, you": 5}
    found = json.loads(cli("readout", "--config", config).out)
    assert (found["arms"]["A"]["lift"], found["doubts"]) == (pytest.approx(-10 / 9000), [])
    assert json.loads(cli("plan", "--config", config).out)["aims"]["even"]["batches"] == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("bacth = 5", "unknown option 'bacth'; did you mean 'batch'"),
        ("[readout]\nbatch = 5", "unknown option of readout 'batch'"),
        ("batch = many", "is not TOML"),
        ('arms = "a,b"\nbatch = 2.5', "--batch"),
    ],
)
def test_a_bad_file_of_options_is_refused(cli, tmp_path, text, cause):
    (tmp_path / "test.toml").write_text(text)
    done = cli("next", "--config", tmp_path / "test.toml")
    assert (done.status, cause in done.err) == (2, True)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["run", "--since", "2026-03-02"], "No such option"),
        (["train", "--out", "model", "--timezone", "UTC"], "No such option"),
        (["plan", "--rate", 0.1, "--lift", 0.8, "--period", "day"], "--period is for reading a log"),
        (["next", "--arms", "a,b", "--where", "device=phone"], "--where is for reading a log"),
    ],
)
def test_an_option_that_cannot_work_is_refused(cli, command, cause):
    done = cli(*command)
    assert (done.status, cause in done.err) == (2, True)


def test_plan_shows_its_progress_within_each_aim(cli):
    assert "--aim winner: " in cli("plan", "--rate", 0.1, "--lift", 0.8, "--batch", 50).err
