"""What a column's name says about its role and its rewards, and the words that mark a cell as no data."""

import re
from collections.abc import Iterable
from enum import StrEnum


class Kind(StrEnum):
    """The role that a heading suggests, and its words. The first kind with one of them wins: click_rate is a rate."""

    SD = "sd std stdev stddev deviation"
    OTHER = "se sem stderr error variance ci lower upper min max median lift propensity probability cost spend failures"
    RATE = "rate ctr cvr pct percent percentage %"  # the mean of 0/1 rewards
    MEAN = "mean means avg average per arpu"
    TIME = "date day week month quarter year hour time timestamp datetime ts at period datum"
    SUCCESS = (  # 0/1 for an event, or a number of successes beside a count
        "click clicks clicked conversion conversions converted convert success successes signup signups "
        "purchase purchases purchased orders opens opened installs wins retained retention"
    )
    AMOUNT = "revenue sales amount profit"  # a quantity for an event, or its sum beside a count
    REWARD = "reward rewards outcome response value score metric result payoff sum"  # which may be a sum or a mean
    COUNT = (
        "count counts n impressions views pageviews visits visitors users sessions trials pulls samples size "
        "exposures sent sends recipients observations customers participants impr len"
    )
    ARM = "arm arms variant variants variation treatment group version bucket condition action"
    MAYBE_ARM = "item package headline creative ad banner campaign page option offer product design carrier"
    ID = "id userid uid uuid index unnamed user"


# Words that leave a name's meaning as it is.
_NEUTRAL = (
    "test experiment exp ab a b assigned name id key label total num number of unique sample through user usd eur"
)
# The words below tell what a reward is.
_GOOD_EVENTS = (
    f"{Kind.SUCCESS} conv converters order open purchasers buyers transactions leads bookings registrations "
    "completions subscriptions downloads replies ups cart"
)
_BAD_EVENTS = (
    "unsubscribe unsubscribes unsubscribed unsubs bounce bounces bounced churn churned complaints cancellations "
    "cancelled canceled crashes crashed uninstalls deaths died"
)
_MONEY = f"{Kind.AMOUNT} gmv income earnings value price cost spend usd eur gbp dollars euros cents"
_GAINS = f"{_GOOD_EVENTS} ctr cvr revenue sales profit gmv income earnings arpu reward rewards payoff"
# These turn a gain into a loss, as in cost_per_click or failed_orders.
_LOSS = (
    r"\b(unsub|opt(ed)? ?out|bounce|churn|complain|cancel|crash|uninstall|death|fail|error|refund|abandon|fraud|spam)"
    r"|\b(died|returns|returned|cost|rage|late|dead|lost|loss|no[nt]?(?! of)|(time|days|hours|minutes|seconds) to)\b"
)
_SUMMARIES = "mean means avg average total sum"
RUNNING = "cumulative cum cumul running ytd mtd"
# What may follow a heading's main word and leave it the main word, as in clicks_last_7_days.
_QUALIFIERS = f"{_SUMMARIES} {Kind.COUNT} {RUNNING} cnt num unique all of last day days flag placed completed made"
# The words of a time at which an arm was shown. Other dates, such as last_seen, may depend on the outcome.
_EXPOSURE = (
    "exposed exposure assigned assignment sent send event impression served shown visit view session first start "
    "started entered enrolled created logged on in of ds dt utc local when tag zeit fecha"
)
# Labels of rows that add up others. The second kind may also only say that an export was not split by the column.
TOTAL = r"(?i)^\s*(grand |sub-?)?(totals?|sum|summe|gesamt|gesamtergebnis)\s*:?\s*$"
EVERYTHING = r"(?i)^\s*(\(?all\)?|overall|total:.+)\s*$"
MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "—", "#div/0!", "\\n"]
REWARD_KINDS = (Kind.SUCCESS, Kind.AMOUNT, Kind.REWARD, Kind.RATE, Kind.MEAN)


