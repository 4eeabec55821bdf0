# promtool test rules alerts.test.yaml
# Each check lists every alert that fires at that time, so it also shows that the others do not.
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: down only when every replica is
    interval: 1m
    input_series:
      - series: up{job="runbell", instance="a"}
        values: 1x5 0x20
      - series: up{job="runbell", instance="b"}
        values: 1x15 0x10
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: []
      - expr: *firing
        eval_time: 17m
        exp_samples: []
      - expr: *firing
        eval_time: 19m
        exp_samples:
          - { labels: '{alertname="RunbellDown"}', value: 1 }

  - name: a counter fires when it first appears at 1, and rests 15 minutes later
    interval: 1m
    input_series:
      - series: up{job="runbell", instance="a"}
        values: 1x120
      - series: runbell_webhooks_total{job="runbell", instance="a", outcome="not_committed"}
        values: _x20 1x40
      - series: runbell_webhooks_total{job="runbell", instance="a", outcome="wrong_signature"}
        values: _x20 1x40
      - series: runbell_webhooks_total{job="runbell", instance="a", outcome="unreadable"}
        values: _x20 1x40
      - series: runbell_tfe_requests_total{job="runbell", instance="a", call="run", code="401"}
        values: _x20 1x40
      - series: runbell_events_total{job="runbell", instance="a", type="runbell.run.stuck"}
        values: _x20 1x40
      - series: runbell_reloads_total{job="runbell", instance="a", result="failed"}
        values: _x20 1x40
      - series: runbell_events_total{job="runbell", instance="a", type="runbell.policy.bypassed"}
        values: _x20 1x40
      - series: runbell_events_total{job="runbell", instance="a", type="runbell.policy.break_glass"}
        values: _x20 1x40
      - series: runbell_events_total{job="runbell", instance="a", type="runbell.rollout.failed"}
        values: _x20 1x40
      - series: runbell_events_total{job="runbell", instance="a", type="runbell.rule.refused"}
        values: _x20 1x40
    promql_expr_test:
      - expr: *firing
        eval_time: 19m
        exp_samples: []
      - expr: *firing
        eval_time: 23m
        exp_samples:
          - { labels: '{alertname="RunbellReloadFailed"}', value: 1 }
          - { labels: '{alertname="RunbellRunStuck"}', value: 1 }
          - { labels: '{alertname="RunbellPolicyBypassed"}', value: 1 }
          - { labels: '{alertname="RunbellGlassBroken"}', value: 1 }
          - { labels: '{alertname="RunbellRolloutFailed"}', value: 1 }
          - { labels: '{alertname="RunbellRuleRefused"}', value: 1 }
          - { labels: '{alertname="RunbellTfeTokenRefused"}', value: 1 }
          - { labels: '{alertname="RunbellWebhooksDropped"}', value: 1 }
          - { labels: '{alertname="RunbellWebhooksRefused"}', value: 1 }
          - { labels: '{alertname="RunbellWebhooksUnreadable"}', value: 1 }
      - expr: *firing
        eval_time: 36m
        exp_samples: []

  - name: an old counter fires again when it grows, once for all replicas
    interval: 1m
    input_series:
      - series: up{job="runbell", instance="a"}
        values: 1x120
      - series: runbell_webhooks_total{job="runbell", instance="a", outcome="overloaded"}
        values: 3x29 4x30
      - series: runbell_webhooks_total{job="runbell", instance="b", outcome="overloaded"}
        values: 3x29 9x30
      - series: runbell_webhooks_total{job="runbell", instance="a", outcome="empty_signature"}
        values: 3x29 4x30
    promql_expr_test:
      - expr: *firing
        eval_time: 29m
        exp_samples: []
      - expr: *firing
        eval_time: 33m
        exp_samples:
          - { labels: '{alertname="RunbellWebhooksDropped"}', value: 1 }
          - { labels: '{alertname="RunbellWebhooksRefused"}', value: 1 }
      - expr: *firing
        eval_time: 46m
        exp_samples: []

  - name: a counter fires when it begins again after a restart
    interval: 1m
    input_series:
      - series: up{job="runbell", instance="a"}
        values: 1x120
      - series: runbell_webhooks_total{job="runbell", instance="a", outcome="not_committed"}
        values: 7x29 stale _x2 1x30
    promql_expr_test:
      - expr: *firing
        eval_time: 29m
        exp_samples: []
      - expr: *firing
        eval_time: 36m
        exp_samples:
          - { labels: '{alertname="RunbellWebhooksDropped"}', value: 1 }

  - name: a failed scrape does not make an old counter new
    interval: 1m
    input_series:
      - series: up{job="runbell", instance="a"}
        values: 1x120
      - series: runbell_webhooks_total{job="runbell", instance="a", outcome="not_committed"}
        values: 1x19 stale 1x40
    promql_expr_test:
      - expr: *firing
        eval_time: 35m
        exp_samples: []
      - expr: *firing
        eval_time: 37m
        exp_samples: []

  - name: a healthy service, with strangers knocking, is quiet
    interval: 1m
    input_series:
      - series: up{job="runbell", instance="a"}
        values: 1x120
      - series: runbell_webhooks_total{job="runbell", instance="a", outcome="accepted"}
        values: 0+10x120
      - series: runbell_webhooks_total{job="runbell", instance="a", outcome="missing_signature"}
        values: 0+1x120
      - series: runbell_run_moves_total{job="runbell", instance="a", source="webhook"}
        values: 0+10x120
      - series: runbell_run_moves_total{job="runbell", instance="a", source="read"}
        values: 0+1x120
      - series: runbell_tfe_requests_total{job="runbell", instance="a", call="run", code="200"}
        values: 0+10x120
      - series: runbell_tfe_requests_total{job="runbell", instance="a", call="run", code="502"}
        values: 0+1x120
      - series: runbell_unknown_statuses_total{job="runbell", instance="a"}
        values: 0x120
      - series: runbell_sink_up{job="runbell", instance="a", sink="audit"}
        values: 1x120
      - series: runbell_sink_lag_seconds{job="runbell", instance="a", sink="audit"}
        values: 5x120
      - series: runbell_sink_dead_letters{job="runbell", instance="a", sink="audit"}
        values: 0x120
    promql_expr_test:
      - expr: *firing
        eval_time: 90m
        exp_samples: []

  - name: no webhook has ever arrived, and no call has ever succeeded
    interval: 1m
    input_series:
      - series: up{job="runbell", instance="a"}
        values: 1x120
      - series: runbell_run_moves_total{job="runbell", instance="a", source="read"}
        values: 1+1x120
      - series: runbell_tfe_requests_total{job="runbell", instance="a", call="run", code="0"}
        values: 1+1x120
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: []
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - { labels: '{alertname="RunbellTfeFailing"}', value: 1 }
          - { labels: '{alertname="RunbellWebhooksMissing"}', value: 1 }

  - name: a few reads on a quiet day, and one failed call, are no alarm
    interval: 1m
    input_series:
      - series: up{job="runbell", instance="a"}
        values: 1x120
      - series: runbell_run_moves_total{job="runbell", instance="a", source="read"}
        values: 1x30 5x90
      - series: runbell_tfe_requests_total{job="runbell", instance="a", call="run", code="502"}
        values: 1x39 2x80
    promql_expr_test:
      - expr: *firing
        eval_time: 48m
        exp_samples: []
      - expr: *firing
        eval_time: 60m
        exp_samples: []

  - name: an unknown status
    interval: 1m
    input_series:
      - series: up{job="runbell", instance="a"}
        values: 1x120
      - series: runbell_unknown_statuses_total{job="runbell", instance="a"}
        values: 0x9 1x110
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - { labels: '{alertname="RunbellUnknownStatus"}', value: 1 }
      - expr: *firing
        eval_time: 75m
        exp_samples: []

  - name: a sink that is down is not also behind, and replicas make one alert
    interval: 1m
    input_series:
      - series: up{job="runbell", instance="a"}
        values: 1x120
      - series: runbell_sink_up{job="runbell", instance="a", sink="audit"}
        values: 0x30
      - series: runbell_sink_up{job="runbell", instance="b", sink="audit"}
        values: 0x30
      - series: runbell_sink_lag_seconds{job="runbell", instance="a", sink="audit"}
        values: 1000x30
      - series: runbell_sink_lag_seconds{job="runbell", instance="b", sink="audit"}
        values: 1000x30
      - series: runbell_sink_dead_letters{job="runbell", instance="a", sink="audit"}
        values: 0x19 2x10
      - series: runbell_sink_dead_letters{job="runbell", instance="b", sink="audit"}
        values: 0x19 2x10
    promql_expr_test:
      - expr: *firing
        eval_time: 14m
        exp_samples: []
      - expr: *firing
        eval_time: 21m
        exp_samples:
          - { labels: '{alertname="RunbellDeadLetters"}', value: 1 }
          - { labels: '{alertname="RunbellSinkDown"}', value: 1 }

  - name: a record that was set aside alerts once, whatever the number of replicas
    interval: 1m
    input_series:
      - series: up{job="runbell", instance="a"}
        values: 1x120
      - series: runbell_unreadable_records{job="runbell", instance="a"}
        values: 0x9 1x10
      - series: runbell_unreadable_records{job="runbell", instance="b"}
        values: 0x9 1x10
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
        exp_samples: []
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - { labels: '{alertname="RunbellUnreadableRecords"}', value: 1 }

  - name: Socket Mode alerts only when every replica has lost it
    interval: 1m
    input_series:
      - series: up{job="runbell", instance="a"}
        values: 1x120
      - series: runbell_slack_socket_down{job="runbell", instance="a"}
        values: 1x40
      - series: runbell_slack_socket_down{job="runbell", instance="b"}
        values: 0x19 1x20
    promql_expr_test:
      - expr: *firing
        eval_time: 19m
        exp_samples: []
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="RunbellSlackSocketDown"}', value: 1 }

  - name: the replicas' lags are not added up
    interval: 1m
    input_series:
      - series: up{job="runbell", instance="a"}
        values: 1x120
      - series: runbell_sink_up{job="runbell", instance="a", sink="audit"}
        values: 1x30
      - series: runbell_sink_lag_seconds{job="runbell", instance="a", sink="audit"}
        values: 600x14 1000x15
      - series: runbell_sink_lag_seconds{job="runbell", instance="b", sink="audit"}
        values: 600x14 1000x15
    promql_expr_test:
      - expr: *firing
        eval_time: 14m
        exp_samples: []
      - expr: *firing
        eval_time: 21m
        exp_samples:
          - { labels: '{alertname="RunbellSinkBehind"}', value: 1 }
