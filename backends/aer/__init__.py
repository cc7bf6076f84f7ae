"""Circuits on Aer: `backend` chooses a method, `simulator` runs a batch, and only `engine` touches Aer's internals."""
