"""What the names of columns and arms usually mean."""

import re
from collections.abc import Collection, Iterable

from fairtrial.core.param_names import (
    HIGHER,
    LOWER,
    any_of,
    is_batch_size,
    is_learning_rate,
    is_length,
    plain,
    words,
)
from fairtrial.data.readers.header import is_unnamed

FILE = "file"
"""The column that tells stacked files apart."""


# MLflow, Optuna, Ray Tune and Weights & Biases prefix their columns.
_PREFIX = re.compile(r"^(?:metrics|summary|tags(?: mlflow)?|user attrs|data|info) (?=.)")
_SETTING_PREFIX = re.compile(r"^(?:data )?(?:params?|config|cfg|hparams?|hp|args|metadata) (?=.)")
_ARM = any_of(
    "(?:arm|method|variant|algorithm|algo|model|condition|configuration|config|optimi[sz]er|group|"
    "system|approach|treatment|experiment|agent|arch|architecture|setting|key)(?: name| type)?|"
    "(?:run )?name"
)
_SEED = any_of(r"(?:\w+ )*seeds?(?: id| no| number)?|random state|pair(?: id)?|subject|fold")
_TASK = any_of(
    "(?:task|data ?set|env|environment|game|benchmark|track|problem|workload)(?: name| id)?"
)
_RUN_LABEL = any_of(
    r"(?:run|trial|rep|repeat|repetition|replicate|replica|replication|rerun|attempt)"
    r"(?: id| no| nr| num| number| idx| index)?|number|(?:\w+ )?u?uid"
)
_EXAMPLE = any_of("(?:doc|example|sample|question|item|instance|prompt|query) (?:id|idx|index)|qid")
_RUN_NAME = any_of("(?:run |display |exp |experiment )?name|run")
_STATUS = any_of("(?:run )?(?:state|status)")
_BOOKKEEPING = any_of(
    "id|index|idx|(?:run )?name|notes?|comments?|remarks?|description|user|author|owner|tags?|"
    "sweep|runtime|duration|source (?:name|type)|(?:start|end|create) time|job type|unnamed.*|"
    "(?:system attrs|mlflow|wandb) .*|"
    "(?:.* )?(?:date|datetime|timestamp|created|updated|hostname)(?: .*)?|"
    "(?:.* )?(?:uri|url|path|dir|host|gpu|device|node|machine|commit|hash|checkpoint|id)"
)
_PROGRESS = any_of(
    r"(?:\w+ ){0,2}"
    "(?:epoch|step|iter|iteration|episode|timestep|round)"
    r"(?: (?:idx|index|no|num|number))?|it|itr|ep|update|generation|checkpoint|ckpt"
)
_ELAPSED = any_of(
    "(?:time |train |training |total |relative |cumulative |accumulated )*"
    "(?:t|time|seconds|secs?|minutes|hours|elapsed|runtime|wall ?time|wall ?clock)"
    "(?: (?:total|elapsed|time|wall|process|s|secs?|seconds|ms))*"
)
_RUNNING_COUNT = any_of(
    r"(?:\w+ )?(?:total |num |n |env |global )?"
    "(?:steps|timesteps|iterations|iters|epochs|episodes|updates|frames|tokens|samples)"
    "(?: total| seen| so far)?"
)
_NO_AXIS = any_of("best|max|n|num|warmup|stop|stopped|config|params")
_NO_COUNT = any_of("max|per|warmup|eval|save|logging|log|decay|accumulation|config|params|best")
_SIZE = any_of(
    "(?:(?:n|num|total|trainable) )*(?:params|parameters)(?: [kmb])?|param(?:eter)? count"
)
_SETTING = any_of(
    "lr|learning rate|batch|batchsize|bs|wd|decay|momentum|dropout|warmup|hidden|layers|depth|"
    "width|rank|beta[12]?|gamma|alpha|lambda|eps|epsilon|temperature|scheduler|schedule|"
    "activation|split|phase|stage|weight|coef|smoothing|size|dim"
)
_GENERIC_SCORE = any_of("scores?|values?|results?|metric|performance|objective")
_SPLIT = any_of("train|training|val|valid|validation|dev|test|eval")
_HELD_OUT = any_of("val|valid|validation|dev|test|eval")
_BASELINE = any_of("baselines?|base line|base|control|vanilla|reference|ref|default|original|none")
_IDEA = any_of("idea|ours|proposed|treatment|candidate|new")
_NUMBERED_RUN = re.compile(r"(seed|run|trial|rep|fold|s)? ?(\d+)")


def bare(column: str) -> str:
    """The column's name without its tracker's prefix: `metrics.val_loss` is `val loss`."""
    return _PREFIX.sub("", _SETTING_PREFIX.sub("", plain(column)))


def is_arm(column: str) -> bool:
    return _ARM.fullmatch(bare(column)) is not None


def is_seed(column: str) -> bool:
    name = bare(column)
    return _SEED.fullmatch(name) is not None and name.split()[0] not in ("n", "num", "per")


def is_fold(column: str) -> bool:
    return bare(column) == "fold"


