# Prometheus alert rules for Copse. See docs/observability.md.
#
# The label `namespace` is the Kubernetes namespace of a target, if it has one. Each expression ends in
# its threshold.
groups:
  - name: copse-servers
    rules:
      - alert: CopseTargetDown
        expr: up{job=~".*copse.*"} < 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Prometheus cannot scrape {{ $labels.instance }}."
          cause: The process is down, or a network policy blocks its metrics port.
          remedy: Read the process's log. In the chart, check networkPolicy.metricsClients.

      - alert: CopseRunMetricsMissing
        expr: (count(copse_live_hosts) or vector(0)) < 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No target reports the gauges of runs, so their alerts cannot fire.
          cause: No workflow service is scraped, or none can read its database.
          remedy: Check that the workflow service runs with --metrics-listen and is a target, and read its log.

      - alert: CopseStoreUnavailable
        expr: min by (namespace, job, instance) (copse_store_serving) < 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot use its database."
          cause: The database is unreachable, full or read-only, or a newer release has migrated it.
          remedy: The server's log names the error. Repair the database, or upgrade this replica.

      - alert: CopseInternalErrors
        expr: sum by (namespace, job, method, code) (increase(copse_rpc_errors_total{code=~"INTERNAL|DATA_LOSS"}[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.method }} failed with {{ $labels.code }}."
          cause: INTERNAL is a bug in Copse. DATA_LOSS is a corrupt store.
          remedy: Report INTERNAL with the error from the server's log. For DATA_LOSS, restore a backup.

      - alert: CopseCallsRejected
        expr: >-
          sum by (namespace, job) (rate(copse_rpc_errors_total{code=~"UNAVAILABLE|RESOURCE_EXHAUSTED"}[5m]))
          / sum by (namespace, job) (rate(copse_rpc_duration_seconds_count[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls to {{ $labels.job }} are rejected."
          cause: A service or the database is unavailable, the disk is full, or a load limit is reached.
          remedy: The errors name the service or the limit. Restore the service, add replicas, or slow the client.

      - alert: CopseSlowCommits
        expr: histogram_quantile(0.99, sum by (namespace, job, core, le) (rate(copse_commit_duration_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of the commits of the {{ $labels.core }} store take more than a second."
          cause: The database's disk or network is slow, or the server lacks CPU.
          remedy: Check the database's write latency and locks, and the server's CPU limit.

      - alert: CopseLeasesTimedOut
        expr: sum by (namespace, job) (increase(copse_timeouts_total{of="lease"}[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: Runs fail with LEASE_FAILED.
          cause: The workflow service cannot reach the tree service, or the two have different keys.
          remedy: Check the tree service and --tree-url. Then run `copse runs retry --failed`.

  - name: copse-runs
    rules:
      - alert: CopseStepsWithoutHost
        expr: max by (namespace, job) (copse_steps_without_host) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "No live host can take {{ $value }} of the ready steps."
          cause: The hosts are down, or none polls for the step's workflow with its labels and agent.
          remedy: Start a host before the steps time out. `copse runs show` prints the flags that it needs.

      - alert: CopseHostsLost
        expr: sum by (namespace, job) (increase(copse_timeouts_total{of="host"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A host missed its heartbeat, and any step that it had failed with HOST_LOST.
          cause: The host was killed, ran out of memory, or lost its network.
          remedy: Read the host's log, and check its memory limit and termination grace period.

      - alert: CopseStepsDeferred
        # A step is briefly not deferred at each attempt, so this averages over time.
        expr: max by (namespace, job) (avg_over_time(copse_deferred_steps[10m])) > 0.5
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Steps have been deferred for 30 minutes.
          cause: A model provider is down, or its rate limit is reached.
          remedy: "`copse runs show` prints the reason. Raise the limit, or lower the hosts' --concurrency."

      - alert: CopseApprovalOverdue
        expr: max by (namespace, job) (copse_oldest_approval_age_seconds) > 86400
        labels: {severity: warning}
        annotations:
          summary: "An approval has waited for {{ $value | humanizeDuration }}."
          cause: No approver has answered. The run fails after the approval's timeout_days.
          remedy: Answer it in the console or with `copse runs approve`. `copse notify` can announce approvals.

      - alert: CopseRunsFailing
        # With the minimum denominator, five failures or fewer never fire the alert.
        expr: >-
          sum by (namespace, job) (increase(copse_runs_ended_total{status="failed"}[1h]))
          / clamp_min(sum by (namespace, job) (increase(copse_runs_ended_total[1h])), 10) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Most runs that ended in the last hour failed or were stopped.
          cause: A workflow, a host's command or an agent's credentials are broken.
          remedy: Find the failure with `copse runs list`, fix it, and run `copse runs retry --failed`.

      - alert: CopseNotificationsDropped
        expr: sum by (namespace, job) (increase(copse_notifications_total{outcome="dropped"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: Notifications were dropped.
          cause: An endpoint rejected every attempt, or its outbox is full.
          remedy: Find the endpoint's error with `copse notify list`, and correct its URL or its receiver.

      - alert: CopseHighSpend
        # In US dollars an hour. Set the threshold to your own.
        expr: sum by (namespace) (increase(copse_cost_micros_total[1h])) / 1e6 > 100
        labels: {severity: warning}
        annotations:
          summary: 'Hosts reported a cost of ${{ $value | printf "%.2f" }} in the last hour.'
          cause: A trigger starts many runs, or a loop or an agent uses more tokens than expected.
          remedy: Find the runs with `copse runs list`, stop them, and give their workflow a budget.
