import os

from hypothesis import HealthCheck, settings

# Nothing that a test starts may find the machine's own cluster.
os.environ["KUBECONFIG"] = os.devnull
os.environ.pop("KUBERNETES_SERVICE_HOST", None)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=150, suppress_health_check=list(HealthCheck)
)
settings.register_profile("fuzz", settings.get_profile("seeded"), derandomize=False, max_examples=10_000)
settings.load_profile("seeded")
