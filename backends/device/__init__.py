"""Quantum devices, fake and real: calibration, compilation, jobs and readout correction."""
