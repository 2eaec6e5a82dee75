# 3000 MiB and half the cores of one card.
# requests.sharing: volcano-vgpu
apiVersion: v1
kind: Pod
metadata:
  name: volcano-vgpu
spec:
  schedulerName: volcano
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sleep, infinity]
      resources:
        limits:
          volcano.sh/vgpu-number: 1
          volcano.sh/vgpu-memory: 3000
          volcano.sh/vgpu-cores: 50
