# One MIG instance, under the device plugin's mixed strategy.
# requests.sharing: none
apiVersion: v1
kind: Pod
metadata:
  name: nvidia-mig
spec:
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sleep, infinity]
      resources:
        limits:
          nvidia.com/mig-1g.10gb: 1
