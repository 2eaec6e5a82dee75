"""Names that scripts outside the project rely on."""

NAMESPACE = "gpu-bailiff"
POLICY_CONFIGMAP = "gpu-bailiff-policy"
POLICY_KEY = "policy.yaml"
STATE_CONFIGMAP = "gpu-bailiff-state"
CREDENTIALS_SECRET = "gpu-bailiff-credentials"
CERTIFICATE_SECRET = "gpu-bailiff-webhook-tls"
WEBHOOK = "gpu-bailiff-webhook"  # the Service, its account and its Deployment
REAPER = "gpu-bailiff-reaper"  # the account, its Deployment and its Lease
WEBHOOK_CONFIGURATION = "gpu-bailiff"
FIELD_MANAGER = "gpu-bailiff"

IDLE_TIMEOUT = "gpu-bailiff/idle-timeout"
KEEP_UNTIL = "gpu-bailiff/keep-until"
GPU_MEMORY = "gpu-bailiff/gpu-memory"
TIMEOUT_FROM = "gpu-bailiff/timeout-from"
OWNER = "gpu-bailiff/owner"
TRANSLATED = "gpu-bailiff/translated"
RECLAIMED = "gpu-bailiff/reclaimed"
LIFT_HOLD = "gpu-bailiff/lift-hold"
IDLE_CONDITION = "gpu-bailiff/Idle"

FROM_USER = "user"
FROM_DEFAULT = "default"
