# 10 GiB of one card.
# requests.sharing: volcano-share
apiVersion: v1
kind: Pod
metadata:
  name: volcano-share
spec:
  schedulerName: volcano
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sleep, infinity]
      resources:
        limits:
          volcano.sh/gpu-memory: 10240 # MiB, divided by the memory factor. Never 10Gi
