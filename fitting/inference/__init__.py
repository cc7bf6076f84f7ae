"""The algorithms behind fits and posteriors: global search, sequential Monte Carlo and hierarchical MCMC."""
