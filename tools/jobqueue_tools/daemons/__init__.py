"""Talking to HTCondor's running daemons: asking them, and changing their queues through the site's own tools."""
