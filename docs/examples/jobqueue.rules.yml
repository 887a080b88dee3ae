# Prometheus alert rules, for the metrics that this writes once a minute, on another host than the access points:
#   jobqueue doctor REPO... --prometheus > doctor.tmp; mv doctor.tmp TEXTFILE_DIR/doctor.prom
groups:
  - name: jobqueue
    rules:
      - alert: JobQueueNotBackedUp
        # On a protected host, no job starts meanwhile.
        expr: jobqueue_doctor_check_ok{check=~"backup|repository|key"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.repository }} is away, old or not whole. Run `jobqueue doctor` on the primary."
      - alert: JobQueueFailoverWouldFail
        expr: jobqueue_doctor_check_ok{check!~"backup|repository|key"} == 0
        for: 25m
        labels:
          severity: warning
        annotations:
          summary: "The check {{ $labels.check }} fails on {{ $labels.host }}. Run `jobqueue doctor` there."
      - alert: JobQueueFailoverWouldHoldJobs
        expr: jobqueue_doctor_failover_jobs{outcome="held"} > 100
        for: 1h
        labels:
          severity: info
        annotations:
          summary: "A failover of {{ $labels.repository }} would hold {{ $value }} jobs for review."
      - alert: JobQueueDoctorSilent
        expr: absent(jobqueue_doctor_ok) or time() - jobqueue_doctor_timestamp_seconds > 300
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The metrics of `jobqueue doctor` are no longer written."