def is_task(column: str) -> bool:
    return _TASK.fullmatch(bare(column)) is not None


def is_example(column: str) -> bool:
    return _EXAMPLE.fullmatch(plain(column)) is not None


def is_run_label(column: str) -> bool:
    return _RUN_LABEL.fullmatch(bare(column)) is not None


def is_run_name(column: str) -> bool:
    return _RUN_NAME.fullmatch(bare(column)) is not None


def is_status(column: str) -> bool:
    return _STATUS.fullmatch(bare(column)) is not None


def is_bookkeeping(column: str) -> bool:
    """Whether the column tells runs apart without saying how they were set up or how they did."""
    return (
        is_unnamed(column)
        or is_run_label(column)
        or is_status(column)
        or is_seed(column)
        or _BOOKKEEPING.fullmatch(bare(column)) is not None
        or plain(column).startswith("tags mlflow")
    )


def is_progress(column: str) -> bool:
    name = bare(column)
    # Lightning adds `_step` and `_epoch` to the names of metrics.
    is_score = any(kind.search(name.removeprefix("time ")) for kind in (LOWER, HIGHER))
    return _PROGRESS.fullmatch(name) is not None and not is_score and " per " not in name


def is_time(column: str) -> bool:
    return _ELAPSED.fullmatch(bare(column)) is not None


def is_running_count(column: str) -> bool:
    """Whether the name suits a running total, such as `total_timesteps`, or a run's length."""
    return bool(_RUNNING_COUNT.fullmatch(bare(column))) and not _NO_COUNT.search(plain(column))


def axes(columns: Iterable[str]) -> list[str]:
    """The columns that may say how far a run has come: steps first, then epochs, then time."""
    found = [
        column
        for column in columns
        if (is_progress(column) and not _NO_AXIS.search(plain(column).removesuffix(" num")))
        or is_running_count(column)
        or is_time(column)
    ]
    return sorted(
        found,
        key=lambda column: (is_time(column), "step" not in plain(column), not is_progress(column)),
    )


def is_held_out(column: str) -> bool:
    return is_metric(column) and _HELD_OUT.search(plain(column)) is not None


def is_test(column: str) -> bool:
    return "test" in words(column)


def is_training_loss(column: str) -> bool:
    return bare(column) in ("loss", "train loss", "training loss", "loss train", "train losses")


def unused(name: str, taken: Collection[str]) -> str:
    """A column name that is not taken, and still reads as `name`."""
    while name in taken:
        name += "'"
    return name


def is_budget(column: str) -> bool:
    return is_length(bare(column))


def is_batch(column: str) -> bool:
    return is_batch_size(bare(column))


def is_learning_rate_column(column: str) -> bool:
    return is_learning_rate(bare(column))


def is_split(column: str) -> bool:
    return bare(column) in ("split", "phase", "stage", "subset", "mode")


def is_json_key(column: str) -> bool:
    """Whether the column holds the keys that grouped a JSON file's records."""
    return re.fullmatch(r"key(?: \d+)?", column) is not None


def names_a_split(text: str) -> bool:
    return _SPLIT.fullmatch(plain(text)) is not None


def is_size(column: str) -> bool:
    return any(_SIZE.fullmatch(name) for name in (bare(column), plain(column)))


def is_in_config(column: str) -> bool:
    return _SETTING_PREFIX.match(plain(column)) is not None


def is_setting(column: str) -> bool:
    if is_bookkeeping(column):
        return False
    if is_in_config(column) or is_arm(column) or is_size(column):
        return True
    return _SETTING.search(bare(column)) is not None and not is_metric(column)


def is_metric(column: str) -> bool:
    name = plain(column)
    if _SETTING_PREFIX.match(name) or re.search(r"\b(weight|coef|fn|type)$", name):
        return False
    return any(pattern.search(name) for pattern in (LOWER, HIGHER, _GENERIC_SCORE))


def metric_words(column: str) -> str:
    """The part of a name that says what was measured: `adam_test_loss` gives `test loss`."""
    name = plain(column)
    found = [match for kind in (_SPLIT, LOWER, HIGHER) for match in kind.findall(name)]
    return " ".join(found)


def measure(column: str) -> str:
    """What is measured, on whichever split: `val_loss` and `test_loss` both give `loss`."""
    return " ".join(_SPLIT.sub("", metric_words(column)).split())


def is_baseline(arm: str) -> bool:
    """Whether the name is "baseline" or the like, and not "baseline + idea" or "bert-base"."""
    parts = [part for part in words(arm) if not (is_metric(part) or _SPLIT.fullmatch(part))]
    return _BASELINE.fullmatch(" ".join(parts)) is not None or "(baseline)" in arm.casefold()


def is_idea(arm: str) -> bool:
    return _IDEA.fullmatch(plain(arm)) is not None


def numbered_run(column: str) -> tuple[str, str] | None:
    """The kind and number of a column such as `seed 3`, in a table with one row per arm."""
    match = _NUMBERED_RUN.fullmatch(plain(column))
    return (match[1] or "", match[2]) if match else None
