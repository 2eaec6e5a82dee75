version: 1
idle:
  mode: observe          # enforce, once `gpu-bailiff doctor` and `status` look right. Back to observe stops it
  # timeout: 1h          # workloads can override this with the annotation gpu-bailiff/idle-timeout
  # maxTimeout: 24h      # the ceiling on overrides, or "never"
  warnBefore: 15m        # no reclaim without this much notice; half the timeout at most
  startupGrace: 15m      # idle time counts from this long after the main containers start
  action: release        # release: reversible where the kind allows | delete: needs the chart's reaper.allowDelete
  disruptionBudgets: respect
  reclaimWhen: always    # contended: only when a waiting pod could use the GPUs
requests:
  mode: enforce          # warn: the webhook denies nothing
  rules: {}              # by id, such as {visible-devices: enforce}; see docs/rules.md
  maxGpusPerPod: null
  sharing: none          # time-slicing | mps | vcuda | volcano-share | volcano-number | volcano-vgpu | hami | kai
exempt:                  # never reclaimed
  namespaces: [kube-system, gpu-operator, nvidia-gpu-operator, kai-resource-reservation, runai-reservation]
  workloads: []          # NAMESPACE/NAME, globs allowed. Anyone can take a bare NAME, or a label below
  labels: {}
  gpuTypes: []           # any part of the model, such as K80
profiles:                # the first match wins
  # A Job's CPU-only phases, such as preparing data, read as idle.
  - name: jobs
    match: {kinds: [Job, PyTorchJob, TFJob, MPIJob, TrainJob, JobSet, RayJob]}
    idle: {timeout: 3h}
  # Idle inference servers are mostly needed again within hours.
  - name: serving
    match: {namespaceLabels: {purpose: serving}}
    idle: {timeout: 4h, reclaimWhen: contended}
telemetry:
  source: dcgm-exporter  # or prometheus, with prometheus: {url: ...}
  interval: 30s
  maxGap: 3m             # a longer hole in the evidence restarts the idle clock
safety:
  maxReclaimsPerHour: 20
  massIdleFraction: 0.5  # hold every reclaim when more than this share of busy workloads go quiet together
notify: [{urlKey: slack, format: slack}]
owners:
  - {apiVersion: example.com/v1, kind: Sandbox, plural: sandboxes, field: /spec/paused, value: true}
