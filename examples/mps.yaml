# One MPS replica: a fixed, equal part of a card.
# requests.sharing: mps
apiVersion: v1
kind: Pod
metadata:
  name: mps
spec:
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sleep, infinity]
      resources:
        limits:
          nvidia.com/gpu: 1
