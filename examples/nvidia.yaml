# One whole card, kept through 4 idle hours.
# requests.sharing: none
apiVersion: v1
kind: Pod
metadata:
  name: nvidia
  annotations:
    gpu-bailiff/idle-timeout: 4h
spec:
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sleep, infinity]
      resources:
        limits:
          nvidia.com/gpu: 1
