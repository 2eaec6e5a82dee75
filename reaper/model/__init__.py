"""The nouns that every stage shares: holders, workloads, owner kinds and chains, readings, reasons and reclaims."""
