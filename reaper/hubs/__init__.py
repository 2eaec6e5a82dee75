"""JupyterHub: which pods are its servers, and stopping and starting those through its API."""
