"""Each kind of sentence in the findings, on learners whose truth is known."""

import re

import numpy as np
import pytest

import regret
from analysis.report.views.verdict_findings import _rate
from analysis.stats.verdict import Exponent, Judgement
from tests.analysis.report.helpers import text_files
from tests.conftest import PAID, invoke, study
from tests.fake_server import error


def truth(x):
    return x + 10 * np.sin(5 * np.pi * x / 100) + 10 * np.cos(6 * np.pi * x / 100)


def with_error(size):
    """Return a learner of original1 whose error after n examples is `size(n)`."""
    return lambda history, query: truth(query[0]) + size(len(history.y))


def just_the_mean(history, query):
    """Miss the running mean by a little, to either side, which changes no expected loss."""
    return history.y.mean() + (0.01 if round(100 * query[0]) % 2 else -0.01)


OWN = [
    ("exact", with_error(lambda n: 0)),
    ("improving", with_error(lambda n: 20 / n**0.5)),
    ("crawling", with_error(lambda n: 60 / n**0.15)),
    ("stuck", with_error(lambda n: 500)),
    ("meanish", just_the_mean),
]
BASELINES = ["linear", "knn_v5", "average", "last"]


def about(results, name):
    (finding,) = (each.text for each in results.found if each.learner == name)
    return finding


@pytest.fixture(scope="module")
def known(tmp_path_factory):
    out = tmp_path_factory.mktemp("known")
    settings = {"steps": 60, "seeds": 10, "comparator": "truth", "probes": 1600, "workers": 1}
    return study(learners=[*OWN, *BASELINES], out=out, **settings)


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("exact", r"^“exact” beats the running mean on original1, with 0\.00"),
        ("exact", r"Over all steps, it beats the best baseline \(“knn_v5”\), with 0\.00"),
        ("exact", r"loss of “exact” after 60 examples is “knn_v5”, with over 60 examples"),
        ("exact", r"Over steps 15 to 60, “exact” had caught up with the comparator \(flat regret"),
        ("improving", r"“improving” was still improving \(sublinear regret, α 0\.50 \["),
        ("improving", r"doubling the examples took away about 29% of its excess loss"),
        ("crawling", r"“crawling” was still improving, but slowly \(slow regret, α 0\.85 \["),
        ("stuck", r"^“stuck” is worse than the running mean on original1, with (19|20)\.\d \["),
        ("stuck", r"it is worse than the best baseline \(“knn_v5”\)"),
        ("stuck", r"“knn_v5”, with at most 15 examples"),
        ("stuck", r"“stuck” was improving little or not at all \(linear regret, α 1\.00 \["),
        ("meanish", r"^“meanish” has 1\.00 \[.*\] times .* with too little evidence of a gap"),
    ],
)
def test_a_learners_finding_says_what_is_true_of_it(known, name, pattern):
    assert re.search(pattern, about(known, name))


def test_the_users_learners_come_first_and_then_who_learns_and_who_is_best(known):
    assert [each.learner for each in known.found[:5]] == [name for name, _ in OWN]
    mean, best, learning = (each.text for each in known.found[5:])
    assert "comparator: “exact”, “improving”, “crawling” and “knn_v5”." in learning
    assert "not at all, for “stuck”, “meanish”, “linear”, “average” and “last”." in learning
    assert re.search(r"is that of “exact” \(.*\), then .* is significant for “exact”\.", best)
    assert (
        "These have learnt enough to beat the running mean: “exact”, “improving”, “linear” and "
        "“knn_v5”." in mean
    )
    assert "These are worse than the running mean: “crawling”, “stuck” and “last”." in mean


def test_baselines_alone_are_counted_by_dataset():
    datasets = "original1,regression_ni22"
    results = study(
        learners="linear,last", datasets=datasets, steps=80, seeds=3, comparator="truth"
    )
    mean, best, learning = results.findings[:3]
    assert "comparator: “linear” on 1 of the 2 datasets." in learning
    assert "not at all, for “last” on both datasets." in learning
    assert "is that of “linear” on both datasets." in best
    assert "These have learnt enough to beat the running mean: “linear” on both datasets." in mean


def test_a_model_that_is_worse_than_the_mean_is_called_so_beside_its_cost(ask, server):
    server.respond = lambda seen: seen.reply("no" if seen.examples == 3 else "1000")
    results = ask("m=mistral:m", learners="average", steps=20, seeds=3, **PAID)
    finding = results.findings[0]
    assert finding.startswith("The language model “m” is worse than the running mean on original1")
    assert "the best baseline is the running mean." in finding
    cost = results.steps["cost"].sum()
    spent = f"The 60 predictions of “m” cost about ${cost:.2g}."
    assert f"{spent} For that, it shows no gain" in finding
    assert "For “m”, note that 3 of its 60 answers held no usable number" in finding


