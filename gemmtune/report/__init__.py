"""This folder holds all that a user reads about a run.

                                   ┌─▶ summary.py      the lines that close a run
                                   ├─▶ details.py      `gemmtune status` and -v
    journal's State ─▶ status/ ────┼─▶ json_fields.py  --json
                                   ├─▶ page/           `gemmtune report`
                                   └─▶ dataframe.py    `gemmtune.tune`

`status/` does all the counting, once. The five renderings only format its result, and take the
wording that they share from `sentences/`. The other modules print what is no run's status:
progress, a dry run, the advice on exports, and the entries of the quarantine.
"""
