"""A real control plane on loopback. Only kubelets and GPUs are simulated."""
