out: runs