def test_too_little_evidence_gives_no_claim_even_for_a_perfect_learner():
    results = study(learners=[OWN[0], "knn_v5"], steps=8, comparator="truth")
    text = " ".join(results.findings)
    assert not re.search(r"\bbeats the|is worse|significant|was still improving \(s", text)
    assert about(results, "exact").count("too little evidence") == 3
    assert "all this rests on one seed" in text
    assert "No learner is shown to be still improving" in text
    assert "No learner is shown to beat the running mean." in text


def test_a_gap_on_every_one_of_a_few_seeds_asks_for_more_seeds():
    results = study(
        learners=[("near", with_error(lambda n: 1)), "average", "linear", "last"], steps=12, seeds=2
    )
    finding = about(results, "near")
    assert "it leads the best baseline on every seed, but more seeds are needed" in finding
    assert "beats the best baseline" not in finding


def test_a_slow_starter_that_ends_ahead_is_said_to():
    late = with_error(lambda n: 300 if n < 6 else 0)
    settings = {"steps": 40, "seeds": 6, "comparator": "truth", "probes": 1600, "workers": 1}
    results = study(learners=[("late", late), "linear"], **settings)
    assert "it is worse than the best baseline (“linear”)" in about(results, "late")
    assert "in the later half of the run, it has 0.000" in about(results, "late")
    assert "at the last step, probes show that it beats the best baseline" in about(results, "late")


def test_against_an_online_comparator_a_verdict_is_of_the_gap_and_not_of_learning():
    behind = ("behind", with_error(lambda n: 20 / n**0.5 + 3))
    results = study(learners=[OWN[1], behind, "last"], steps=40, seeds=3, comparator="best-learner")
    assert "“improving” is the comparator, and so has no regret." in about(results, "improving")
    assert "“behind” was gaining little or nothing on “improving” (linear" in about(
        results, "behind"
    )
    assert "No learner is shown to be gaining on “improving”" in results.findings[-2]


def test_an_open_verdict_with_almost_no_excess_loss_counts_as_nearly_caught_up():
    noisy = ("close", lambda history, query: truth(query[0]) + (query[0] % 1) ** 9)
    results = study(learners=[noisy, "last"], steps=24, seeds=3, comparator="truth", probes=0)
    assert "too little evidence to say" in about(results, "close")
    assert "But “close” had nearly caught up with the comparator." in about(results, "close")
    assert "nearly or wholly caught up with the comparator: “close”." in results.findings[-2]


def test_a_leader_is_named_with_its_runners_up_and_only_for_its_own_datasets():
    settings = {"datasets": "friedman2,original1", "sizes": [50, 100], "seeds": 6, "queries": 30}
    best = study(regret.Plateau, learners="poly,knn_v5,last", **settings).findings[1]
    assert "By average rank, it is “poly” (1.5), then “knn_v5” (1.5), then “last” (3.0)." in best
    assert "is significant for “poly” on friedman2; “knn_v5” on original1." in best


def test_a_learner_that_wins_most_datasets_is_named_beside_the_best_by_rank():
    def wrong_by(on_one_feature, on_several):
        return lambda history, query: 1e5 * (on_one_feature if len(query) == 1 else on_several)

    sizes = {"uneven": (9, 1), "steady": (2, 2), "c": (3, 3), "d": (4, 4), "e": (5, 5)}
    learners = [(name, wrong_by(*size)) for name, size in sizes.items()]
    best = study(learners=learners, datasets="original1,friedman2,friedman3", steps=3).findings[-2]
    assert "it is “steady” (1.7), then “uneven” (2.3)" in best
    assert "But “uneven” wins the most datasets, 2." in best


def test_a_costly_start_that_earns_the_papers_label_is_doubted():
    stalled = with_error(lambda n: 300 if n < 6 else 5)
    results = study(learners=[("stalled", stalled)], steps=40, seeds=2, comparator="truth")
    assert "improving little or not at all" in about(results, "stalled")
    assert "its cumulative regret bends like √t or ln t" in about(results, "stalled")


def test_a_model_with_no_usable_answers_or_few_is_not_judged(ask, server):
    server.respond = lambda seen: seen.reply("no")
    finding = ask("m=compatible:m", steps=4).findings[0]
    assert finding.startswith("The language model “m” cannot be compared with the running mean.")
    assert "4 of its 4 answers held no usable number, which is too many to judge it" in finding
    server.respond = lambda seen: error(401, "Bad key") if seen.examples > 2 else None
    finding = ask("m=compatible:other", concurrency=1).findings[0]
    assert "it made fewer predictions than other learners" in finding


