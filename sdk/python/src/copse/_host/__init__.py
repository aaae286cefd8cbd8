"""`Host`, which executes the steps of workflow runs."""
