# For a scrape job named runbell, with each replica as a target.
#
# A counter with labels has no series until it first counts, and increase() misses that first step. So
# `X > 0 unless X == X offset 15m` stands for "X appeared or changed in the last 15 minutes". Its `for` rides out a
# failed scrape, after which an old series looks new.
#
# Every replica reports the same gauges, so they are joined with max, never with sum.
groups:
  - name: runbell
    rules:
      - alert: RunbellDown
        expr: absent(up{job="runbell"} == 1)
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No replica of runbell answers.
          description: Webhooks are being lost. Read its log; it catches up with TFE when it is back.

      - alert: RunbellWebhooksDropped
        expr: |
          count by (job) (
            runbell_webhooks_total{outcome=~"overloaded|not_committed"} > 0
            unless runbell_webhooks_total{outcome=~"overloaded|not_committed"}
            == runbell_webhooks_total{outcome=~"overloaded|not_committed"} offset 15m
          )
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: runbell could not commit webhooks.
          description: Check the database and its disk. If they are well, raise http.queue_size.

      - alert: RunbellWebhooksRefused
        expr: |
          count by (job) (
            runbell_webhooks_total{outcome=~"wrong_signature|empty_signature"} > 0
            unless runbell_webhooks_total{outcome=~"wrong_signature|empty_signature"}
            == runbell_webhooks_total{outcome=~"wrong_signature|empty_signature"} offset 15m
          )
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: Webhooks came with a wrong or empty signature.
          description: A notification configuration has an old secret or none. Run `runbell doctor`.

      - alert: RunbellWebhooksUnreadable
        expr: |
          count by (job) (
            runbell_webhooks_total{outcome="unreadable"} > 0
            unless runbell_webhooks_total{outcome="unreadable"}
            == runbell_webhooks_total{outcome="unreadable"} offset 15m
          )
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: Signed webhooks could not be read.
          description: TFE may have changed its payloads. Run `runbell unreadable`.

      - alert: RunbellWebhooksMissing
        expr: |
          sum by (job) (increase(runbell_run_moves_total{source="read"}[1h])) > 20
          and
          sum by (job) (increase(runbell_run_moves_total{source="read"}[1h]))
            > 0.5 * sum by (job) (increase(runbell_run_moves_total[1h]))
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: runbell learns more by reading TFE than from webhooks.
          description: Webhooks are not arriving, unless most runs are plan-only. Run `runbell doctor`.

      - alert: RunbellTfeTokenRefused
        expr: |
          count by (job) (
            runbell_tfe_requests_total{code="401"} > 0
            unless runbell_tfe_requests_total{code="401"}
            == runbell_tfe_requests_total{code="401"} offset 15m
          )
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: TFE refuses runbell's token.
          description: It has expired or was revoked. Until it is replaced, no run can be read, started or confirmed.

      - alert: RunbellTfeFailing
        expr: |
          sum by (job) (increase(runbell_tfe_requests_total{code=~"0|429|5.."}[10m]))
            > 0.5 * sum by (job) (increase(runbell_tfe_requests_total[10m]))
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Most calls to TFE fail.
          description: Check TFE and the way to it. If the code is 429, lower tfe.rate_share.

      - alert: RunbellRunStuck
        expr: |
          count by (job) (
            runbell_events_total{type="runbell.run.stuck"} > 0
            unless runbell_events_total{type="runbell.run.stuck"}
            == runbell_events_total{type="runbell.run.stuck"} offset 15m
          )
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: A run has stopped making progress.
          description: The runbell.run.stuck event names it, and `runbell show RUN` explains it.

      - alert: RunbellPolicyBypassed
        expr: |
          count by (job) (
            runbell_events_total{type="runbell.policy.bypassed"} > 0
            unless runbell_events_total{type="runbell.policy.bypassed"}
            == runbell_events_total{type="runbell.policy.bypassed"} offset 15m
          )
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: A run was applied in TFE, around a policy or a freeze.
          description: "`runbell audit --action bypass` names the run and whoever confirmed it."

      - alert: RunbellGlassBroken
        expr: |
          count by (job) (
            runbell_events_total{type="runbell.policy.break_glass"} > 0
            unless runbell_events_total{type="runbell.policy.break_glass"}
            == runbell_events_total{type="runbell.policy.break_glass"} offset 15m
          )
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: Somebody confirmed a run in spite of the policies.
          description: "`runbell audit --action break_glass` has their reason."

      - alert: RunbellRolloutFailed
        expr: |
          count by (job) (
            runbell_events_total{type="runbell.rollout.failed"} > 0
            unless runbell_events_total{type="runbell.rollout.failed"}
            == runbell_events_total{type="runbell.rollout.failed"} offset 15m
          )
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: A rollout has failed.
          description: "`runbell rollout list --state failed` finds it, and `runbell show` names the steps."

      - alert: RunbellRuleRefused
        expr: |
          count by (job) (
            runbell_events_total{type="runbell.rule.refused"} > 0
            unless runbell_events_total{type="runbell.rule.refused"}
            == runbell_events_total{type="runbell.rule.refused"} offset 15m
          )
        for: 2m
        labels:
          severity: info
        annotations:
          summary: A rule was refused what it tried to do.
          description: "`runbell rules` says which, and why."

      - alert: RunbellUnknownStatus
        expr: sum by (job) (increase(runbell_unknown_statuses_total[1h])) > 0
        labels:
          severity: info
        annotations:
          summary: TFE used a status that runbell does not know.
          description: The log names it. Teach it under [statuses], or upgrade runbell.

      - alert: RunbellReloadFailed
        expr: |
          count by (job, instance) (
            runbell_reloads_total{result="failed"} > 0
            unless runbell_reloads_total{result="failed"}
            == runbell_reloads_total{result="failed"} offset 15m
          )
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} could not reload its settings.'
          description: It keeps the old ones, but the next start will fail. The log says what to fix.

      - alert: RunbellUnreadableRecords
        expr: max by (job) (runbell_unreadable_records) > 0
        labels:
          severity: warning
        annotations:
          summary: Stored records could not be read, and were set aside.
          description: Run `runbell doctor`, which lists them.

      # Slack can greet a connection and then refuse it, so the gauge may flicker.
      - alert: RunbellSlackSocketDown
        expr: min by (job) (avg_over_time(runbell_slack_socket_down[5m])) > 0.5
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: No replica has a Socket Mode connection to Slack.
          description: Clicks and commands do not arrive. The log says why.

      - alert: RunbellSinkDown
        expr: max by (job, sink) (runbell_sink_up) == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The sink {{ $labels.sink }} is down or paused.
          description: Its events are kept until it takes them. Run `runbell sinks`.

      - alert: RunbellSinkBehind
        expr: |
          max by (job, sink) (runbell_sink_lag_seconds) > 900
          and max by (job, sink) (runbell_sink_up) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The sink {{ $labels.sink }} is more than 15 minutes behind.
          description: It is slow, or keeps failing some events. Run `runbell sinks`.

      - alert: RunbellDeadLetters
        expr: max by (job, sink) (runbell_sink_dead_letters) > 0
        labels:
          severity: warning
        annotations:
          summary: The sink {{ $labels.sink }} has dead letters.
          description: List them with `runbell sinks dead {{ $labels.sink }}`, then redrive or dismiss them.