def test_a_better_prompt_is_named_only_when_its_test_shows_it(ask, server):
    server.respond = lambda seen: seen.reply("50" if "Original" in seen.prompt else "500")
    results = ask("m=compatible:m", prompts="plain,named", steps=12, seeds=6)
    assert "“m+named” has the prompt “named”, and beats “m”." in about(results, "m+named")
    results = ask("m=compatible:m", prompts="plain,named", steps=12, seeds=1)
    assert "“named”, and is not shown to be better or worse" in about(results, "m+named")


def test_a_plateau_says_who_still_improves_and_how_fast():
    levels_off = ("level", with_error(lambda n: max(100 / n, 5)))
    sizes = [10, 20, 40, 80]
    results = study(
        regret.Plateau, learners=[OWN[1], levels_off, "last"], sizes=sizes, seeds=3, queries=4
    )
    assert "still improving, and the last doubling of the examples took away 29% [" in about(
        results, "improving"
    )
    assert "it had levelled off, from 20 examples on" in about(results, "level")
    assert "These were still improving with more examples: “improving”" in results.findings[4]
    assert "At the largest size, the lowest is that of “improving”." in results.findings[3]


def test_the_baseline_that_matches_soonest_is_named_though_another_is_the_best():
    """A straight line never gets its error under 4, and the SVM starts badly but does."""
    learners = [("mine", with_error(lambda n: 4)), "linear", "svm"]
    results = study(regret.Plateau, learners=learners, sizes=[20, 1000], seeds=3, queries=50)
    assert "the best baseline (“linear”)" in about(results, "mine")
    assert "is “svm”, with about" in about(results, "mine")


def test_a_table_that_gives_its_target_away_is_the_first_finding():
    a, b = np.random.default_rng(0).uniform(1, 99, (2, 80)).round(1)
    order = np.argsort(a + b)
    data = {"id": np.arange(1, 81), "a": a[order], "b": b[order], "total": (a + b)[order]}
    leak, counter, ordered = study(data=data, target="total", shuffle=False, learners="last").found[
        :3
    ]
    assert "can be computed almost exactly from a and b" in leak.text
    assert "the values of id only count the rows" in counter.text
    assert "100% of the rows are sorted by the target" in ordered.text


def test_the_terminal_the_notebook_the_page_and_the_paper_share_the_findings(known):
    sentence, files = "“stuck” is worse than the running mean on original1", text_files(known)
    notebook = known._repr_markdown_()
    texts = [known.text(100), notebook, files["report.html"]]
    assert all(sentence in text for text in texts)
    assert sentence.replace("“stuck”", "``stuck''") in files["paper/main.tex"]
    assert notebook.startswith("“exact” beats")
    assert notebook.endswith(known.tables["verdict"].markdown())


def test_the_best_of_the_users_learners_is_compared_with_the_next(known):
    expected = (
        "Apart from the baselines, the best learner (“exact”) beats the next (“improving”), with"
    )
    assert expected in known.found[6].text
    assert "Apart from" not in str(study(learners=[OWN[0], "last"], steps=3).findings)


def test_no_learner_is_called_better_if_mean_loss_and_relative_loss_disagree():
    rng, shop = np.random.default_rng(0), np.tile(np.arange(100), 40)
    is_large = shop % 5 == 0
    y = np.where(is_large, 100, 1) * rng.normal(size=len(shop))
    forecasts = {
        "small": y + np.where(is_large, 200, 0.1) * rng.normal(size=len(shop)),
        "large": y + np.where(is_large, 10, 2) * rng.normal(size=len(shop)),
    }
    results = study(
        data={"shop": shop, "y": y, **forecasts},
        target="y",
        group="shop",
        real="all",
        learners=[("small", lambda _, x: x[0]), ("large", lambda _, x: x[1]), "last"],
    )
    higher = "has a lower relative loss than the running mean on data, but a higher mean loss"
    assert higher in about(results, "small")
    lower = "has a lower mean loss than the next (“small”), but a higher relative loss"
    assert lower in " ".join(results.findings)


@pytest.mark.parametrize("pair", ["near,linear", "linear,near"])
def test_a_gap_that_the_correction_for_all_pairs_hides_is_said_to_be_hidden(pair):
    learners = [("near", with_error(lambda n: 1)), "average", "linear", "last", "random"]
    settings = {"learners": learners, "steps": 12, "seeds": 7, "comparator": "truth", "probes": 0}
    results = study(**settings)
    assert "only the correction for comparing all pairs" in about(results, "near")
    assert "more seeds are needed" not in about(results, "near")
    assert "`contrast=['near,linear']`" in results.notes[-1]
    assert "this folder and --contrast near,linear." in invoke("report run").stderr
    planned = study(**settings, contrast=[pair])
    assert "beats the best baseline (“linear”)" in about(planned, "near")
    assert "contrast" not in str(planned.notes)


