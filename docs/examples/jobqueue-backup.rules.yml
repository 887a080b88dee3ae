# Prometheus alert rules, for the metrics that this writes once a minute, on another host than the access point:
#   jobqueue backups status REPO --max-age 2m --prometheus > backup.tmp; mv backup.tmp TEXTFILE_DIR/backup.prom
# The command exits 1 with metrics when the backup is not good, and 3 with none when it cannot tell.
groups:
  - name: jobqueue-backup
    rules:
      - alert: JobQueueBackupNotOk
        expr: jobqueue_backup_ok == 0
        for: 5m
        annotations:
          summary: "The backup in {{ $labels.repository }} is old or lacks files. Run `jobqueue backups status`."
      - alert: JobQueueBackupStale
        # By the timestamp, which also shows when the metrics themselves have stopped being written.
        expr: time() - jobqueue_backup_timestamp_seconds > 300
        annotations:
          summary: "Nothing has reached {{ $labels.repository }} for five minutes, not even a heartbeat."
      - alert: JobQueueBackupUnknown
        expr: absent(jobqueue_backup_ok)
        for: 5m
        annotations:
          summary: "No backup repository can be read."
