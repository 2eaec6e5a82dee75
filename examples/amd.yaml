# One whole card. It is checked and stamped, but never reclaimed: DCGM does not see AMD GPUs.
# requests.sharing: none
apiVersion: v1
kind: Pod
metadata:
  name: amd
spec:
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sleep, infinity]
      resources:
        limits:
          amd.com/gpu: 1