@pytest.mark.parametrize(
    ("verdict", "exponents", "expected"),
    [
        ("sublinear", [(-1, -np.inf, 0.81)], "α below 0.81: {} at least 12% of its excess loss"),
        ("sublinear", [(0.2, 0.1, 0.3), (None, -np.inf, 0)], "α below 0.30: {} at least 38% of"),
        ("linear", [(2, 0.9, np.inf)], "α above 0.90)"),
    ],
)
def test_an_open_ended_interval_is_stated_only_as_its_bound(verdict, exponents, expected):
    judgements = [Judgement(verdict, Exponent(*each), "steps", 5, 20) for each in exponents]
    assert expected.format("doubling the examples took away") in _rate(verdict, judgements)


def test_an_inconclusive_verdict_on_groups_says_what_would_settle_it():
    x, noise = np.random.default_rng(0).normal(size=(2, 36))
    table = {"data": {"shop": ["a", "b", "c"] * 12, "x": x, "y": x + noise}, "target": "y"}
    settings = {"learners": "last", "comparator": "average", **table}
    results = study(group="shop", **settings)
    assert results.summary["verdict"].to_list() == ["inconclusive"]
    assert "only more groups or more steps in each can settle them" in results.notes[-1]
    assert "more groups" not in str(study(**settings).notes)


def test_a_learner_whose_name_is_an_ordinary_word_is_quoted_in_every_form_of_the_findings(known):
    text = " ".join(known.findings)
    assert "“average”" in text
    assert not re.search(r"(?<!“)\b(average|exact|stuck|knn_v5)\b", text)
    files = text_files(known)
    assert "“average”" in files["report.html"]
    assert "``average''" in files["paper/main.tex"]


def test_the_seeds_of_the_probes_are_given_beside_those_of_the_steps():
    settings = {"learners": "knn_v5", "steps": 20, "seeds": 3, "comparator": "truth"}
    results = study(probes=400, **settings)
    seeds = results.probes["seed"].n_unique()
    assert f"with 3 seeds (up to {seeds} for the probes behind the verdicts)." in results.scope
    expected = f"seeds 1 to 3. For the probes behind the verdicts, we used up to {seeds} seeds."
    assert expected in text_files(results)["paper/methods.md"]
    assert "with 3 seeds." in study(probes=0, **settings).scope


@pytest.mark.parametrize("shuffle", [False, True])
def test_probes_on_an_ordered_table_do_not_speak_for_its_regret(shuffle):
    x = np.random.default_rng(0).uniform(size=200)
    # Whether a row is hard is luck, so the steps are too noisy to show a trend.
    hardness = np.where(np.random.default_rng(1).random(200) < 0.25, 30, 1)
    learner = ("mine", lambda history, query: 100 * query[0] + query[1] / len(history.y) ** 0.3)
    results = study(
        data={"x": x, "hardness": hardness, "y": 100 * x},
        target="y",
        real="all",
        steps=199,
        shuffle=shuffle,
        learners=[learner],
        comparator="linear",
    )
    finding = about(results, "mine")
    assert "was still improving" in finding
    assert ("sublinear regret" in finding) == shuffle
    assert ("Later rows may be harder or easier" in finding) != shuffle


def test_one_range_of_steps_is_not_claimed_for_verdicts_that_cover_different_ones():
    settings = {"datasets": "bayes_linear", "comparator": "truth", "loss": "log", "steps": 100}
    results = study(learners="bayes,last,average", **settings)
    assert results.summary["verdict_from"].n_unique() == 2
    assert any(each.startswith("Over the later steps, these were") for each in results.findings)


@pytest.mark.parametrize("group", [[], ["shop"]])
@pytest.mark.parametrize("shuffle", [False, True])
def test_the_steps_of_an_ordered_table_do_not_show_that_a_learner_learns(group, shuffle):
    x = np.random.default_rng(0).uniform(size=(12, 100))
    # The learner ignores its history. Its errors shrink with the rows, or else with the step.
    hardness = np.tile(np.arange(1, 101) ** -0.5, 12) if group else np.arange(1, 1201) ** -0.5

    def mine(history, query):
        return 100 * query[0] + (history.step**-0.5 if shuffle else query[1])

    results = study(
        data={
            "shop": np.arange(12).repeat(100),
            "x": x.ravel(),
            "hardness": hardness,
            "y": 100 * x.ravel(),
        },
        target="y",
        features="x,hardness",
        group=group,
        steps=99,
        shuffle=shuffle,
        learners=[mine, "last"],
        comparator="linear",
        probes=0,
    )
    assert results.summary.filter(learner="mine")["verdict"].item() == "sublinear"
    own, overview = about(results, "mine"), results.found[-1].text
    assert ("doubling the examples took away" in own) == shuffle
    for text in own, overview:
        assert ("still improving" in text) == shuffle
        assert ("gaining on the comparator" in text) != shuffle
    for text in own, overview, text_files(results)["tables/verdict.md"]:
        assert ("may simply be easier or harder" in text) != shuffle
