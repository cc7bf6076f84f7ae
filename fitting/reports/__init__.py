"""The figures, tables and sentences that results about people report."""
