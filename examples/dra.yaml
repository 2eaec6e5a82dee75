# One card through Dynamic Resource Allocation (Kubernetes 1.34+).
# requests.sharing: none
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: one-gpu
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.nvidia.com
---
apiVersion: v1
kind: Pod
metadata:
  name: dra
spec:
  resourceClaims:
    - name: gpu
      resourceClaimTemplateName: one-gpu
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sleep, infinity]
      resources:
        claims:
          - name: gpu
