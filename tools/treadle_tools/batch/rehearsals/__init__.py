"""`treadle rehearse` as a job like a batch, whose rows are recorded executions."""
