"""The figures, tables and sentences that results of circuits and agents report."""
