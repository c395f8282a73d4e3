"""Recognises hyperparameters and metrics by name, such as a learning rate or an accuracy."""

import re
from collections.abc import Iterable
from functools import lru_cache

from fairtrial.core.vocabulary import Direction

_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z][a-z])")
_WORD = re.compile(r"[^\W_]+")


def any_of(options: str) -> re.Pattern[str]:
    """A pattern for whole words, in a name whose words are joined by spaces."""
    return re.compile(rf"\b(?:{options})\b")


_PLAIN_RATE = any_of("(?:(?:base|max|peak|init|initial) )?(?:lr|learning rate)(?: init)?")
_RATE = any_of(f"{_PLAIN_RATE.pattern}|eta0?|step size")
_COUNT_OF = "(?:(?:n|num|max|total|train|training) )"
_LENGTH = any_of(
    f"{_COUNT_OF}*(?:epochs|steps|iters|iterations|timesteps|tokens)|"
    "(?:n|num|max) (?:epoch|step|iter)"
)
_BATCH_SIZE = any_of("(?:per device )?(?:train )?(?:mini ?)?batch(?: ?size)?|bs")
# Sections of a configuration whose lengths, batch sizes and rates are not those of the training.
_SIDE_SECTION = any_of(
    "warm ?up|cool ?down|early stop(?:ping)?|eval|evaluation|val|valid|validation|test|predict|"
    "inference|generate|generation|sample|sampling|log|logger|logging|save|checkpoint"
)
LOWER = any_of(
    "loss|losses|error|errors|err|r?mse|mae|s?mape|rmsle|nll|logloss|entropy loss|cross entropy|"
    "perplexity|ppl|wer|cer|fid|lpips|latency|time|seconds|runtime|duration|regret|bpc|bpb|ece|"
    "brier|cost|memory|failures?"
)
HIGHER = any_of(
    "accuracy|accuracies|acc[15]?|f1|auc|auroc|auprc|precision|recall|rewards?|returns?|bleu|"
    "rouge[12l]?|r2|psnr|ssim|m?iou|dice|map|ndcg|mrr|success|throughput|mcc|exact match|win rate"
)
_REVERSING = any_of(
    "neg|negative|negated|minus|inv|inverse|reduction|drop|decrease|improvement|gain|delta|diff|"
    "gap|saved|per|to|until|non|not|std|var|variance"
)
_COUNT = "step|epoch|iter|iteration|update|round|episode|timestep|sample|token"
_DURATION = any_of(f"(?:{_COUNT})s?|time|runtime|seconds|secs?|minutes|hours|flops")
_ARRIVAL = any_of("to|until|till|reach(?:ed)?|hit|target|threshold|first|best")
_A_COUNT = any_of(f"(?:{_COUNT})s?")
_MAY_COUNT = re.compile(rf"^(?:step|iter|iteration) |\b(?:{_COUNT})s\b|\d\d\b")

WORK_UNITS = {
    "steps": "step|iter|iteration|update|timestep",
    "epochs": "epoch",
    "tokens": "token",
    "samples": "sample|example|frame",
}
_WORK = {
    unit: any_of(
        "(?:(?:trainer|train|training|time|global|total|num|n|env|optimizer|consumed|input) )*"
        f"(?:{names})s?(?: (?:total|seen|so far|num))?"
    )
    for unit, names in WORK_UNITS.items()
}


def words(name: str) -> list[str]:
    return _WORD.findall(_CAMEL_HUMP.sub(" ", name).casefold())


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    return " ".join(words(name))


@lru_cache(maxsize=4096)
def _own_name(name: str) -> str:
    """A nested key's last part, such as `lr` for `optim.lr`, but nothing for `warmup.steps`."""
    section, _, last = name.replace("/", ".").rpartition(".")
    return "" if _SIDE_SECTION.search(plain(section)) else plain(last)


def is_learning_rate(name: str) -> bool:
    """Whether the name is that of a learning rate. A scheduler's `step_size` is not one."""
    return bool(_RATE.fullmatch(plain(name)) or _PLAIN_RATE.fullmatch(_own_name(name)))


def is_length(name: str) -> bool:
    """Whether the name is that of a training length, such as `epochs`."""
    return any(map(_LENGTH.fullmatch, (plain(name), _own_name(name))))


def is_batch_size(name: str) -> bool:
    return any(map(_BATCH_SIZE.fullmatch, (plain(name), _own_name(name))))


def work_counters(names: Iterable[str]) -> dict[str, str]:
    """For each of `WORK_UNITS`, the name that counts it. `step` goes before a planned `steps`."""
    ordered = sorted(names, key=lambda name: plain(name).endswith("s"))
    return {
        unit: name
        for unit, pattern in _WORK.items()
        if (name := next((key for key in ordered if pattern.fullmatch(plain(key))), None))
    }


def learning_rate_key(keys: Iterable[str]) -> str | None:
    """The learning rate's name among these: `lr`, else such as `max_lr`, else the first nested."""
    rates = sorted(filter(is_learning_rate, keys), key=lambda key: not _RATE.fullmatch(plain(key)))
    return min(rates, key=lambda key: plain(key) not in ("lr", "learning rate"), default=None)


def is_time_to_target(metric: str) -> bool:
    """Whether the name may mean the steps or the time to reach a score, as `step_acc_95` may."""
    name = plain(metric)
    if HIGHER.search(name):
        timed = _DURATION.search(name) and _ARRIVAL.search(name)
        return bool(timed or (_A_COUNT.search(name) and _MAY_COUNT.search(name)))
    has_score = LOWER.search(_DURATION.sub("", name)) and not re.search(r"\b(to|until)\b", name)
    return bool(_DURATION.search(name)) and not has_score


@lru_cache(maxsize=4096)
def direction_of(metric: str) -> Direction | None:
    """Which way is better, where the name leaves no doubt."""
    name = plain(metric)
    lower, higher = LOWER.search(name), HIGHER.search(name)
    if _REVERSING.search(name) or re.match(r"\s*(1|100)?\s*-", metric) or (lower and higher):
        return None
    if higher and is_time_to_target(metric):
        return None
    return "lower" if lower else "higher" if higher else None
