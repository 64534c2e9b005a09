"""Judging probes on synthetic data, where the seeds are the replicates."""

import math
from dataclasses import replace

import polars as pl

from analysis.facts import Design
from analysis.losses import Loss, loss_of
from analysis.stats.histories import first_judged, late_sizes
from analysis.stats.intervals import is_far_from
from analysis.stats.learning_curve import LearningCurve
from analysis.stats.limit import Limit, zero_if_float_error
from analysis.stats.log_scoring import scale_cost
from analysis.stats.pairs import Pairs, judge_pairs
from analysis.stats.probe_judges.base import ProbeJudge
from analysis.stats.steps import loss_at
from analysis.stats.verdict import Exponent, Judgement

MIN_SEEDS = 8
_MAX_LATE_TO_HALF_WAY = 2
"""A learner's late loss is under that at half its steps. This factor allows for harder seeds."""
_MAX_LATE_BY_CHANCE = 10
"""By Markov's inequality, a mean loss is seldom this many times its expected value."""
_MAX_ABOVE_POWER_LAW = 1.5
"""A learner whose loss at some late size is so many times what α implies has restarted."""
_MAX_RISE = 1.25
"""So has a learner whose loss rises by this factor from one late size to a larger one."""
_RISE_ERRORS = 3
"""A rise must be clear by this many standard errors, because many pairs of sizes are compared."""
_NOISE_PARTS = 8


