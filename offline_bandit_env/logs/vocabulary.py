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


# The first kind that has one of the name's words wins, so "click_rate" is a rate and "total_users" a count.
_WORDS = {
    Kind.SD: "sd std stdev stddev deviation",
    Kind.OTHER: "se sem stderr error variance ci lower upper min max median lift propensity probability cost spend "
    "failures",
    Kind.RATE: "rate ctr cvr pct percent percentage %",
    Kind.MEAN: "mean means avg average per arpu",
    Kind.TIME: "date day week month quarter year hour time timestamp datetime ts at period datum",
    Kind.SUCCESS: "click clicks clicked conversion conversions converted convert success successes signup signups "
    "purchase purchases purchased orders opens opened installs wins retained retention",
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
# The words below choose no column. They tell what the chosen reward is.
_GOOD_EVENTS = (
    f"{_WORDS[Kind.SUCCESS]} conv converters order open purchasers buyers transactions leads bookings registrations "
    "completions subscriptions downloads replies ups cart"
)
_BAD_EVENTS = (
    "unsubscribe unsubscribes unsubscribed unsubs bounce bounces bounced churn churned complaints cancellations "
    "cancelled canceled crashes crashed uninstalls deaths died"
)
_MONEY = "revenue sales amount profit gmv income earnings value price cost spend usd eur gbp dollars euros cents"
_GAINS = f"{_GOOD_EVENTS} ctr cvr revenue sales profit gmv income earnings arpu reward rewards payoff"
# These turn a gain into a loss, as in cost_per_click or failed_orders.
_LOSS = (
    r"\b(unsub|opt(ed)? ?out|bounce|churn|complain|cancel|crash|uninstall|death|fail|error|refund|abandon|fraud|spam)"
    r"|\b(died|returns|returned|cost|rage|late|dead|lost|loss|no[nt]?(?! of)|(time|days|hours|minutes|seconds) to)\b"
)
_SUMMARIES = "mean means avg average total sum"
# What may follow a heading's main word and leave it the main word, as in clicks_last_7_days.
_QUALIFIERS = (
    f"{_SUMMARIES} {_WORDS[Kind.COUNT]} cnt num unique all of last day days flag cumulative cum running placed "
    "completed made"
)
# The words of a time at which an arm was shown. Other dates, such as last_seen, may depend on the outcome.
_EXPOSURE = (
    "exposed exposure assigned assignment sent send event impression served shown visit view session first start "
    "started entered enrolled created logged on in of ds dt utc local when tag zeit fecha"
)
_ARM_NOUNS = {"arm", "variant", "variation", "treatment", "action"}
_COVARIATE_WORDS = {"is", "has", "last", "first", "next", "pre", "prev", "previous", "prior", "user"}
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
    if _is_money(name):
        return False
    if kind_of(name) == Kind.RATE:
        return True
    event, after = _last_of(name, f"{_GOOD_EVENTS} {_BAD_EVENTS}")
    if event is None or not all(word in _QUALIFIERS.split() or word.endswith("ed") for word in after):
        return False
    is_mean = kind_of(name) == Kind.MEAN
    if event.startswith(("purchase", "order")) and (is_mean or after & {"total", "sum"}):
        return False  # purchase_total is money
    return not (is_mean and event.endswith("s"))  # a user may have several clicks


def is_loss(name: str) -> bool:
    """Whether the name is known to be that of something unwanted."""
    return bool(re.search(_LOSS, " ".join(words_of(name))))


def is_gain(name: str) -> bool:
    """Whether more of what this heading names is known to be better. A bare mean or total is that of the reward."""
    if set(words_of(name)) <= {*_SUMMARIES.split(), "score"}:
        return True
    gain, after = _last_of(name, _GAINS)
    neutral = f"{_QUALIFIERS} {_WORDS[Kind.RATE]} {_MONEY} {_NEUTRAL}"
    return gain is not None and not is_loss(name) and ("per" in after or after <= set(neutral.split()))


def names_arm(name: str) -> bool:
    """Whether a heading with a word for an arm may be the arm's. trial_action may, and age_group may not."""
    words = words_of(name)
    return is_plain(name, Kind.ARM) or (words[-1] in _ARM_NOUNS and words[0] not in _COVARIATE_WORDS)


def names_outcome(name: str) -> bool:
    """Whether the heading is that of something which a pull may bring, good or bad."""
    return kind_of(name) in REWARD_KINDS or means_successes(name) or is_gain(name) or is_loss(name)


def names_exposure(name: str) -> bool:
    """Whether a column of dates is named as the time at which the arms were shown."""
    return set(words_of(name)) <= set(f"{_WORDS[Kind.TIME]} {_NEUTRAL} {_EXPOSURE}".split())


def _last_of(name: str, known: str) -> tuple[str | None, set[str]]:
    """The heading's last word among those known, and the words after it that have no digit."""
    words = words_of(name)
    for place in reversed(range(len(words))):
        if words[place] in known.split():
            return words[place], {word for word in words[place + 1 :] if not re.search(r"\d", word)}
    return None, set()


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
