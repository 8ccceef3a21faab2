"""What a column's name says about its role, and about the rewards in it."""

import re
from enum import Enum, auto
from functools import lru_cache


class Kind(Enum):
    """The role that a column's heading suggests."""

    ARM = auto()
    MAYBE_ARM = auto()  # an arm only if no better name is there
    SUCCESS = auto()  # 0/1 for an event, or a number of successes beside a count
    AMOUNT = auto()  # a quantity for an event, or its sum beside a count
    RATE = auto()  # the mean of 0/1 rewards
    MEAN = auto()
    REWARD = auto()  # says nothing of sum or mean
    COUNT = auto()
    SD = auto()
    TIME = auto()
    ID = auto()
    OTHER = auto()


# Events that an experiment seeks fewer of.
_BAD_EVENTS = (
    "unsubscribe unsubscribes unsubscribed unsubs bounce bounces bounced churn churned complaints cancellations "
    "cancelled canceled crashes crashed uninstalls deaths died"
)
_GOOD_EVENTS = (
    "click clicks clicked conversion conversions converted convert success successes signup signups purchase "
    "purchases purchased orders opens opened installs wins retained retention"
)
_MONEY = "revenue sales amount profit gmv income value price cost spend usd eur gbp dollars euros cents"
_GAINS = f"{_GOOD_EVENTS} order open ctr cvr revenue sales profit gmv income arpu reward rewards payoff"
# They turn a gain into a loss, as in cost_per_click or orders_returned.
_LOSSES = f"{_BAD_EVENTS} no not non lost loss failed error errors returned refunded abandoned fraud spam cost"
_DURATIONS = "time latency delay seconds minutes hours to"
_SUMMARIES = "mean means avg average total sum score"  # alone, they are those of the reward

# The first kind that has one of the name's words wins, so "click_rate" is a rate and "total_users" a count.
_WORDS = {
    Kind.SD: "sd std stdev stddev deviation",
    Kind.OTHER: "se sem stderr error variance ci lower upper min max median lift propensity probability cost spend "
    "failures",
    Kind.RATE: "rate ctr cvr pct percent percentage %",
    Kind.MEAN: "mean means avg average per arpu",
    Kind.TIME: "date day week month quarter year hour time timestamp datetime ts at period datum",
    Kind.SUCCESS: _GOOD_EVENTS,
    Kind.AMOUNT: "revenue sales amount profit",
    Kind.REWARD: "reward rewards outcome response value score metric result payoff sum",
    Kind.COUNT: "count counts n impressions views pageviews visits visitors users sessions trials pulls samples size "
    "exposures sent sends recipients observations customers participants impr len",
    Kind.ARM: "arm arms variant variants variation treatment group version bucket condition action",
    Kind.MAYBE_ARM: "item package headline creative ad banner campaign page option offer product design carrier",
    Kind.ID: "id userid uid uuid index unnamed user",
}
# Words that leave a name's meaning as it is.
_NEUTRAL = (
    "test experiment exp ab a b assigned name id key label total num number of unique sample through user usd eur"
)
ARM_NOUNS = {"arm", "variant", "variation", "treatment", "action"}
PERIOD_WORDS = {"date", "datum", "day", "week", "month", "quarter", "period"}
PERCENT_WORDS = {"%", "pct", "percent", "percentage"}
CUMULATIVE_WORDS = {"cumulative", "cum", "cumul", "running", "ytd", "mtd"}
REWARD_KINDS = (Kind.SUCCESS, Kind.AMOUNT, Kind.REWARD, Kind.RATE, Kind.MEAN)


def words_of(name: str) -> list[str]:
    """The name ClickRate (%) gives click, rate and %."""
    return re.findall(r"[^\W_]+|%", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


@lru_cache(maxsize=4096)
def kind_of(name: str) -> Kind:
    """The first kind in `_WORDS` that has one of the heading's words."""
    words = words_of(name)
    if not words:
        return Kind.ID  # the nameless index column of pandas
    kind = next((kind for kind, known in _WORDS.items() if _has_word(name, known)), Kind.OTHER)
    return Kind.AMOUNT if kind == Kind.SUCCESS and _is_money(name) else kind


def means_successes(name: str) -> bool:
    """Whether the totals or the means under this heading are those of rewards of 0 and 1."""
    is_about_events = kind_of(name) == Kind.RATE or _has_word(name, f"{_GOOD_EVENTS} {_BAD_EVENTS}")
    return is_about_events and not _is_money(name)


def is_loss(name: str) -> bool:
    """Whether the name is known to be that of something unwanted."""
    return _has_word(name, _LOSSES)


def is_gain(name: str) -> bool:
    """Whether more of what this heading names is known to be better."""
    if is_loss(name) or _has_word(name, _DURATIONS):
        return False
    return _has_word(name, _GAINS) or set(words_of(name)) <= set(_SUMMARIES.split())


def counted_by(name: str) -> str | None:
    """What a column of counts or ids counts, in the plural. The name emails_sent gives emails, and user_id users."""
    words = words_of(name.replace("-", ""))
    plurals = [word for word in words if re.fullmatch(r"[a-z]{2,}[^isu]s", word) and word != "counts"]
    if plurals:
        return plurals[-1]
    known = {"sent": "messages", "delivered": "messages", "userid": "users"}
    known |= {word: f"{word}s" for word in ("user", "visitor", "customer", "session", "impression", "view")}
    return next((known[word] for word in words if word in known), None)


def _has_word(name: str, known: str) -> bool:
    return not set(known.split()).isdisjoint(words_of(name))


def _is_money(name: str) -> bool:
    return _has_word(name, _MONEY) or bool(re.search("[$€£¥]", name))


def is_plain(name: str, *kinds: Kind) -> bool:
    """Whether the name has only words of these kinds. test_group is a plain arm; age_group may be anything."""
    known = {word for kind in kinds for word in _WORDS[kind].split()}
    return set(words_of(name)) <= known | set(_NEUTRAL.split())
