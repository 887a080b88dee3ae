"""The queue in memory, and the rules of a job's life. Only this folder knows how a state keeps its ads."""
