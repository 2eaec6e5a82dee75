# 3000 MiB and 30% of the cores of one card.
# requests.sharing: hami
apiVersion: v1
kind: Pod
metadata:
  name: hami
spec:
  schedulerName: hami-scheduler
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sleep, infinity]
      resources:
        limits:
          nvidia.com/gpu: 1
          nvidia.com/gpumem: 3000
          nvidia.com/gpucores: 30
