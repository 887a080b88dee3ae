"""Building a spool from a copy, here or on another host: restore and migrate."""
