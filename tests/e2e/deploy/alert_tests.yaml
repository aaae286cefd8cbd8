# For `promtool test rules`. In each case, the series with "copse-bad" must fire the alert, and the others
# must not.
rule_files: [../../../deploy/monitoring/alerts.yaml]
tests:
  - name: CopseTargetDown
    interval: 1m
    input_series:
      - {series: 'up{job="copse-bad"}', values: '1 0x10'}
      - {series: 'up{job="copse-good"}', values: '1 0 0 1x10'}
      - {series: 'up{job="other"}', values: '0x10'}
    promql_expr_test:
      - expr: &CopseTargetDown count by (job) (ALERTS{alertname="CopseTargetDown", alertstate="firing"})
        eval_time: 4m
      - {expr: *CopseTargetDown, eval_time: 7m, exp_samples: [{labels: '{job="copse-bad"}', value: 1}]}
  - name: CopseRunMetricsMissing
    interval: 1m
    input_series:
      - {series: 'copse_live_hosts{job="copse-bad"}', values: '0x15 stale'}
    promql_expr_test:
      - expr: &CopseRunMetricsMissing count (ALERTS{alertname="CopseRunMetricsMissing", alertstate="firing"})
        eval_time: 20m
      - {expr: *CopseRunMetricsMissing, eval_time: 27m, exp_samples: [{labels: '{}', value: 1}]}
  - name: CopseStoreUnavailable
    interval: 1m
    input_series:
      - {series: 'copse_store_serving{job="copse-bad", core="roster"}', values: '1 0x5'}
      - {series: 'copse_store_serving{job="copse-bad", core="channel"}', values: '1x6'}
      - {series: 'copse_store_serving{job="copse-good"}', values: '1 1 1 0 1 1'}
    promql_expr_test:
      - expr: &CopseStoreUnavailable count by (job) (ALERTS{alertname="CopseStoreUnavailable", alertstate="firing"})
        eval_time: 2m
      - {expr: *CopseStoreUnavailable, eval_time: 4m, exp_samples: [{labels: '{job="copse-bad"}', value: 1}]}
  - name: CopseInternalErrors
    interval: 1m
    input_series:
      - {series: 'copse_rpc_errors_total{job="copse-bad", code="INTERNAL"}', values: '0 0 0 1x20'}
      - {series: 'copse_rpc_errors_total{job="copse-good", code="INTERNAL"}', values: '3 3 3 0x20'}
      - {series: 'copse_rpc_errors_total{job="copse-good", code="NOT_FOUND"}', values: '0+5x20'}
    promql_expr_test:
      - expr: &CopseInternalErrors count by (job) (ALERTS{alertname="CopseInternalErrors", alertstate="firing"})
        eval_time: 2m
      - {expr: *CopseInternalErrors, eval_time: 4m, exp_samples: [{labels: '{job="copse-bad"}', value: 1}]}
      - {expr: *CopseInternalErrors, eval_time: 15m}
  - name: CopseCallsRejected
    interval: 1m
    input_series:
      - {series: 'copse_rpc_errors_total{job="copse-bad", code="UNAVAILABLE"}', values: '0+10x15'}
      - {series: 'copse_rpc_duration_seconds_count{job="copse-bad"}', values: '0+100x15'}
      - {series: 'copse_rpc_errors_total{job="copse-good", code="UNAVAILABLE"}', values: '0+1x15'}
      - {series: 'copse_rpc_errors_total{job="copse-good", code="NOT_FOUND"}', values: '0+50x15'}
      - {series: 'copse_rpc_duration_seconds_count{job="copse-good"}', values: '0+100x15'}
    promql_expr_test:
      - expr: &CopseCallsRejected count by (job) (ALERTS{alertname="CopseCallsRejected", alertstate="firing"})
        eval_time: 9m
      - {expr: *CopseCallsRejected, eval_time: 13m, exp_samples: [{labels: '{job="copse-bad"}', value: 1}]}
  - name: CopseSlowCommits
    interval: 1m
    input_series:
      - {series: 'copse_commit_duration_seconds_bucket{job="copse-bad", le="1"}', values: '0+900x15'}
      - {series: 'copse_commit_duration_seconds_bucket{job="copse-bad", le="5"}', values: '0+1000x15'}
      - {series: 'copse_commit_duration_seconds_bucket{job="copse-bad", le="+Inf"}', values: '0+1000x15'}
      - {series: 'copse_commit_duration_seconds_bucket{job="copse-good", le="1"}', values: '0+999x15'}
      - {series: 'copse_commit_duration_seconds_bucket{job="copse-good", le="5"}', values: '0+1000x15'}
      - {series: 'copse_commit_duration_seconds_bucket{job="copse-good", le="+Inf"}', values: '0+1000x15'}
    promql_expr_test:
      - expr: &CopseSlowCommits count by (job) (ALERTS{alertname="CopseSlowCommits", alertstate="firing"})
        eval_time: 9m
      - {expr: *CopseSlowCommits, eval_time: 13m, exp_samples: [{labels: '{job="copse-bad"}', value: 1}]}
  - name: CopseLeasesTimedOut
    interval: 1m
    input_series:
      - {series: 'copse_timeouts_total{job="copse-bad", of="lease"}', values: '0 0 0 1x20'}
      - {series: 'copse_timeouts_total{job="copse-good", of="lease"}', values: '2x20'}
      - {series: 'copse_timeouts_total{job="copse-good", of="step"}', values: '0+1x20'}
    promql_expr_test:
      - expr: &CopseLeasesTimedOut count by (job) (ALERTS{alertname="CopseLeasesTimedOut", alertstate="firing"})
        eval_time: 2m
      - {expr: *CopseLeasesTimedOut, eval_time: 4m, exp_samples: [{labels: '{job="copse-bad"}', value: 1}]}
      - {expr: *CopseLeasesTimedOut, eval_time: 15m}
  - name: CopseStepsWithoutHost
    interval: 1m
    input_series:
      - {series: 'copse_steps_without_host{job="copse-bad", instance="a"}', values: '2x5 stale'}
      - {series: 'copse_steps_without_host{job="copse-bad", instance="b"}', values: '2x15'}
      - {series: 'copse_steps_without_host{job="copse-good"}', values: '2x5 0 2x10'}
    promql_expr_test:
      - expr: &CopseStepsWithoutHost count by (job) (ALERTS{alertname="CopseStepsWithoutHost", alertstate="firing"})
        eval_time: 9m
      - {expr: *CopseStepsWithoutHost, eval_time: 12m, exp_samples: [{labels: '{job="copse-bad"}', value: 1}]}
  - name: CopseHostsLost
    interval: 1m
    input_series:
      - {series: 'copse_timeouts_total{job="copse-bad", of="host"}', values: '0 0 0 1x25'}
      - {series: 'copse_timeouts_total{job="copse-good", of="host"}', values: '2x25'}
      - {series: 'copse_timeouts_total{job="copse-good", of="step"}', values: '0+1x25'}
    promql_expr_test:
      - expr: &CopseHostsLost count by (job) (ALERTS{alertname="CopseHostsLost", alertstate="firing"})
        eval_time: 2m
      - {expr: *CopseHostsLost, eval_time: 4m, exp_samples: [{labels: '{job="copse-bad"}', value: 1}]}
      - {expr: *CopseHostsLost, eval_time: 20m}
  - name: CopseStepsDeferred
    interval: 1m
    input_series:
      - {series: 'copse_deferred_steps{job="copse-bad"}', values: '1x10 0 1x10 0 1x20'}
      - {series: 'copse_deferred_steps{job="copse-good"}', values: '1x15 0x25'}
    promql_expr_test:
      - expr: &CopseStepsDeferred count by (job) (ALERTS{alertname="CopseStepsDeferred", alertstate="firing"})
        eval_time: 29m
      - {expr: *CopseStepsDeferred, eval_time: 35m, exp_samples: [{labels: '{job="copse-bad"}', value: 1}]}
  - name: CopseApprovalOverdue
    interval: 1m
    input_series:
      - {series: 'copse_oldest_approval_age_seconds{job="copse-bad"}', values: '86280+60x5 0'}
      - {series: 'copse_oldest_approval_age_seconds{job="copse-good", instance="a"}', values: '50000+60x6'}
      - {series: 'copse_oldest_approval_age_seconds{job="copse-good", instance="b"}', values: '50000+60x6'}
    promql_expr_test:
      - expr: &CopseApprovalOverdue count by (job) (ALERTS{alertname="CopseApprovalOverdue", alertstate="firing"})
        eval_time: 2m
      - {expr: *CopseApprovalOverdue, eval_time: 4m, exp_samples: [{labels: '{job="copse-bad"}', value: 1}]}
      - {expr: *CopseApprovalOverdue, eval_time: 6m}
  - name: CopseRunsFailing
    interval: 1m
    input_series:
      - {series: 'copse_runs_ended_total{job="copse-bad", status="failed"}', values: '0+2x20'}
      - {series: 'copse_runs_ended_total{job="copse-bad", status="done"}', values: '0+1x20'}
      - {series: 'copse_runs_ended_total{job="copse-good", status="failed"}', values: '0+2x20'}
      - {series: 'copse_runs_ended_total{job="copse-good", status="done"}', values: '0+10x20'}
      - {series: 'copse_runs_ended_total{job="copse-idle", status="failed"}', values: '0 3x20'}
    promql_expr_test:
      - expr: &CopseRunsFailing count by (job) (ALERTS{alertname="CopseRunsFailing", alertstate="firing"})
        eval_time: 5m
      - {expr: *CopseRunsFailing, eval_time: 15m, exp_samples: [{labels: '{job="copse-bad"}', value: 1}]}
  - name: CopseNotificationsDropped
    interval: 1m
    input_series:
      - {series: 'copse_notifications_total{job="copse-bad", outcome="dropped"}', values: '0 0 0 1x5'}
      - {series: 'copse_notifications_total{job="copse-good", outcome="dropped"}', values: '0x8'}
      - {series: 'copse_notifications_total{job="copse-good", outcome="failed"}', values: '0+1x8'}
    promql_expr_test:
      - expr: &CopseNotificationsDropped count by (job) (ALERTS{alertname="CopseNotificationsDropped", alertstate="firing"})
        eval_time: 2m
      - {expr: *CopseNotificationsDropped, eval_time: 4m, exp_samples: [{labels: '{job="copse-bad"}', value: 1}]}
  - name: CopseHighSpend
    interval: 1m
    input_series:
      - {series: 'copse_cost_micros_total{namespace="copse-bad", instance="a"}', values: '0+1000000x60'}
      - {series: 'copse_cost_micros_total{namespace="copse-bad", instance="b"}', values: '0+1000000x30 0+1000000x30'}
      - {series: 'copse_cost_micros_total{namespace="copse-good"}', values: '500000000+1000000x60'}
    promql_expr_test:
      - expr: &CopseHighSpend count by (namespace) (ALERTS{alertname="CopseHighSpend", alertstate="firing"})
        eval_time: 30m
      - {expr: *CopseHighSpend, eval_time: 60m, exp_samples: [{labels: '{namespace="copse-bad"}', value: 1}]}
