"""The examples that each command's `--help` shows, each under a sentence on its purpose."""

_OWN_TABLE = "--data sales.csv --target price"

EXAMPLES = {
    "simulate": {
        "Run the paper's study with the built-in learners:": "regret simulate",
        "Choose the datasets and the learners:": (
            "regret simulate --datasets friedman2 --learners linear,knn_v5 --steps 200"
        ),
        "Use your own table:": f"regret simulate {_OWN_TABLE}",
        "Estimate a model's cost (to run it, replace --dry-run with --budget DOLLARS):": (
            "regret simulate --datasets friedman2 --llm openai:gpt-6-luna --dry-run"
        ),
    },
    "plateau": {
        "Find where two learners level off:": (
            "regret plateau --datasets friedman2 --learners linear,knn_v5"
        ),
        "Use your own table:": f"regret plateau {_OWN_TABLE} --sizes 10,20,40,80",
    },
    "compare": {
        "Rank the built-in learners after 20 examples:": (
            "regret compare --datasets friedman --examples 20"
        ),
        "Use your own training and test files:": f"regret compare {_OWN_TABLE} --test test.csv",
    },
    "report": {
        "Score a run with another loss:": "regret report results/simulate --loss squared",
        "Join two runs in one report:": "regret report results/a results/b --out results/both",
    },
    "import": {
        "Add predictions to a run:": "regret import predictions.csv --out results/simulate",
        "Analyse them in a new folder, beside baselines that use the column `area`:": (
            "regret import predictions.csv --features area --out results/new"
        ),
    },
    "export": {
        "Write the questions for your model:": (
            "regret export results/simulate --name my-model --out questions.jsonl"
        ),
    },
    "verify": {"Check a run's folder:": "regret verify results/simulate"},
    "status": {"See how far a run has got:": "regret status results/simulate"},
}
