"""One job: lock, train or reuse, evaluate, log. `run.py` reads in that order.

`job` and `checks` can be imported without torch or pandas, which take seconds.
"""
