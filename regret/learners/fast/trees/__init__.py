"""The regression trees that the ensembles' fast paths share.

`grow` grows a tree quickly, and reports any tie between splits that could change a prediction.
Only such a tree is grown again by `exact`, which breaks ties as scikit-learn does. Boosting first
finds most splits for many steps at once, in `lanes`, and leaves only the doubtful nodes to `grow`.
"""
