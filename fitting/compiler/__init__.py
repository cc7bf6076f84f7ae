"""The likelihood engine: choice models traced, compiled, and run on a processor or a GPU."""
