# 30% of a card, which may burst to 50%.
# requests.sharing: vcuda
apiVersion: v1
kind: Pod
metadata:
  name: vcuda
  annotations:
    tencent.com/vcuda-core-limit: "50" # the quotes are needed
spec:
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sleep, infinity]
      resources:
        limits:
          tencent.com/vcuda-core: 30
          tencent.com/vcuda-memory: 30 # in units of 256 MiB
