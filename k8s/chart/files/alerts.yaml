groups:
  - name: gpu-bailiff
    rules:
      - alert: GpuBailiffNotSweeping
        expr: time() - max(gpu_bailiff_last_sweep_timestamp_seconds) > 600 or absent(gpu_bailiff_last_sweep_timestamp_seconds)
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "No reaper has finished a sweep for 10 minutes, so nothing is reclaimed."}
      - alert: GpuBailiffWebhookDown
        expr: absent(gpu_bailiff_admission_seconds_count)
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No webhook replica is up, so new GPU pods are refused."}
      - alert: GpuBailiffPolicyInvalid
        expr: min(gpu_bailiff_policy_valid) == 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "The policy ConfigMap is invalid. Its Events say why."}
      - alert: GpuBailiffCertificateExpiring
        expr: min(gpu_bailiff_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 10m
        labels: {severity: critical}
        annotations: {summary: "A certificate of the webhook expires within a week and has not been renewed."}
      - alert: GpuBailiffMassIdleHold
        expr: max(gpu_bailiff_mass_idle_hold) == 1
        labels: {severity: warning}
        annotations: {summary: "Most busy GPU workloads went quiet together. Look for an outage; reclaims are held."}
      - alert: GpuBailiffBudgetSpent
        expr: max(gpu_bailiff_workloads{reason="ReclaimBudget"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "The hourly budget is stopping reclaims. gpu-bailiff doctor says whose."}
      - alert: GpuBailiffBlind
        expr: sum(gpu_bailiff_gpus{state="unknown"}) / sum(gpu_bailiff_gpus) > 0.25
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "Over a quarter of the held GPUs cannot be judged. Run gpu-bailiff doctor."}
