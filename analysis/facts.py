"""Typed facts about a run's datasets, learners and problems. Importing this loads nothing heavy.

A run records these facts when it starts, so that no later stage has to guess them from a name.
They are stored as JSON, so a new field needs a default that is right for earlier runs.
"""

from dataclasses import dataclass, field
from typing import Literal

DatasetKind = Literal["paper", "family", "function", "diabetes", "table"]
LearnerKind = Literal["llm", "imported", "supervised", "heuristic"]
LearnerOrigin = Literal[
    "catalog",  # A catalog learner, unchanged.
    "knn_search",  # One of the catalog's 70 KNN variants, unchanged.
    "modified",  # A catalog learner with another name or other parameters.
    "import_path",  # A learner that `package.module:name` loads.
    "object",  # A Python object that has no such path.
    "hedge",
    "conformal",
    "llm",
    "imported",
]

WEIGHTS_MARK = " weights="

Parameters = dict[str, str]
"""Parameters for display: each value is JSON text, and secrets are masked."""
Versions = dict[str, str]
"""The version of each library that a run used, by the name of its distribution."""


@dataclass(frozen=True)
class Message:
    """A note or a problem, with the learner that it concerns, if any."""

    text: str
    learner: str | None = None


@dataclass(frozen=True, kw_only=True)
class Design:
    """How a study presents a dataset to its learners."""

    is_online: bool = False
    """True if each example is predicted in turn. Otherwise the queries are held out."""
    delay: int = 0
    window: int | None = None
    shuffle: bool = True
    """True if a table's rows get a new order for each seed."""
    lags: tuple[int, ...] = ()
    drift_at: int | None = None
    drift_width: int | None = None
    redraw: bool = False
    """True if each number of examples gets a new draw of examples and of the query."""
    has_test_file: bool = False
    """True if the examples are a table's first rows, and the queries are those of another file."""
    has_llm: bool = False
    llm_queries: int | None = None
    """How many of a question's queries a language model is asked. None means all of them."""
    max_llm_probes: int | None = None
    """The maximum requests for probes, per language model, prompt and dataset."""


@dataclass(frozen=True, kw_only=True)
class TimeFacts:
    """How a table's rows were put in time order."""

    columns: list[str]
    """The column of times, or a column of dates and one of times of day."""
    is_reordered: bool
    """False if the file was in time order already."""
    period: str = ""
    """What a lag counts, such as "1 day". It is empty if there are no lags, or they count rows."""


@dataclass(frozen=True, kw_only=True)
class TableFacts:
    """What a table was found to hold."""

    rows: int
    target: str
    features: list[str]
    text: list[str]
    """The features that hold text."""
    gaps: int
    """The number of missing cells, which were filled."""
    revision: int = 0
    """The revision of the rules by which the table was read. It is 0 in a run of Regret 0.2."""
    time: TimeFacts | None = None
    """None if no column decided the order of the rows, or their lags."""
    filled_lags: int = 0
    """The number of lags that had no known target, and so took the latest known one."""
    group: str = ""
    """The column whose values divide the rows into streams, if there is one."""
    groups: dict[int, str] = field(default_factory=dict)
    """The value of that column for each seed."""
    leaking_features: list[str] = field(default_factory=list)
    """Features from which, together, the target can be computed almost exactly."""
    row_counters: list[str] = field(default_factory=list)
    """Features that only count the rows."""
    sorted_share: float = 0.0
    """The share of the rows that are sorted by the target, or 0 if that does not matter."""
    target_places: dict[int, int] = field(default_factory=dict)
    """How many targets end at each decimal place: 2 for 0.25, 0 for 7, -2 for 300. Zero has none.

    It is empty in a run of Regret 0.2.
    """


@dataclass(frozen=True, kw_only=True)
class DatasetInfo:
    """What a dataset is, and how the study used it."""

    identity: str
    """An opaque key. Two runs' predictions on a dataset may be pooled only if it is equal."""
    kind: DatasetKind
    design: Design
    versions: Versions
    title: str = ""
    """The catalog's title for it, or the name of a table's file."""
    citations: tuple[str, ...] = ()
    params: Parameters = field(default_factory=dict)
    decimals: int | None = None
    is_noisy: bool = False
    """True if the dataset is synthetic and its targets have noise."""
    has_dependent_rows: bool = False
    """True if a user's function draws rows that are not independent. Only `simulate` records it."""
    added_noise: float = 0.0
    """The standard deviation of the noise that the study's `noise` option adds."""
    total_noise: float | None = None
    """The same, with the function's own noise. Only an online study records it."""
    feature_count: int | None = None
    """Only an online study records it."""
    table: TableFacts | None = None
    """None for synthetic data, and for a table in a run of Regret 0.1."""
    has_groups: bool = False
    """True if each seed is a group of the data's own rows, such as a shop or a session."""
    is_recorded: bool = False
    """True if its streams are the targets in a file of predictions, which `import` read."""

    @property
    def is_table(self) -> bool:
        """True if the examples are a table's rows, and false if they are synthetic."""
        return self.kind in ("table", "diabetes")

    @property
    def has_drift(self) -> bool:
        """True if the dataset moves to a second function during the stream."""
        return not self.is_table and self.design.drift_at is not None


@dataclass(frozen=True, kw_only=True)
class PromptInfo:
    """A prompt, as far as it differs from the paper's plain one."""

    name: str
    identity: str
    changes: Parameters


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    """A language model, and how it was asked."""

    name: str
    """The name of the learner, without its prompt's."""
    model: str
    provider: str
    is_hosted: bool
    is_local: bool
    uses_completions: bool
    temperature: str | None
    """The temperature that was asked for. None if the model is known to ignore it."""
    extra_fields: Parameters
    samples: int
    hides_column_names: bool
    prompt: PromptInfo
    settings_key: str
    """Equal for two learners that differ only in their prompts and their samples."""
    replies_key: str
    """Equal for two learners of one run that share their replies."""
    is_scored: bool = False
    """True if it gave each target's probability, and was not asked for a number."""


@dataclass(frozen=True, kw_only=True)
class SentPrompt:
    """One of the prompts that a language model answered."""

    dataset: str
    step: int
    system: str
    text: str


@dataclass(frozen=True, kw_only=True)
class LearnerInfo:
    """What a learner is."""

    kind: LearnerKind
    """The group in which reports list it."""
    origin: LearnerOrigin
    identity: str = ""
    """An opaque key. Two runs' predictions by a learner may be pooled only if it is equal."""
    weights: str = ""
    """Identifies the weights of the language model that answered, if its server showed them."""
    ran_out_of_context: bool = False
    versions: Versions = field(default_factory=dict)
    use: str = ""
    """The catalog name or the `package.module:name` that the learner was made from."""
    package: str = ""
    """The top-level Python package that its code comes from."""
    title: str = ""
    detail: str = ""
    """How a catalog learner differs from scikit-learn's defaults."""
    params: Parameters = field(default_factory=dict)
    min_examples: int = 1
    made_from: tuple[str, ...] = ()
    """For Hedge or a conformal learner, the learners whose predictions it uses."""
    model: ModelInfo | None = None
    sent_prompt: SentPrompt | None = None
    """None if the learner is no language model, or answered nothing, or ran in Regret 0.2."""

    @property
    def is_baseline(self) -> bool:
        """True for one of the catalog's learners, as the catalog has it."""
        return self.origin in ("catalog", "knn_search")

    @property
    def identity_with_weights(self) -> str:
        """The identity, followed by the weights if they are known. Stored keys contain this."""
        return f"{self.identity}{WEIGHTS_MARK}{self.weights}" if self.weights else self.identity
