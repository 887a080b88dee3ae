"""Is it safe to shut down?"""
