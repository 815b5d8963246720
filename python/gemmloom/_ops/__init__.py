"""One module for each family of operations: signatures, shape rules and gradient rules."""