class HeldOutJudge(ProbeJudge):
    """Judges a learner on synthetic data by held-out queries, with seeds as the replicates.

    Each seed's losses are divided by the loss of one standard deviation of its targets. Probes use
    more seeds than the comparator was fitted to, and its limit is taken to be the same on that
    scale there.
    """

    def __init__(self, limit: Limit, design: Design, loss: Loss, *, online: str) -> None:
        super().__init__(limit, design, loss, online=online)
        spread = pl.col("target").std(ddof=0).over("seed")
        scale, by_truth = self._scale(spread), self._loss_of("truth", limit.steps)
        deviation = (pl.col("target") - pl.mean("target").over("seed")) / spread
        self._steps = limit.steps.select(
            "seed",
            spread=spread,
            scale=scale,
            excess=zero_if_float_error(pl.col("limit_loss") - by_truth, limit) / scale,
            of_average=(self._loss_of("average", limit.steps) - pl.col("limit_loss")) / scale,
            margin=pl.col("limit_margin") / scale,
            rounding=pl.col("rounding") / scale,
            surplus=(deviation**2 - 1).fill_nan(0),
        )
        self._means = self._steps.mean().row(0, named=True)
        # An online comparator answers the probes itself, so nothing has to be estimated for it.
        self._limit_excess = 0.0 if online else self._means["excess"]
        self._limit_variance = 0.0 if online else self._variance_of_limit()

    def _variance_of_limit(self) -> float:
        """Return the variance of the limit's mean excess over the true function."""
        # The spread comes from the same steps, so a step affects both numerator and denominator.
        correction = self._means["excess"] * self._power_of_scale() / 2 * self._steps["surplus"]
        influence = (self._steps["excess"] - correction).to_numpy()
        variance = float(influence.var(ddof=1) / len(influence))
        by_seed = self._steps.group_by("seed", maintain_order=True).mean()["excess"].to_numpy()
        if len(by_seed) > 1:
            variance = max(variance, by_seed.var(ddof=1) / len(by_seed))
        return variance

    def _variance_between_functions(self, lasting_variance: float) -> float:
        """Return the variance that the limit may have because each seed has its own function.

        The run's few seeds cannot show how much the comparator's misfit varies. So it is taken to
        vary as much as the learner's excess does.
        """
        return lasting_variance / self._steps["seed"].n_unique() if self._limit_excess else 0.0

    def max_probes(self, steps: int, seeds: int) -> int | None:
        return None if first_judged(steps, self._design, self._loss) else 0

    def _scale(self, spread: pl.Expr) -> pl.Expr:
        """Convert the targets' standard deviation to units of loss, or to 1 if it is zero."""
        return pl.when(spread > 0).then(loss_of(spread, self._loss)).otherwise(1.0)

    def _power_of_scale(self) -> float:
        """Return the power of the targets' standard deviation that `_scale` goes as."""
        return math.log2(loss_of(2.0, self._loss) / loss_of(1.0, self._loss))

    def _loss_of(self, column: str, rows: pl.DataFrame, *, mirrored: bool = False) -> pl.Expr:
        """Return the loss of a column's predictions, at the target or at its mirror image."""
        target = 2 * pl.col("truth") - pl.col("target") if mirrored else pl.col("target")
        return loss_at(target, self._loss, rows.columns, of=column)

    def _scaled_excess(self, rows: pl.DataFrame, *, over: str) -> pl.Expr:
        """Return the scaled loss of the predictions, less that of the column `over`.

        Noise is equally likely to have either sign. So each loss is averaged with the one that
        the opposite noise would have given, and most of the noise cancels.
        """
        observed, mirrored = (
            self._loss_of("prediction", rows, mirrored=each)
            - self._loss_of(over, rows, mirrored=each)
            for each in (False, True)
        )
        excess = zero_if_float_error((observed + mirrored) / 2, self._limit)
        return excess / self._scale(pl.col("spread"))

    def _judge(self, probes: pl.DataFrame, steps: pl.DataFrame) -> Judgement | None:
        delay, last = self._design.delay, probes["last_step"][0]
        if (short_examples := first_judged(last - delay, self._design, self._loss)) is None:
            return None
        first = short_examples + delay
        excess = self._scaled_excess(probes, over="online" if self._online else "truth")
        asked = probes.filter(pl.col("step").is_in([first, last]))
        asked = asked.select(
            *("seed", "query", "step"),
            excess=excess - self._limit_excess,
            scale=self._scale(pl.col("spread")),
        )
        short, long = (asked.filter(step=step).drop("step") for step in (first, last))
        # A query needs both of its answers. A seed needs half as many as the fullest seed has.
        by_seed = (
            short.join(long, on=["seed", "query"], suffix="_long", maintain_order="left")
            .rename({"excess": "short", "excess_long": "long"})
            .group_by("seed", maintain_order=True)
            .agg(
                pl.mean("short", "long", "scale"),
                pl.len(),
                largest=pl.max("long"),
                luck_of_queries=pl.cov("short", "long").fill_nan(0).fill_null(0) / pl.len(),
            )
            .filter(2 * pl.col("len") >= pl.max("len"))
            .sort("seed")
        )
        growth = (last - delay) / short_examples
        return self._judge_seeds(by_seed, probes, steps, growth=growth, first=first)

    def _judge_seeds(
        self,
        by_seed: pl.DataFrame,
        probes: pl.DataFrame,
        steps: pl.DataFrame,
        *,
        growth: float,
        first: int,
    ) -> Judgement | None:
        """Judge each seed's mean `short` and `long` excess, with the long's `len` and `largest`.

        `luck_of_queries` is the covariance of the two means that comes of sharing their queries.
        `scale` is what the seed's losses have been divided by.
        """
        if by_seed.height < MIN_SEEDS:
            return None
        # This is the variance of that part of the excess which stays with a seed at both sizes.
        lasting = by_seed.select(pl.cov("short", "long") - pl.mean("luck_of_queries")).item()
        pairs = Pairs(
            short=by_seed["short"].to_numpy(),
            long=by_seed["long"].to_numpy(),
            growth=growth,
            largest=by_seed["largest"].to_numpy().max(),
            predictions=int(by_seed["len"].sum()),
            rounding=self._means["rounding"],
            limit_variance=max(self._limit_variance, self._variance_between_functions(lasting)),
            limit_margin=abs(self._means["margin"]),
            has_noise=bool(probes["truth_std"][0]),
        )
        covered = {"first_step": first, "last_step": probes["last_step"][0]}
        judgement = judge_pairs([pairs], **covered)
        unscaled = _without_scaling(pairs, by_seed)
        if _disagrees_with(unscaled.exponent_estimate, judgement.exponent):
            judgement = judge_pairs([unscaled], **covered)
        claims_learning = judgement.verdict in ("sublinear", "slow")
        if claims_learning and (
            self._has_restarted(pairs, probes, steps) or self._missed_large_losses(by_seed, steps)
        ):
            return None
        if self._means["of_average"] <= 0:
            return judgement
        spread = math.sqrt(min(max(lasting, 0), pairs.long.var()))
        return replace(judgement, level_spread=spread / self._means["of_average"])

    def _missed_large_losses(self, by_seed: pl.DataFrame, steps: pl.DataFrame) -> bool:
        """Return whether the run's late steps met rare, large losses that the probes did not.

        So few losses would pass no t-test. They also inflate their seed's scale, so none is used.
        """
        over_truth = (pl.col("short", "long") + self._means["excess"]) * pl.col("scale")
        short, long = by_seed.select(over_truth.mean().abs()).row(0)
        late = self._from_steps(steps).rows
        late_loss: float = late.select((pl.col("loss") * pl.col("scale")).mean()).item()
        return late_loss > _MAX_LATE_BY_CHANCE * math.sqrt(short * long)

    def _has_restarted(self, pairs: Pairs, probes: pl.DataFrame, steps: pl.DataFrame) -> bool:
        """Return whether a learner is far worse late in the run than its pairs allow.

        The pairs see only two sizes, and those may flatter a learner that restarts now and then.
        Between them, the loss should follow a power law: on the run's late steps, and on any probes
        at the `late_sizes`. Nor should it rise from one of those sizes to a larger one.
        """
        # These losses are measured from the true function, so the limit's excess is added back.
        over_truth = self._means["excess"]
        short, long = abs(pairs.short.mean() + over_truth), abs(pairs.long.mean() + over_truth)
        late = self._from_steps(steps).rows["loss"].to_numpy()
        late_at_least = late.mean() - 2 * late.std() / math.sqrt(len(late))
        if late_at_least > _MAX_LATE_TO_HALF_WAY * math.sqrt(short * long):
            return True

        examples = probes["last_step"][0] - self._design.delay
        sizes = late_sizes(examples)
        asked = probes.filter(pl.col("examples").is_in(sizes), history="")
        if asked["examples"].n_unique() < len(sizes):
            return False
        if self._has_clear_rise(pl.concat([asked, probes.filter(examples=examples, history="")])):
            return True
        share = (examples / pl.col("examples")).log(pairs.growth)
        at_least = pl.mean("loss") - 2 * pl.std("loss") / pl.len().sqrt()
        by_size = (
            asked.select("examples", "seed", loss=self._scaled_excess(asked, over="truth"))
            .group_by("examples", "seed")
            .mean()
            .group_by("examples")
            .agg(at_least=at_least)
        )
        allowed = _MAX_ABOVE_POWER_LAW * short**share * long ** (1 - share)
        return not by_size.filter(pl.col("at_least") > allowed).is_empty()

    def _has_clear_rise(self, probes: pl.DataFrame) -> bool:
        """Return whether the same queries' loss clearly rises from some size to a larger one."""
        losses = probes.select(
            "seed", "query", "examples", loss=self._scaled_excess(probes, over="truth")
        )
        rises = (
            losses.join(losses, on=["seed", "query"], suffix="_later")
            .filter(pl.col("examples") < pl.col("examples_later"))
            .group_by("examples", "examples_later", "seed")
            .agg(rise=pl.mean("loss_later") - _MAX_RISE * pl.mean("loss"))
            .group_by("examples", "examples_later")
            .agg(at_least=pl.mean("rise") - _RISE_ERRORS * pl.std("rise") / pl.len().sqrt())
        )
        return bool((rises["at_least"] > 0).any())

    def _from_probes(self, probes: pl.DataFrame, steps: pl.DataFrame) -> LearningCurve:
        over_limit = self._scaled_excess(probes, over="online" if self._online else "truth")
        # Once a window is full, later steps show no more examples. Only the last of them counts.
        is_distinct = pl.col("step") == pl.max("step").over("examples")
        rows = probes.filter(is_distinct).select(
            *("seed", "query", "examples"),
            row=pl.lit(None, pl.Int64),
            loss=self._scaled_excess(probes, over="truth"),
            excess=(over_limit - self._limit_excess) * self._means["scale"],
            scale=self._scale(pl.col("spread")),
        )
        final = probes.filter(step=pl.col("last_step"))["examples"].to_numpy().max(initial=0)
        return LearningCurve(rows, final_examples=int(final), evidence="probes")

    def _from_steps(self, steps: pl.DataFrame) -> LearningCurve:
        spreads = self._steps.unique("seed").select("seed", "spread")
        late = self._late_steps(steps).join(spreads, on="seed", maintain_order="left")
        rows = late.select(
            "seed",
            query=pl.lit(None, pl.Int64),
            examples=self._examples_shown().mean().round().cast(pl.Int64),
            row=pl.lit(None, pl.Int64),
            loss=self._scaled_excess(late, over="truth"),
            excess=pl.col("loss") - pl.col("limit_loss"),
            scale=self._scale(pl.col("spread")),
        )
        return LearningCurve(rows, final_examples=rows["examples"][0], evidence="steps")