def words_of(name: str) -> list[str]:
    """The name ClickRate (%) gives click, rate and %."""
    return re.findall(r"[^\W_]+|%", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


class Heading:
    def __init__(self, name: str) -> None:
        self.name = name
        self.words = words_of(name)
        self.is_money = self.has(_MONEY) or bool(re.search("[$€£¥]", name))
        self.is_index = not self.words or self.has("index unnamed")  # as pandas saves its row numbers
        kind = next(filter(self.has, Kind), Kind.OTHER if self.words else Kind.ID)
        self.kind = Kind.AMOUNT if kind == Kind.SUCCESS and self.is_money else kind

    def has(self, words: str) -> bool:
        return not set(self.words).isdisjoint(words.split())

    def is_plain(self, *kinds: Kind) -> bool:
        """Whether it has only words of these kinds. test_group is a plain arm; age_group may be anything."""
        return _are_among(self.words, _NEUTRAL, *kinds)

    def names_arm(self) -> bool:
        """Whether a heading of the kind ARM may be the arm's. trial_action may, and last_action may not."""
        is_covariate = _are_among(self.words[:1], "is has last first next pre prev previous prior user")
        is_noun = _are_among(self.words[-1:], "arm variant variation treatment action")
        return self.is_plain(Kind.ARM) or (is_noun and not is_covariate)

    def names_id(self) -> bool:
        """True of user_id, and not of user_type."""
        return self.kind == Kind.ID and not self.is_index and _are_among(self.words[-1:], Kind.ID)

    def names_exposure(self) -> bool:
        return _are_among(self.words, Kind.TIME, _NEUTRAL, _EXPOSURE)

    def names_outcome(self) -> bool:
        return self.kind in REWARD_KINDS or self.names_successes() or self.names_gain() or self.names_loss()

    def names_successes(self) -> bool:
        if self.is_money or self.kind == Kind.RATE:
            return not self.is_money
        event, after = self._last_of(f"{_GOOD_EVENTS} {_BAD_EVENTS}")
        if event is None or not all(word in _QUALIFIERS.split() or word.endswith("ed") for word in after):
            return False
        is_mean = self.kind == Kind.MEAN
        if event.startswith(("purchase", "order")) and (is_mean or after & {"total", "sum"}):
            return False  # purchase_total is money
        return not (is_mean and event.endswith("s"))  # a user may have several clicks

    def names_loss(self) -> bool:
        return bool(re.search(_LOSS, " ".join(self.words)))

    def names_gain(self) -> bool:
        """Whether more of what it names is known to be better. A bare mean or total is that of the reward."""
        gain, after = self._last_of(_GAINS)
        is_main_word = "per" in after or _are_among(after, _QUALIFIERS, Kind.RATE, _MONEY, _NEUTRAL)
        return _are_among(self.words, _SUMMARIES, "score") or (bool(gain) and is_main_word and not self.names_loss())

    def counts(self) -> str | None:
        """What a column of counts or ids counts, in the plural. emails_sent counts emails, and user_id users."""
        words = words_of(self.name.replace("-", ""))
        plurals = [word for word in words if re.fullmatch(r"[a-z]{2,}[^isu]s", word) and word != "counts"]
        known = {"sent": "messages", "delivered": "messages", "userid": "users"}
        known |= {word: f"{word}s" for word in ("user", "visitor", "customer", "session", "impression", "view")}
        return plurals[-1] if plurals else next((known[word] for word in words if word in known), None)

    def _last_of(self, known: str) -> tuple[str | None, set[str]]:
        """Its last word among those known, and the words after that which have no digit."""
        for place, word in reversed(list(enumerate(self.words))):
            if word in known.split():
                return word, {later for later in self.words[place + 1 :] if not re.search(r"\d", later)}
        return None, set()


def _are_among(words: Iterable[str], *known: str) -> bool:
    return set(words) <= set(" ".join(known).split())
