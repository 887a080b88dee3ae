"""The agent: the daemon under condor_master that follows or stands by, keeps the gate, and wakes the schedd."""
