"""Gathering what a run's learners have answered into its record."""

import numpy as np
import polars as pl

from analysis.steps import QUESTION, loss_of, score
from analysis.text import dollars
from regret.engine.work import Work
from regret.learners import catalog
from regret.learners.hedge import hedge
from regret.llm.learner import LLMLearner
from regret.llm.money import Budget
from regret.record import PREDICTIONS, REPLIES, Record, question_frame
from regret.studies import toml
from regret.studies.plan import Plan
from regret.studies.settings import Simulate


def make_record(plan: Plan, works: list[Work], llms: list[LLMLearner], budget: Budget) -> Record:
    questions, study = question_frame(plan.cases), plan.study
    names = {id(spec): learner.name for spec, learner in plan.learners}
    record = Record(
        command=study.command,
        study=toml.dumps(study, names),
        datasets=plan.identities,
        comparators=plan.comparators,
        learners={llm.name: llm.kind for llm in llms}
        | {w.learner.name: w.learner.kind for w in works},
        identities={llm.name: llm.identity + " anonymous" * study.anonymous for llm in llms}
        | {w.learner.name: w.identity for w in works},
        questions=questions,
        predictions=pl.DataFrame(schema=PREDICTIONS),
        replies=pl.DataFrame(schema=REPLIES),
        streams=[case.stream for case in plan.cases] if isinstance(study, Simulate) else [],
        notes=list(plan.notes),
    )
    frames = [record.predictions]
    for llm in llms:
        predictions, replies = llm.collect()
        ordered = questions.select(QUESTION).join(predictions, on=QUESTION, maintain_order="left")
        frames.append(ordered.with_columns(learner=pl.lit(llm.name)))
        record.replies = pl.concat([record.replies, replies])
        record.notes += llm.notes()
        record.problems += filter(None, [llm.problem()])
    if budget.spent:
        record.notes.append(f"This folder's runs have spent an estimated {dollars(budget.spent)}.")
    for work in works:
        name, counts = work.learner.name, (case.questions.count for case in plan.cases)
        done = np.concatenate([d.repeat(count) for d, count in zip(work.done, counts, strict=True)])
        answers = pl.Series(np.concatenate([answers.ravel() for answers in work.answers]))
        frames.append(
            questions.select(*QUESTION, learner=pl.lit(name), prediction=answers).filter(done)
        )
        if work.distrusted:
            record.notes.append(
                f"{name} is refitted plainly, which is slower, because its fast path does not "
                f"agree with this scikit-learn: {work.distrusted}."
            )
        if work.missing:
            record.problems.append(f"{name}: {work.missing:,} steps remain: {_cause(work)}")
    record.predictions = pl.concat(frames, how="diagonal")
    if plan.hedge and isinstance(study, Simulate):
        mixed = _hedged(record, study)
        record.predictions = pl.concat([record.predictions, mixed], how="diagonal")
        record.identities[catalog.HEDGE] = repr((study.loss, sorted(record.identities.values())))
        record.learners[catalog.HEDGE] = "supervised"
    return record


def _cause(work: Work) -> str:
    done = work.done[0]
    only_at_first = work.error and not work.crashes and not done[0] and done[-1]
    hint = (
        " If it needs N examples to fit, wrap it: regret.Estimator(model, min_examples=N)."
        * bool(only_at_first)
    )
    return f"{work.error or 'interrupted'}.{hint}"


def _hedged(record: Record, study: Simulate) -> pl.DataFrame:
    """Mix the other learners on each stream, for as long as all of them have predictions."""
    frames = [pl.DataFrame(schema=PREDICTIONS)]
    scored = score(record.questions, record.predictions, study.loss)
    for steps in scored.partition_by("dataset", "seed"):
        whole = steps.filter(pl.len().over("step") == len(record.learners)).sort("step", "learner")
        asked = whole.unique("step", maintain_order=True)
        asked = asked.filter(pl.col("step") == pl.int_range(pl.len()) + 1 + study.delay)
        shape = (asked.height, len(record.learners))
        values = whole["prediction"].to_numpy()[: shape[0] * shape[1]].reshape(shape)
        losses = loss_of(values - asked["target"].to_numpy()[:, None], study.loss)
        mixed = pl.Series(hedge(values, losses, study.delay))
        frames.append(asked.select(*QUESTION, learner=pl.lit(catalog.HEDGE), prediction=mixed))
    return pl.concat(frames)
