"""The replica as a process: its options, health, logs, election and loops."""
