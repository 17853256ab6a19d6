# Example Prometheus rules for `gastrorisk status --prometheus`; see docs/monitoring.md.
groups:
  - name: gastrorisk
    rules:
      - alert: GastroriskMetricsMissing
        expr: absent(gastrorisk_healthy)
        for: 2h
        labels: { severity: critical }
        annotations:
          summary: No gastrorisk metrics are collected
          description: Run `gastrorisk status`, and check the job that exports its metrics.

      # Uses the clock of Prometheus, so it also fires if the metrics file is no longer updated.
      - alert: GastroriskNoRecentRun
        expr: time() - gastrorisk_last_success_timestamp_seconds > 36 * 3600
        labels: { severity: critical }
        annotations:
          summary: No run has succeeded in 36 hours
          description: New exams raise no Flag. Check the schedule and `gastrorisk status`.

      - alert: GastroriskCheckFailed
        expr: gastrorisk_check_failed{check!="schedule"} == 1
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: The health check {{ $labels.check }} fails
          description: "`gastrorisk status` names the cause and the fix."

      - alert: GastroriskShadowMode
        expr: gastrorisk_live == 0 and max_over_time(gastrorisk_live[30d]) == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: A site that was live no longer writes
          description: Runs raise no Flag until `gastrorisk approve`.

      - alert: GastroriskResourceTypeUnread
        expr: gastrorisk_resource_type_unread == 1
        for: 1d
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.resource_type }} is not being read"
          description: Exams or diagnoses stored there are missed. See `gastrorisk doctor`.

      # Route this one to the clinic.
      - alert: GastroriskUrgentEntryOverdue
        expr: gastrorisk_overdue_entries{priority="urgent"} > 0
        labels: { severity: critical, team: clinical }
        annotations:
          summary: "Urgent worklist entries past their due date: {{ $value }}"
          description: They are at the top of `gastrorisk worklist`.
