"""The command line: arguments and rendering. Commands import what they need when they run."""
