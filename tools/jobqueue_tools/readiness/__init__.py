"""Whether a failover would work: ``doctor``, and its rehearsal."""
