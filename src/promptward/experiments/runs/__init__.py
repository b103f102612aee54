"""Every score, optimization, evaluation and shadow run as a record, with its results for each example.

No row is a holdout example: the gate stores only its totals, and `log` hides a row that later joins the holdout.
"""