class StreamJudge(HeldOutJudge):
    """Judges a learner by its log loss on whole streams, with seeds as the replicates.

    Each seed's early steps are set against its late ones. Nats need no scaling from seed to seed.
    """

    def _scale(self, spread: pl.Expr) -> pl.Expr:
        return pl.lit(1.0)

    def _power_of_scale(self) -> float:
        return 0.0

    def _scaled_excess(self, rows: pl.DataFrame, *, over: str) -> pl.Expr:
        """Return the excess loss, averaged over the noise wherever there is a prediction.

        A scored model has none, so its loss is known only at the target that was drawn.
        """
        excesses = [
            loss_at(target, self._loss, rows.columns)
            - loss_at(target, self._loss, rows.columns, of=over)
            for target in _possible_targets(rows)
        ]
        excess = pl.mean_horizontal(excesses)
        if "log" in rows.columns:
            excess = pl.coalesce(pl.col("log") - self._loss_of(over, rows), excess)
        return zero_if_float_error(excess, self._limit)

    def _late_steps(self, steps: pl.DataFrame) -> pl.DataFrame:
        # Hedge's steps have only the loss of its mixture, so no step is scored again.
        return super()._late_steps(steps).with_columns(log="loss")

    def _judge(self, probes: pl.DataFrame, steps: pl.DataFrame) -> Judgement | None:
        delay = self._design.delay
        last = probes["last_step"][0] - delay
        if (first := first_judged(last, self._design, self._loss, divisor=8)) is None:
            return None
        # On a log scale, the early and the late steps are the two halves of the range. Under a
        # power law, their means are then in the ratio of any two steps that are as far apart.
        middle, examples = round(math.sqrt(first * last)), pl.col("step") - delay
        is_early, is_late = examples.is_between(first + 1, middle), examples > middle
        over, late = "online" if self._online else "truth", pl.col("excess").filter(is_late)
        excess = self._scaled_excess(probes, over=over) - self._limit_excess
        excess -= pl.lit(scale_cost(probes) - scale_cost(probes, of=over))
        by_seed = (
            probes.select("seed", "step", excess=excess)
            .filter(pl.len().over("seed") == last)
            .group_by("seed")
            .agg(
                short=pl.col("excess").filter(is_early).mean(),
                long=late.mean(),
                len=late.len(),
                largest=late.max(),
                luck_of_queries=0.0,
                scale=1.0,
            )
            .sort("seed")
        )
        growth = probes.select(examples.filter(is_late).mean() / examples.filter(is_early).mean())
        return self._judge_seeds(by_seed, probes, steps, growth=growth.item(), first=first + delay)

    def _from_probes(self, probes: pl.DataFrame, steps: pl.DataFrame) -> LearningCurve:
        over_limit = self._scaled_excess(probes, over="online" if self._online else "truth")
        # The steps are averaged over the last half, the quarter before it, and so on.
        halvings = (pl.max("examples") / pl.col("examples")).log(2).floor()
        rows = (
            probes.select(
                *("seed", "query"),
                examples=pl.mean("examples").over(halvings).round().cast(pl.Int64),
                loss=self._scaled_excess(probes, over="truth"),
                excess=over_limit - self._limit_excess,
            )
            .group_by("seed", "query", "examples", maintain_order=True)
            .agg(pl.mean("loss", "excess"), row=pl.lit(None, pl.Int64))
        )
        return LearningCurve(rows, int(rows["examples"].to_numpy().max()), evidence="probes")


