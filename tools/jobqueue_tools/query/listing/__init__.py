"""Listing jobs as condor_q does."""