def _without_scaling(pairs: Pairs, by_seed: pl.DataFrame) -> Pairs:
    """Return the pairs with each seed weighted by its scale, as it is in the regret.

    Scaling makes α more precise. But it changes α if the learner improves at another rate on seeds
    with large targets than on the others.
    """
    weights = by_seed["scale"].to_numpy() / by_seed["scale"].to_numpy().mean()
    return replace(
        pairs,
        short=weights * pairs.short,
        long=weights * pairs.long,
        largest=(weights * by_seed["largest"].to_numpy()).max(),
    )


def _disagrees_with(value: float | None, exponent: Exponent | None) -> bool:
    """Return whether a second estimate of α is far from the first, if there are both."""
    if value is None or exponent is None:
        return False
    if exponent.value is None:
        return not exponent.low <= value <= exponent.high
    return is_far_from(value, exponent.value, exponent.low, exponent.high)


def _possible_targets(rows: pl.DataFrame) -> list[pl.Expr]:
    """Return targets that the noise could have given: one from each eighth of its distribution.

    Their place within the eighths differs from row to row, so a mean over them has no bias.
    """
    from scipy.special import ndtri

    if not rows["truth_std"].sum():
        return [pl.col("target")]
    place = (pl.col("seed") * math.sqrt(2) + pl.col("step") * math.sqrt(3)) % 1
    shares = ((part + place) / _NOISE_PARTS for part in range(_NOISE_PARTS))
    noises = (share.map_batches(ndtri, pl.Float64) * pl.col("truth_std") for share in shares)
    return [pl.col("truth") + (noise / pl.col("cell")).round() * pl.col("cell") for noise in noises]
